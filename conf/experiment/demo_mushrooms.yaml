# @package _global_
# `make demo-mushrooms`: the zero-shot experiment with a small Mask R-CNN from scratch, on generated beds.
defaults:
  - override /dataset: synwbm
  - override /model: maskrcnn_small

model:
  pretrained: false
  min_size: 192
  anchor_sizes: [12, 20, 32, 56, 96]
  proposals: 300

recipe:
  name: demo
  global_batch_size: 1
  trainer: {max_steps: 240, val_check_interval: 120, gradient_clip_val: 5.0}
  optimizer: {name: AdamW, lr: 1.0e-3, weight_decay: 0.01}
  schedule: {name: cosine, warmup: 0.1}
  augment: {flip: true, vertical_flip: true, colour: 0.4}

eval_datasets: [m18k]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.config: blender,sdxl
