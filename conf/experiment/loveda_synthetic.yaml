# @package _global_
# segharness train experiment=loveda_synthetic dataset.root=DIR dataset.synthetic.root=DIR output_dir=DIR
# 81 runs of the official recipe. Give model=, seed= or dataset.train_domain= to run fewer.
defaults:
  - /arm: real
  - override /dataset: loveda
  - override /model: unet

dataset:
  synthetic:
    name: buddhi19/SyntheticGenV5 # unless root is given
    ratio: 0.793 # 2,000 pairs for the 2,522 tiles of Train, as in the paper

study:
  # The extractor of the distribution check; null leaves the check out.
  features: inception
  features_weights: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: unet,pspnet,hrnet
      dataset.train_domain: all,urban,rural
      seed: 0,1,2
      arm: real,oversampled,synthetic
