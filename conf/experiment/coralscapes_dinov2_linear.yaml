# @package _global_
# segharness train experiment=coralscapes_dinov2_linear
defaults:
  - override /dataset: coralscapes
  - override /model: dinov2_linear
