# DPT's neck and head on DINOv2. The weights are a backbone or a trained model.
_target_: segharness.models.dinov2_dpt.load_dinov2_dpt
family: dinov2_dpt
weights: null
revision: null
size: base # small, base, large or giant; used only without weights
freeze_neck: false # true leaves the neck as it starts, in training
