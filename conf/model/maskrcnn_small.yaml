# A Mask R-CNN with a slim pyramid and heads on a timm encoder, for CPUs.
_target_: segharness.models.maskrcnn.load_maskrcnn
family: maskrcnn
variant: small
weights: null
revision: null
pretrained: true # without weights, start from an ImageNet encoder
# A null takes the value in a checkpoint of train.py, or else the one in the comment.
encoder: null # resnet18.a1_in1k
min_size: null # 320: the short side is resized to this,
max_size: null # 533: unless the long side would exceed this
anchor_sizes: null # [16, 32, 64, 128, 256]
proposals: null # 1000
max_detections: null # 1000
score_floor: null # 0.05
nms_threshold: null # 0.5
