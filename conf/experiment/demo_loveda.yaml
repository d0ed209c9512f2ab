# @package _global_
# `make demo-loveda`: the whole study in small, on generated tiles.
defaults:
  - /arm: real
  - override /dataset: loveda
  - override /model: unet
  - override /hydra/launcher: joblib

model:
  encoder: tu-test_resnet # timm's smallest ResNet
  pretrained: false
  options: {decoder_channels: [48, 32, 24, 16, 16]}

recipe:
  name: demo
  global_batch_size: 8
  trainer: {max_steps: 80, val_check_interval: 80}
  optimizer: {name: AdamW, lr: 1.0e-2, weight_decay: 0.01}
  schedule: {name: linear, warmup: 0.05}
  augment: {crop: 64, flip: true, vertical_flip: true}

dataset:
  synthetic:
    ratio: 0.5

num_workers: 0
examples: 1

study:
  features: dinov2_features
  features_weights: null

hydra:
  mode: MULTIRUN
  launcher: {n_jobs: 2}
  sweeper:
    params:
      dataset.train_domain: all,urban,rural
      seed: 0,1
      arm: real,oversampled,synthetic
