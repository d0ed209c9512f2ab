# Your own instance data, as a COCO file.
_target_: segharness.data.coco.CocoData
name: coco
annotations: null
root: null # the images; alone, a Roboflow export with its splits
crowds: regions # `objects` overrules iscrowd, which CVAT sets on every run-length mask
boxes: false # score an object that has no mask as its box
task: instance # `semantic` paints the objects into class masks
overlap: null # in class masks, which object is in front: last (the default) or smallest
train: {annotations: null, root: null}
val: {annotations: null, root: null}
test: {annotations: null, root: null}
