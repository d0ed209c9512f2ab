# Your own semantic data.
_target_: segharness.data.folder.FolderData
name: folder
images: null
masks: null
classes: null # a list of names, or a file of them
values: null # the mask value of each class; null is 0, 1, 2, ...
colours: null # the RGB colour of each class, for colour masks
ignore: auto # 255, unless a class has that value
image_suffix: ""
mask_suffix: ""
train: {images: null, masks: null}
val: {images: null, masks: null}
test: {images: null, masks: null}
