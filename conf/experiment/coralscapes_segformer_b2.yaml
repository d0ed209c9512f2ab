# @package _global_
# segharness train experiment=coralscapes_segformer_b2
defaults:
  - override /dataset: coralscapes
  - override /model: segformer
