# Boundary IoU. The band's width is `ratio` times the image's diagonal.
extra:
  boundary:
    _target_: segharness.metrics.boundary.BoundaryIoU
    ratio: 0.02
