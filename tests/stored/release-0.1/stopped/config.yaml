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
  _target_: segharness.data.folder.FolderData
  name: folder
  images: data/images
  masks: data/masks
  classes:
  - land
  - water
  values: null
  colours: null
  ignore: auto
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
  weights: null
  classes: null
  class_map: null
  trained_on: null
  allow_untrained: false
  _target_: stopped_net.Net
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
  max_steps: 8
  max_epochs: null
  val_check_interval: 2
  check_val_every_n_epoch: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  log_every_n_steps: 10
  sync_batchnorm: auto
  find_unused_parameters: false
limits:
  pixels: null
  classes: null
  instances: null
  text_bytes: null
  json_depth: null
batch_size: 2
num_workers: 0
seed: 0
output_dir: stopped
resume: false
save_predictions: false
submission: false
examples: 0
compile: false
global_batch_size: 2
max_batch_size: 8
optimizer:
  name: AdamW
  lr: 0.01
  weight_decay: 0.01
  momentum: 0.9
  backbone_lr_factor: 0.1
  options: {}
schedule:
  name: linear
  power: 0.9
  warmup: 0.05
loss:
  cross_entropy: 1.0
  dice: 0.0
  focal: 0.0
  focal_gamma: 2.0
  class_weights: none
augment:
  resize: null
  scale: &id001
  - 0.75
  - 1.5
  rotation: 10
  crop: 12
  flip: true
  vertical_flip: false
  colour: 0.3
sampling:
  rare_classes: false
  temperature: 0.1
freeze_backbone: false
lora:
  rank: null
  alpha: null
select_by: null
checkpoint_minutes: 10
eval_split: val
eval_datasets: []
eval: {}
recipe:
  name: semantic
  global_batch_size: 8
  max_batch_size: 8
  trainer:
    max_epochs: 50
  optimizer:
    name: AdamW
    lr: 0.0006
    weight_decay: 0.01
    backbone_lr_factor: 0.1
  schedule:
    name: linear
    warmup: 0.05
  augment:
    scale: *id001
    crop: 512
    flip: true
    colour: 0.2
logger:
  csv:
    _target_: lightning.pytorch.loggers.CSVLogger
    flush_logs_every_n_steps: 1
