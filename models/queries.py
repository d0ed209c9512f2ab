"""The parts of transformers' MaskFormer and Mask2Former, which predict a class and a mask for each query."""

from __future__ import annotations

from typing import Any

from torch import nn

from .base import resized_layer

QUERY_NETS = {
    "mask2former": "Mask2FormerForUniversalSegmentation",
    "maskformer": "MaskFormerForInstanceSegmentation",
}
# Their group norms need more than one cell at stride 32.
MIN_SIDE = 64


def query_backbone(net: Any) -> nn.Module:
    return net.model.pixel_level_module.encoder


def resize_query_head(net: Any, outputs: int) -> None:
    """The last output means "no object". The loss keeps a weight for each output, which is saved too."""
    net.class_predictor = resized_layer(net.class_predictor, outputs + 1)
    loss = net.criterion
    loss.num_labels = outputs
    loss.empty_weight = loss.empty_weight.new_tensor([1.0] * outputs + [loss.eos_coef])
