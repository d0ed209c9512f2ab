# segharness train dataset=coralscapes model=segformer
# A null takes the recipe's value. docs/configuration.md explains each key.
defaults:
  - common
  - _self_
  - dataset: null
  - model: null
  - inference: auto
  - metrics: null
  - trainer: null
  - recipe: auto
  - logger: default
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

batch_size: null
global_batch_size: null
max_batch_size: null

trainer:
  max_steps: null
  max_epochs: null
  val_check_interval: null
  check_val_every_n_epoch: null
  accumulate_grad_batches: null
  gradient_clip_val: null
  log_every_n_steps: 10
  sync_batchnorm: auto
  find_unused_parameters: false

# The next four sections also take a class of your own, as in +loss._target_=mine.Loss.
# So does +callbacks.NAME._target_.
optimizer:
  name: null
  lr: null
  weight_decay: null
  momentum: null
  backbone_lr_factor: null
  options: {}

schedule:
  name: null
  power: null
  warmup: null

loss:
  cross_entropy: null
  dice: null
  focal: null
  focal_gamma: null
  lovasz: null
  class_weights: null
  aux_weight: null

augment:
  resize: null
  scale: null
  rotation: null
  crop: null
  flip: null
  vertical_flip: null
  colour: null

ema:
  decay: null

sampling:
  rare_classes: false
  temperature: 0.1

freeze_backbone: false
lora:
  rank: null
  alpha: null
  dropout: null
  bias: null

select_by: null
checkpoint_minutes: 10

eval_split: null
eval_datasets: []
eval: {}
