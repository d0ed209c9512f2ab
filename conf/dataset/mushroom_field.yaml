_target_: segharness.data.mushrooms.mushroom_field
root: null # a local copy: one COCO file and its images, or images/ and masks/
annotations: null # the COCO file, if there are several
crowds: regions
background: 0
binary: refuse
