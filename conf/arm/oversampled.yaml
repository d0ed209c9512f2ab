# @package _global_
# The control: real images only, with those of rare classes drawn more often.
study: {arm: oversampled}
dataset: {synthetic: {use: false}}
sampling: {rare_classes: true}
