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
  _target_: segharness.data.coco.CocoData
  name: coco
  annotations: beds/test/_annotations.coco.json
  root: beds/test
  crowds: regions
  boxes: false
  train:
    annotations: null
    root: null
  val:
    annotations: null
    root: null
  test:
    annotations: null
    root: null
model:
  family: predictions
  weights: null
  classes: null
  class_map: null
  trained_on: null
  allow_untrained: false
  _target_: segharness.inference.predictor.PredictionFiles
  path: found.json
  resize: false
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
output_dir: instance
resume: false
save_predictions: false
submission: false
examples: 1
compile: false
