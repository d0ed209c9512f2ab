# @package _global_
# segharness train experiment=coralscapes_dinov2_dpt_base_lora
defaults:
  - override /dataset: coralscapes
  - override /model: dinov2_dpt
  - override /recipe: coralscapes_dinov2_dpt_lora

model:
  freeze_neck: true # the authors train only LoRA and the head
