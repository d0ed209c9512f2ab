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
    # The paper's 894 rural and 1,106 urban pairs, for the 1,366 and 1,156 tiles of Train.
    ratio: {rural: 0.6545, urban: 0.9567}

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
