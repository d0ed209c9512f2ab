# @package _global_
# segharness train experiment=coralscapes_dinov2_dpt_base
defaults:
  - override /dataset: coralscapes
  - override /model: dinov2_dpt
