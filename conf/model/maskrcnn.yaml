# torchvision's Mask R-CNN on a ResNet-50 FPN.
_target_: segharness.models.maskrcnn.load_maskrcnn
family: maskrcnn
variant: v1
weights: null
revision: null
pretrained: true # without weights, start from an ImageNet encoder
# A null takes the value in a checkpoint of train.py, or else the one in the comment.
encoder: null # resnet50.a1_in1k
min_size: null # 800: the short side is resized to this,
max_size: null # 1333: unless the long side would exceed this
anchor_sizes: null # [32, 64, 128, 256, 512]
proposals: null # 2000
max_detections: null # 1000
score_floor: null # 0.05
nms_threshold: null # 0.5
