# Parameters, multiply-accumulates, latency and peak memory of a live model, under the run's inference settings.
extra:
  cost:
    _target_: segharness.metrics.cost.Cost
    images: 5 # spread evenly over the split
    warmup: 2 # untimed passes for each image size
    repeats: 3 # timed passes for each image
