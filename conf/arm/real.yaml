# @package _global_
# The baseline: real images only.
study: {arm: real}
dataset: {synthetic: {use: false}}
sampling: {rare_classes: false}
