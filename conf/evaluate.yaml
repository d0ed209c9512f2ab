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

corruption: null # a name, with corruption.severity from 1 to 5; see docs/robustness.md
