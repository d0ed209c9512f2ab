"""A linear layer on DINOv2's patch tokens (Oquab et al. 2023), as the Coralscapes authors use it."""

from __future__ import annotations

from functools import cache
from typing import Any

from torch import Tensor, nn

from .base import resize, resized_layer, with_training_facts
from .entries import Selection
from .pretrained import TransformersModel
from .weights import State, count_outputs, read_weights_if_given

MODEL_TYPES = ("dinov2", "dinov2_with_registers")
BASE_CONFIG = {"model_type": "dinov2", "image_size": 518}
# The authors wrap their layer in a module of the same name.
AUTHORS_HEAD = "classifier.classifier."


def dinov2_classes(model_type: str) -> tuple[Any, Any]:
    """transformers' base class for a network on this backbone, and the backbone's class."""
    import transformers

    prefix = "Dinov2" if model_type == "dinov2" else "Dinov2WithRegisters"
    return getattr(transformers, f"{prefix}PreTrainedModel"), getattr(transformers, f"{prefix}Model")


def patch_grid(images: Tensor, patch: int) -> tuple[int, int]:
    """The rows and columns of patches that come nearest to the images' size."""
    rows, columns = (max(round(side / patch), 1) for side in images.shape[-2:])
    return rows, columns


@cache
def _net_class(model_type: str) -> Any:
    base_class, backbone_class = dinov2_classes(model_type)

    class Dinov2WithLinearHead(base_class):  # type: ignore[misc, valid-type]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.add_module(self.base_model_prefix, backbone_class(config))
            self.head = nn.Conv2d(config.hidden_size, config.num_labels, kernel_size=1)
            self.post_init()

    return Dinov2WithLinearHead


class Dinov2Linear(TransformersModel):
    family = "dinov2_linear"
    task = "semantic"
    model_types = MODEL_TYPES

    def __init__(self, net: Any) -> None:
        super().__init__(net)
        if (mask_token := net.base_model.embeddings.mask_token) is not None:
            mask_token.requires_grad_(False)

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        return _net_class(model_type)

    @classmethod
    def prepare_state(cls, state: State) -> State:
        return {key.replace(AUTHORS_HEAD, "head."): value for key, value in state.items()}

    def resize_head(self, outputs: int) -> None:
        self.net.head = resized_layer(self.net.head, outputs)

    def forward(self, images: Tensor) -> Tensor:
        patch = self.net.config.patch_size
        rows, columns = patch_grid(images, patch)
        tokens = self.backbone(resize(images, (rows * patch, columns * patch))).last_hidden_state
        # The class token and any registers come first.
        maps = tokens[:, -rows * columns :].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        return self.net.head(maps)


@with_training_facts(starting_weights="facebook/dinov2-base")
def load_dinov2_linear(
    weights: str | None = None,
    revision: str | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> Dinov2Linear:
    """Random weights, and a state dict that has no config.json, are taken to be DINOv2-B."""
    saved = read_weights_if_given(weights, revision, selection=Selection(weights_key, weights_prefix))
    if saved is None:
        return Dinov2Linear.from_arguments(config=BASE_CONFIG).eval()
    outputs = count_outputs(saved.state, f"{AUTHORS_HEAD}bias")
    fallback = {**BASE_CONFIG, "num_labels": outputs} if outputs else BASE_CONFIG
    return Dinov2Linear.from_weights(saved, fallback)
