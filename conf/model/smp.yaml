# Any architecture of segmentation-models-pytorch.
_target_: segharness.models.smp.load_smp
family: smp
weights: null
revision: null
architecture: null # that of the weights, or else unet
encoder: null # that of the weights, or else tu-resnet18
pretrained: true # without weights, start from the encoder's ImageNet weights
options: {} # further arguments of the smp class
mean: null # with std, in place of the encoder's or the measured normalisation
std: null
