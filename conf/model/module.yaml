# Any PyTorch module as it is, from a class or a function that returns one.
_target_: segharness.models.module.load_module
family: null
target: null # its dotted name, such as torchvision.models.segmentation.lraspp_mobilenet_v3_large
args: null # its arguments, such as {num_classes: 3}
weights: null
mean: null # with std, the normalisation of each band, where 1 is white
std: null
bgr: false # reverse the channels after normalising
output: null # the key or index of the logits, if the module returns several tensors
