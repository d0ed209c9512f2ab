# @package _global_
# `make demo`: a small U-Net from scratch on a generated reef.
defaults:
  - override /dataset: coralscapes
  - override /model: unet

model:
  encoder: tu-test_resnet # timm's smallest ResNet
  pretrained: false
  options: {decoder_channels: [64, 48, 32, 24, 16]}

recipe:
  name: demo
  global_batch_size: 8
  trainer: {max_steps: 350, val_check_interval: 175}
  optimizer: {name: AdamW, lr: 8.0e-3, weight_decay: 0.01}
  schedule: {name: linear, warmup: 0.05}
  augment: {crop: 96, flip: true}

sampling:
  rare_classes: true
