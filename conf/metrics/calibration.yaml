# ECE, and accuracy when the least confident pixels are left out. It needs a live semantic model.
extra:
  calibration:
    _target_: segharness.metrics.calibration.Calibration
    bins: 15
