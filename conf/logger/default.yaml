defaults:
  - csv
  - _self_

tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  default_hp_metric: false
