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
  split: null
  limit: null
  metadata: null
  group: null
  val_fraction: 0.2
  split_seed: 0
  white_level: null
  palette: auto
  _target_: segharness.data.image_sets.ImageSets
  real: data/images
  generated: beds/test
  real_split: null
  generated_split: null
model:
  family: features
  weights: dino
  classes: null
  class_map: null
  trained_on: null
  allow_untrained: false
  _target_: segharness.models.features.load_dinov2_features
  revision: null
inference:
  mode: whole
  window: null
  stride: null
  blend: uniform
  size: null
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
  kid_subsets: 100
  kid_subset_size: 1000
  kid_seed: 2020
  feature_cache: false
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  tf32: false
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
output_dir: image_sets
resume: false
save_predictions: false
submission: false
examples: 3
compile: false
