# A checkpoint of train.py, which describes its own model.
_target_: segharness.models.checkpoint.load_checkpoint
family: null
weights: null
