# Any Hub dataset with an image column and a mask column.
_target_: segharness.data.hub.HubData
name: null
root: null # a local Parquet snapshot
config: null
revision: null
splits: [train, val, test] # those that it has; without val, training holds some out
image_column: image
mask_column: null # null is the one named label, mask, annotation or segmentation
slice_columns: []
classes: null
values: null
colours: null
ignore: auto
