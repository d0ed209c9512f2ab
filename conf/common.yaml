# The keys of every command that runs a model. docs/configuration.md explains each.
defaults:
  - synthetic
  - _self_

dataset:
  split: null
  limit: null
  metadata: null
  group: null
  clip_length: null
  val_fraction: 0.2
  split_seed: 0
  white_level: null
  palette: auto
  bands: null
  rgb_bands: null
  check_bands: true
  soft_edges: refuse
  check_grids: true
  window: null
  class_map: null
  exclude_from_mean: null

model:
  family: null
  weights: null
  weights_key: null
  weights_prefix: null
  classes: null
  class_map: null
  trained_on: null
  allow_untrained: false

inference:
  mode: auto
  window: null
  stride: null
  blend: null
  size: null
  short_side: null
  max_side: null
  flip: null
  scales: null

metrics:
  score_threshold: 0.5
  iou_threshold: 0.5
  max_detections: null
  box_ap: false
  class_agnostic: false
  extra: {}

trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  tf32: false
  fast_kernels: true
  deterministic: false

limits:
  pixels: null
  classes: null
  instances: null
  text_bytes: null
  json_depth: null

batch_size: auto
num_workers: auto
seed: 0
output_dir: null
resume: false
save_predictions: false
submission: false
examples: 3
compile: false

# Hydra writes before a job can refuse a finished folder, so it is told to write nothing.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
  job:
    chdir: false
