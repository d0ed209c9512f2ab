# @package _global_
# FID and KID. Each side is a folder of images, or a dataset, as in dataset@dataset.real=m18k.
defaults:
  - _self_
  - /dataset@dataset.real: null
  - /dataset@dataset.generated: null

dataset:
  _target_: segharness.data.image_sets.ImageSets
  real: null
  generated: null
  real_split: null # for a side that is a dataset; null is its default
  generated_split: null

# Unless another model is chosen.
model:
  _target_: segharness.models.features.load_inception
  family: features

metrics:
  kid_subsets: 100
  kid_subset_size: 1000 # lowered to the size of the smaller set
  kid_seed: 2020
  feature_cache: true
