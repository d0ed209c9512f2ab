# segharness robustness dataset=coralscapes model=segformer
defaults:
  - common
  - _self_
  - dataset: null
  - model: null
  - inference: auto
  - metrics: null
  - trainer: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

corruptions: null # names, or the families camera, water and air; null is the set that suits the dataset
severities: [1, 2, 3, 4, 5]
metric: null # the score to judge by; null is the headline
examples: 1
