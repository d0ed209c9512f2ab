# @package _global_
# segharness train experiment=coralscapes_deeplabv3plus
defaults:
  - override /dataset: coralscapes
  - override /model: deeplabv3plus
