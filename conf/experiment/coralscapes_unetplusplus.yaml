# @package _global_
# segharness train experiment=coralscapes_unetplusplus
defaults:
  - override /dataset: coralscapes
  - override /model: unetplusplus
