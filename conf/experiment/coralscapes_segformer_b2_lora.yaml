# @package _global_
# segharness train experiment=coralscapes_segformer_b2_lora
defaults:
  - override /dataset: coralscapes
  - override /model: segformer
  - override /recipe: coralscapes_segformer_lora
