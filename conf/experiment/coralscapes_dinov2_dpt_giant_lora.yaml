# @package _global_
# segharness train experiment=coralscapes_dinov2_dpt_giant_lora
defaults:
  - override /dataset: coralscapes
  - override /model: dinov2_dpt
  - override /recipe: coralscapes_dinov2_dpt_lora

model:
  size: giant
  freeze_neck: true # the authors train only LoRA and the head
recipe:
  global_batch_size: 8
  max_batch_size: 2
