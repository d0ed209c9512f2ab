"""Any semantic-segmentation network of transformers."""

from __future__ import annotations

import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto.modeling_auto import MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES

from .base import freeze_unused, resize, resized_layer, run_padded
from .entries import Selection
from .eomt import semantic_scores
from .pretrained import TransformersModel
from .queries import EOMT_NETS, MIN_SIDE, QUERY_NETS, class_scores, query_backbone, resize_query_head
from .weights import State, read_weights

NETS = {**MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES, **QUERY_NETS}
# These take any size from 32 pixels up. The others get padding.
ANY_SIZE = ("segformer", "upernet", "mobilenet_v2", "mobilevit")


class TransformersSemantic(TransformersModel):
    family = "transformers"
    task = "semantic"
    model_types = tuple(NETS)

    def __init__(self, net: Any) -> None:
        super().__init__(net)
        config = net.config
        self.model_type = config.model_type
        if self.model_type == "data2vec-vision" or getattr(config, "is_hybrid", False):
            size = config.image_size  # The only size that these accept.
            self.settings = {"input_size": [size, size] if isinstance(size, int) else list(size)}
        self.multiple = _size_multiple(config)
        if self.model_type in EOMT_NETS:  # It uses every parameter, and a trial would run at its full size.
            self.settings = {"window": config.image_size}
        else:
            freeze_unused(self, self.forward)

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        return getattr(transformers, NETS[model_type])

    @staticmethod
    def backbone_of(net: Any) -> nn.Module:
        if net.config.model_type in QUERY_NETS:
            return query_backbone(net)
        return net.backbone if hasattr(net, "backbone") else net.base_model

    @classmethod
    def build_config(cls, config: dict[str, Any]) -> Any:
        # An auxiliary head serves only transformers' own loss.
        return super().build_config({**config, "use_auxiliary_head": False})

    @classmethod
    def prepare_state(cls, state: State) -> State:
        return {key: value for key, value in state.items() if not key.startswith("auxiliary_head.")}

    def resize_head(self, outputs: int) -> None:
        if self.model_type in QUERY_NETS:
            resize_query_head(self.net, outputs)
            return
        backbone_layers = set(self.backbone.modules())
        candidates = {}
        for name, layer in self.net.named_modules():
            in_head = isinstance(layer, nn.Conv2d | nn.Linear) and layer not in backbone_layers
            if in_head and len(layer.weight) == len(self.classes):
                candidates[name] = layer
        # Modules are not always listed in the order in which they run, so prefer one that is named a classifier.
        classifiers = [name for name in candidates if "classifier" in name]
        name = classifiers[-1] if classifiers else list(candidates)[-1]
        self.net.set_submodule(name, resized_layer(candidates[name], outputs))

    def forward(self, images: Tensor) -> Tensor:
        if self.model_type in EOMT_NETS:
            return _as_logits(semantic_scores(self.net, images))
        if "input_size" in self.settings:
            return self._logits(resize(images, self.settings["input_size"]))
        if self.model_type in ANY_SIZE:
            return run_padded(self._logits, images, minimum=32)
        minimum = max(images.shape[-2:]) if self.model_type == "dpt" else MIN_SIDE  # DPT needs a square.
        return run_padded(self._logits, images, self.multiple, minimum)

    def _logits(self, images: Tensor) -> Tensor:
        if self.model_type == "beit":
            # It caches an index for each size, which training cannot reuse if inference mode made it.
            gradients = torch.is_grad_enabled()
            with torch.inference_mode(False), torch.set_grad_enabled(gradients):
                return self.net(images, interpolate_pos_encoding=True).logits
        output = self.net(images)
        if self.model_type not in QUERY_NETS:
            return output.logits
        return _as_logits(class_scores(output.class_queries_logits, output.masks_queries_logits))


def _as_logits(scores: Tensor) -> Tensor:
    return scores.float().clamp_min(1e-12).log()


def _size_multiple(config: Any) -> int:
    """The number that must divide an input's height and width."""
    if config.model_type == "mobilevitv2":
        return 64
    backbone_config = getattr(config, "backbone_config", None) or config
    patch_size = getattr(backbone_config, "patch_size", 1)
    return math.lcm(32, patch_size) if isinstance(patch_size, int) else 32


def load_transformers(
    weights: str | None = None,
    revision: str | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> TransformersSemantic:
    if weights is None:
        raise ValueError(
            "model=transformers needs model.weights: a Hub id such as openmmlab/upernet-convnext-tiny, or a folder."
        )
    return TransformersSemantic.from_weights(read_weights(weights, revision, Selection(weights_key, weights_prefix)))
