# Any architecture of segmentation-models-pytorch. A null architecture is that of the weights, or unet.
_target_: segharness.models.smp.load_smp
family: smp
weights: null
revision: null
architecture: null
encoder: tu-resnet18
pretrained: true # without weights, start from the encoder's ImageNet weights
options: {} # further arguments of the smp class
