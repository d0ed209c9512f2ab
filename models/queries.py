"""The parts of transformers' MaskFormer, Mask2Former and EoMT, which predict a class and a mask for each query."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .base import resized_layer

EOMT_NETS = {"eomt": "EomtForUniversalSegmentation", "eomt_dinov3": "EomtDinov3ForUniversalSegmentation"}
QUERY_NETS = {
    **EOMT_NETS,
    "mask2former": "Mask2FormerForUniversalSegmentation",
    "maskformer": "MaskFormerForInstanceSegmentation",
}
# Their group norms need more than one cell at stride 32.
MIN_SIDE = 64


def query_backbone(net: Any) -> nn.Module:
    if net.config.model_type in EOMT_NETS:
        # Its ViT's parts lie beside the head's, so this is a view of them.
        return nn.ModuleDict({name: getattr(net, name) for name in ("embeddings", "layers", "layernorm")})
    return net.model.pixel_level_module.encoder


def class_scores(class_logits: Tensor, mask_logits: Tensor) -> Tensor:
    """Each class's sum over the queries of its probability times the mask's, (B, classes, h, w)."""
    classes = class_logits.softmax(dim=-1)[..., :-1]  # The last one is "no object".
    return torch.einsum("bqc,bqhw->bchw", classes, mask_logits.sigmoid())


def resize_query_head(net: Any, outputs: int) -> None:
    """The last output means "no object". The loss keeps a weight for each output, which is saved too."""
    net.class_predictor = resized_layer(net.class_predictor, outputs + 1)
    loss = net.criterion
    loss.num_labels = outputs
    loss.empty_weight = loss.empty_weight.new_tensor([1.0] * outputs + [loss.eos_coef])
