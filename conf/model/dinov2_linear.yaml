# A linear head on DINOv2. The weights are a backbone or a trained model.
_target_: segharness.models.dinov2_linear.load_dinov2_linear
family: dinov2_linear
weights: null
revision: null
