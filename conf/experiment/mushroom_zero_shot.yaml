# @package _global_
# segharness train experiment=mushroom_zero_shot eval.m18k.root=DIR eval.mushroom_field.root=DIR
# For M18K alone, add eval_datasets=[m18k].
defaults:
  - override /dataset: synwbm
  - override /model: maskrcnn

eval_datasets: [m18k, mushroom_field]
augment:
  vertical_flip: true
  colour: 0.4

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset.config: blender,sdxl
