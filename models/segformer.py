"""SegFormer (Xie et al. 2021), from transformers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import segformer_fast
from .base import PLACEHOLDER_OUTPUTS, resized_layer, run_padded
from .pretrained import TransformersModel
from .weights import State, count_outputs, read_weights

_WIDE = [64, 128, 320, 512]
SIZES: dict[str, dict[str, Any]] = {
    "b0": {"hidden_sizes": [32, 64, 160, 256], "depths": [2, 2, 2, 2], "decoder_hidden_size": 256},
    "b1": {"hidden_sizes": _WIDE, "depths": [2, 2, 2, 2], "decoder_hidden_size": 256},
    "b2": {"hidden_sizes": _WIDE, "depths": [3, 4, 6, 3], "decoder_hidden_size": 768},
    "b3": {"hidden_sizes": _WIDE, "depths": [3, 4, 18, 3], "decoder_hidden_size": 768},
    "b4": {"hidden_sizes": _WIDE, "depths": [3, 8, 27, 3], "decoder_hidden_size": 768},
    "b5": {"hidden_sizes": _WIDE, "depths": [3, 6, 40, 3], "decoder_hidden_size": 768},
}
# Attention pools its keys over 32 pixels, so it needs that many.
MIN_SIDE = 32


class Segformer(TransformersModel):
    family = "segformer"
    model_types = ("segformer",)

    def __init__(self, net: Any, fold_head: bool = True, fast_encoder: bool = True) -> None:
        super().__init__(net)
        self.fold_head, self.fast_encoder = fold_head, fast_encoder

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        from transformers import SegformerForSemanticSegmentation

        return SegformerForSemanticSegmentation

    @classmethod
    def build_config(cls, config: dict[str, Any]) -> Any:
        # Classifiers may leave the last stage flat, which the head cannot undo. No weight depends on it.
        return super().build_config({**config, "reshape_last_stage": True})

    def resize_head(self, outputs: int) -> None:
        self.net.decode_head.classifier = resized_layer(self.net.decode_head.classifier, outputs)

    def forward(self, images: Tensor) -> Tensor:
        return run_padded(self._logits, images, minimum=MIN_SIDE)

    def _logits(self, images: Tensor) -> Tensor:
        encoder, head = self.backbone, self.net.decode_head
        inference = not (self.training or torch.is_grad_enabled())
        if inference and self.fast_encoder:
            features = segformer_fast.encode(encoder, images)
        else:
            features = encoder(images, output_hidden_states=True).hidden_states
        return segformer_fast.decode(head, features) if inference and self.fold_head else head(features)


def load_segformer(
    weights: str | None = None,
    revision: str | None = None,
    size: str = "b2",
    fold_head: bool = True,
    fast_encoder: bool = True,
) -> Segformer:
    """`size` is the architecture of random weights. Saved ones bring their own."""
    if size not in SIZES:
        raise ValueError(f"model.size={size} is unknown. Choose from {', '.join(SIZES)}.")
    options = {"fold_head": fold_head, "fast_encoder": fast_encoder}
    if weights is None:
        return Segformer.from_arguments(config={"model_type": "segformer", **SIZES[size]}, **options).eval()
    saved = read_weights(weights, revision)
    return Segformer.from_weights(saved, infer_config(saved.state), **options)


def infer_config(state: State) -> dict[str, Any] | None:
    """The standard size that has these blocks, for a state dict with no config.json."""
    widths = sorted(len(value) for key, value in state.items() if key.endswith("dwconv.dwconv.bias"))
    outputs = count_outputs(state, "decode_head.classifier.bias") or PLACEHOLDER_OUTPUTS
    for size in SIZES.values():
        stages = zip(size["hidden_sizes"], size["depths"], strict=True)
        if widths == [4 * width for width, depth in stages for _ in range(depth)]:
            return {"model_type": "segformer", "num_labels": outputs, **size}
    return None
