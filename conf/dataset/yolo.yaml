# Your own instance data, in YOLO's segmentation format.
_target_: segharness.data.yolo.YoloData
name: yolo
root: null # the folder with data.yaml
boxes: false # score a box row as a rectangle
