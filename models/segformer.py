"""SegFormer (Xie et al. 2021), from transformers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import segformer_fast
from .base import PLACEHOLDER_OUTPUTS, logger, resized_layer, run_padded, warn_unused, with_training_facts
from .entries import Selection
from .pretrained import TransformersModel
from .segformer_guard import find_unknown
from .weights import State, count_outputs, read_weights_if_given

_WIDE = [64, 128, 320, 512]
SIZES: dict[str, dict[str, Any]] = {
    "b0": {"hidden_sizes": [32, 64, 160, 256], "depths": [2, 2, 2, 2], "decoder_hidden_size": 256},
    "b1": {"hidden_sizes": _WIDE, "depths": [2, 2, 2, 2], "decoder_hidden_size": 256},
    "b2": {"hidden_sizes": _WIDE, "depths": [3, 4, 6, 3], "decoder_hidden_size": 768},
    "b3": {"hidden_sizes": _WIDE, "depths": [3, 4, 18, 3], "decoder_hidden_size": 768},
    "b4": {"hidden_sizes": _WIDE, "depths": [3, 8, 27, 3], "decoder_hidden_size": 768},
    "b5": {"hidden_sizes": _WIDE, "depths": [3, 6, 40, 3], "decoder_hidden_size": 768},
}
DEFAULT_SIZE = "b2"
# Attention pools its keys over 32 pixels, so it needs that many.
MIN_SIDE = 32


class Segformer(TransformersModel):
    family = "segformer"
    task = "semantic"
    model_types = ("segformer",)

    def __init__(self, net: Any, fold_head: bool = True, fast_encoder: bool = True) -> None:
        super().__init__(net)
        self.fold_head, self.fast_encoder = fold_head, fast_encoder
        # Only an option that is switched off is listed, so a run with the defaults has neither key in its protocol.
        self.settings = {key: False for key in ("fold_head", "fast_encoder") if not getattr(self, key)}
        self._reported: set[str] = set()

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

    @contextmanager
    def without_shortcuts(self) -> Iterator[None]:
        """The folded head saves operations, and the CPU's bands repeat some, so papers count neither."""
        before = self.fold_head, self.fast_encoder
        self.fold_head = self.fast_encoder = False
        try:
            yield
        finally:
            self.fold_head, self.fast_encoder = before

    def forward(self, images: Tensor) -> Tensor:
        return run_padded(self._logits, images, minimum=MIN_SIDE)

    def _logits(self, images: Tensor) -> Tensor:
        encoder, head = self.backbone, self.net.decode_head
        inference = not (self.training or torch.is_grad_enabled())
        if inference and self.fast_encoder and self._knows(encoder, "encoder", "SegformerModel"):
            features = segformer_fast.encode(encoder, images)
        else:
            features = encoder(images, output_hidden_states=True).hidden_states
        if inference and self.fold_head and self._knows(head, "head", "SegformerDecodeHead"):
            return segformer_fast.decode(head, features)
        return head(features)

    def _knows(self, part: nn.Module, name: str, kind: str) -> bool:
        """Whether the fast path fits `part`. It is asked at each call, since a user may change the model any time."""
        unknown = find_unknown(part, name, [kind])
        if unknown and unknown not in self._reported:
            self._reported.add(unknown)
            logger.warning(
                f"SegFormer's fast {name} is not used, since {unknown}. transformers' own runs, which is slower.",
                extra={"code": "stock_path"},
            )
        return unknown is None


@with_training_facts(starting_weights="nvidia/mit-{size}")
def load_segformer(
    weights: str | None = None,
    revision: str | None = None,
    size: str = DEFAULT_SIZE,
    fold_head: bool = True,
    fast_encoder: bool = True,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> Segformer:
    """`size` is the architecture of random weights. Saved ones bring their own."""
    if size not in SIZES:
        raise ValueError(f"model.size={size} is unknown. Choose from {', '.join(SIZES)}.")
    options = {"fold_head": fold_head, "fast_encoder": fast_encoder}
    saved = read_weights_if_given(weights, revision, selection=Selection(weights_key, weights_prefix))
    if saved is None:
        return Segformer.from_arguments(config={"model_type": "segformer", **SIZES[size]}, **options).eval()
    model = Segformer.from_weights(saved, infer_config(saved.state), **options)
    saved_size = size_of(model.net.config)
    if size not in (DEFAULT_SIZE, saved_size):
        warn_unused("size", size, f"model.weights holds a SegFormer of {saved_size or 'another size'}")
    return model


def size_of(config: Any) -> str | None:
    """The standard size of a config's encoder, if it has one."""
    for name, size in SIZES.items():
        if size["hidden_sizes"] == list(config.hidden_sizes) and size["depths"] == list(config.depths):
            return name
    return None


def infer_config(state: State) -> dict[str, Any] | None:
    """The config of the standard size whose blocks have the state's MLP widths, for weights with no config.json."""
    mlp_widths = sorted(len(value) for key, value in state.items() if key.endswith("dwconv.dwconv.bias"))
    outputs = count_outputs(state, "decode_head.classifier.bias") or PLACEHOLDER_OUTPUTS
    for size in SIZES.values():
        stages = zip(size["hidden_sizes"], size["depths"], strict=True)
        if mlp_widths == [4 * width for width, depth in stages for _ in range(depth)]:
            return {"model_type": "segformer", "num_labels": outputs, **size}
    return None
