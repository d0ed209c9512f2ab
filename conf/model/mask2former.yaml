# Mask2Former for instances, from a Hub id or a folder.
_target_: segharness.models.mask2former.load_mask2former
family: mask2former
weights: null
revision: null
score_floor: null # a checkpoint's value, or else 0.05
