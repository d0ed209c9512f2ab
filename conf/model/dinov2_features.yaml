# DINOv2's class token. Its distances do not compare with Inception's FID and KID.
_target_: segharness.models.features.load_dinov2_features
family: features
weights: facebook/dinov2-small
revision: null
