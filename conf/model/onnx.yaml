# A semantic ONNX model, run by ONNX Runtime. It needs the `onnx` extra.
_target_: segharness.models.onnx_runtime.load_onnx
family: null
weights: null # the .onnx file
mean: null # with std, the normalisation of each band, where 1 is white
std: null
bgr: false # reverse the channels after normalising
output: null # the name or index of the logits, if the graph has several outputs
