# @package _global_
# Real images and synthetic pairs.
study: {arm: synthetic}
dataset: {synthetic: {use: true}}
sampling: {rare_classes: false}
