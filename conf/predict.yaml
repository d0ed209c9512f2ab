# segharness predict input=PATH model=checkpoint model.weights=FILE
defaults:
  - common
  - _self_
  - model: null
  - inference: auto
  - trainer: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null # an image, a folder, a video or a GeoTIFF
labels: null # for a random subset: a folder of masks, a COCO file, or labelme's files
every: 1 # take one frame in this many
subset: 40 # how many images to list for labelling
overlays: true
examples: 6
save_predictions: true

dataset:
  _target_: segharness.data.inputs.InputData
  # A null takes the model's.
  task: null
  classes: null # a list of names, a file of them, or a benchmark's name
  values: null
  colours: null
  ignore: auto
