# Slices by brightness, contrast, sharpness and colour cast: each cuts the split into thirds. It needs the images.
extra:
  conditions:
    _target_: segharness.metrics.conditions.Conditions
