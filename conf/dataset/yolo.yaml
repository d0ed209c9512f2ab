# Your own instance data, in YOLO's segmentation format.
_target_: segharness.data.yolo.YoloData
name: yolo
root: null # the folder with data.yaml
boxes: false # score a box row as a rectangle
task: instance # `semantic` paints the objects into class masks
overlap: null # in class masks, which object is in front: last (the default) or smallest
