# @package _global_
# segharness train experiment=coralscapes_segformer_b5_lora
defaults:
  - override /dataset: coralscapes
  - override /model: segformer
  - override /recipe: coralscapes_segformer_lora

model:
  size: b5
recipe:
  global_batch_size: 4
  max_batch_size: 1
  lora:
    alpha: 128
