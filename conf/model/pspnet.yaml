# PSPNet on a ResNet-50.
_target_: segharness.models.smp.load_smp
family: smp
weights: null
revision: null
architecture: pspnet
encoder: tu-resnet50
pretrained: true # without weights, start from the encoder's ImageNet weights
options: {} # further arguments of the smp class
mean: null # with std, in place of the encoder's or the measured normalisation
std: null
