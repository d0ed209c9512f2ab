# @package _global_
# segharness train experiment=coralscapes_dinov2_dpt_giant
defaults:
  - override /dataset: coralscapes
  - override /model: dinov2_dpt
  - override /recipe: coralscapes_dinov2_dpt

model:
  size: giant
recipe:
  global_batch_size: 8
  max_batch_size: 2
