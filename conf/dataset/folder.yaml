# Your own semantic data.
_target_: segharness.data.folder.FolderData
name: folder
root: null # an export of Roboflow, CVAT or mmsegmentation, in place of images and masks
images: null
masks: null # masks, or GeoJSON
classes: null # a list of names, or a file of them
values: null # the mask value of each class; null is 0, 1, 2, ...
colours: null # the RGB colour of each class, for colour masks
ignore: auto # 255, unless a class has that value
class_property: auto # the GeoJSON property that holds the class; null if all polygons are of one
image_suffix: ""
mask_suffix: ""
train: {images: null, masks: null}
val: {images: null, masks: null}
test: {images: null, masks: null}
