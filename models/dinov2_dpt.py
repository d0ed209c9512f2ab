"""DPT's neck and head (Ranftl et al. 2021) on DINOv2, as the Coralscapes authors join them."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from .base import PLACEHOLDER_OUTPUTS, freeze_unused, resize, resized_layer, warn_unused, with_training_facts
from .dinov2_linear import BASE_CONFIG, MODEL_TYPES, dinov2_classes, patch_grid
from .entries import Selection
from .pretrained import TransformersModel
from .weights import State, count_outputs, read_weights_if_given

SIZES: dict[str, dict[str, Any]] = {
    "small": {"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6},
    "base": {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12},
    "large": {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16},
    "giant": {"hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24, "use_swiglu_ffn": True},
}
DEFAULT_SIZE = "base"
# What the authors call the backbone.
AUTHORS_BACKBONE = "backbone."
# Its place among the layers of transformers' head.
_CLASSIFIER = 4


@cache
def _net_class(model_type: str) -> Any:
    from transformers import DPTConfig
    from transformers.models.dpt.modeling_dpt import DPTNeck, DPTSemanticSegmentationHead

    base_class, backbone_class = dinov2_classes(model_type)

    class Dinov2WithDptHead(base_class):  # type: ignore[misc, valid-type]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.add_module(self.base_model_prefix, backbone_class(config))
            dpt_config = DPTConfig(hidden_size=config.hidden_size)
            dpt_config.num_labels = config.num_labels
            self.neck = DPTNeck(dpt_config)
            self.head = DPTSemanticSegmentationHead(dpt_config)
            self.post_init()

    return Dinov2WithDptHead


def tapped_blocks(depth: int) -> list[int]:
    """The blocks whose outputs the neck reads, counted from 1: 2, 5, 8 and 11 of 12. The last block is not used."""
    return [max(depth * quarter // 4 - 1, 1) for quarter in (1, 2, 3, 4)]


class Dinov2Dpt(TransformersModel):
    family = "dinov2_dpt"
    task = "semantic"
    model_types = MODEL_TYPES

    def __init__(self, net: Any) -> None:
        super().__init__(net)
        freeze_unused(self, self.forward)

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        return _net_class(model_type)

    @classmethod
    def prepare_state(cls, state: State) -> State:
        return {
            f"dinov2.{key.removeprefix(AUTHORS_BACKBONE)}" if key.startswith(AUTHORS_BACKBONE) else key: value
            for key, value in state.items()
        }

    def resize_head(self, outputs: int) -> None:
        layers = self.net.head.head
        layers[_CLASSIFIER] = resized_layer(layers[_CLASSIFIER], outputs)

    def forward(self, images: Tensor) -> Tensor:
        config, backbone = self.net.config, self.net.base_model
        rows, columns = patch_grid(images, config.patch_size)
        tokens = backbone.embeddings(resize(images, (rows * config.patch_size, columns * config.patch_size)))
        tapped = tapped_blocks(config.num_hidden_layers)
        features: list[Tensor] = []
        for number, block in enumerate(backbone.encoder.layer[: tapped[-1]], start=1):
            tokens = block(tokens)
            if number in tapped:
                # The neck takes the class token and the patches. Any registers lie between them.
                features += [torch.cat([tokens[:, :1], tokens[:, -rows * columns :]], dim=1)] * tapped.count(number)
        return self.net.head(self.net.neck(features, rows, columns))


@with_training_facts(starting_weights="facebook/dinov2-{size}")
def load_dinov2_dpt(
    weights: str | None = None,
    revision: str | None = None,
    size: str = DEFAULT_SIZE,
    freeze_neck: bool = False,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> Dinov2Dpt:
    """`size` is the architecture of random weights. Saved ones bring their own."""
    if size not in SIZES:
        raise ValueError(f"model.size={size} is unknown. Choose from {', '.join(SIZES)}.")
    saved = read_weights_if_given(weights, revision, selection=Selection(weights_key, weights_prefix))
    if saved is None:
        model = Dinov2Dpt.from_arguments(config={**BASE_CONFIG, **SIZES[size]}).eval()
    else:
        model = Dinov2Dpt.from_weights(saved, _infer_config(saved.state))
        saved_size = _size_of(model.net.config.hidden_size)
        if size not in (DEFAULT_SIZE, saved_size):
            warn_unused("size", size, f"model.weights holds a DINOv2 of {saved_size or 'another'} size")
    # After loading, which lets a file lack frozen weights.
    if freeze_neck:
        model.net.neck.requires_grad_(False)
    return model


def _size_of(width: int | None) -> str | None:
    return next((name for name, size in SIZES.items() if size["hidden_size"] == width), None)


def _infer_config(state: State) -> dict[str, Any] | None:
    """The config of the standard size that has the state's width, for weights with no config.json."""
    size = _size_of(count_outputs(state, "patch_embeddings.projection.bias"))
    if size is None:
        return None
    outputs = count_outputs(state, f"head.head.{_CLASSIFIER}.bias") or PLACEHOLDER_OUTPUTS
    return {**BASE_CONFIG, **SIZES[size], "num_labels": outputs}
