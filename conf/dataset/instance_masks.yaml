# Your own instance data, as masks with a value or a colour for each object.
_target_: segharness.data.instance_masks.InstanceMasks
name: instance_masks
images: null
masks: null
class_name: object
background: 0 # a value, or a colour like [255,255,255]
binary: refuse # a mask with one value in several regions: one_object, or components
image_suffix: ""
mask_suffix: ""
train: {images: null, masks: null}
val: {images: null, masks: null}
test: {images: null, masks: null}
