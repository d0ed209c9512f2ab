# @package _global_
# `make demo`: a small feature pyramid network from scratch on a generated reef.
defaults:
  - override /dataset: coralscapes
  - override /model: fpn

model:
  encoder: tu-test_resnet # timm's smallest ResNet
  pretrained: false
  options: {decoder_pyramid_channels: 48, decoder_segmentation_channels: 64, decoder_dropout: 0}

recipe:
  name: demo
  global_batch_size: 8
  trainer: {max_steps: 300, val_check_interval: 150}
  optimizer: {name: AdamW, lr: 8.0e-3, weight_decay: 0.01}
  schedule: {name: linear, warmup: 0.05}
  augment: {crop: 96, flip: true}

sampling:
  rare_classes: true
