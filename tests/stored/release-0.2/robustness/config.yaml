dataset:
  synthetic:
    use: true
    root: null
    name: null
    count: null
    ratio: null
    domain: auto
    seed: 0
    config: null
    revision: null
    split: train
    image_column: image
    mask_column: null
    domain_column: domain
    layout: auto
  split: train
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
  _target_: segharness.data.folder.FolderData
  name: folder
  root: null
  images: data/images
  masks: data/masks
  classes:
  - land
  - water
  values: null
  colours: null
  ignore: auto
  class_property: auto
  image_suffix: ''
  mask_suffix: ''
  train:
    images: null
    masks: null
  val:
    images: null
    masks: null
  test:
    images: null
    masks: null
model:
  family: null
  weights: semantic/checkpoints/best.ckpt
  weights_key: null
  weights_prefix: null
  classes: null
  class_map: null
  trained_on: null
  allow_untrained: false
  _target_: segharness.models.checkpoint.load_checkpoint
inference:
  mode: whole
  window: null
  stride: null
  blend: uniform
  size: null
  short_side: null
  max_side: null
  flip: false
  scales:
  - 1.0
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
num_workers: 0
seed: 0
output_dir: robustness
resume: false
save_predictions: false
submission: false
examples: 1
compile: false
corruptions:
- haze
- jpeg
severities:
- 1
- 5
metric: null
