# Any torchmetrics metric can be named like this. Its number of classes is filled in.
extra:
  mcc:
    _target_: torchmetrics.classification.MulticlassMatthewsCorrCoef
