# segharness evaluate dataset=coralscapes model=segformer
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
