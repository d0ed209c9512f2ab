# segharness distribution dataset=loveda dataset.synthetic.root=DIR judge.weights=FILE
# `model` extracts the features. `judge` is a model trained on real data; without weights there is none.
defaults:
  - common
  - _self_
  - dataset: null
  - model: inception
  - model@judge: checkpoint
  - inference: auto
  - trainer: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

judge:
  family: null
  weights: null
  classes: null
  class_map: null
  trained_on: null
  allow_untrained: false

copies:
  splits: null # to search besides train and val, as in [test]; null is the split that is scored by default
  similarity: 0.8

metrics:
  feature_cache: true
examples: 6
