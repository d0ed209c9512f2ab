"""What the built-in models share."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .pooling import replace_adaptive_pools

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
QUERY_AND_VALUE_LAYERS = ("q_proj", "v_proj", "query", "value", "qkv", "q", "kv")
PLACEHOLDER_OUTPUTS = 2
"""The size of a random head that waits for `new_head`."""

_WATCHED_VALUES = 16

History = Literal["generic", "unknown"]

logger = logging.getLogger("segharness.models")


class Model(nn.Module):
    """A library's network, `net`, behind the harness's model contract. It starts out as random weights."""

    family: ClassVar[str]
    task: ClassVar[str]
    net: Any

    def __init__(self, net: nn.Module, outputs: int) -> None:
        super().__init__()
        replace_adaptive_pools(net)
        self.net = net
        self.classes: list[str | None] = [None] * outputs
        self.mean: Sequence[float] = IMAGENET_MEAN
        self.std: Sequence[float] = IMAGENET_STD
        self._random_head: dict[str, Tensor] = {}
        self._history: History = "generic"
        self.untrained = True
        self.revision: str | None = None
        self.settings: dict[str, Any] = {}
        self.lora_targets = lora_targets(self.backbone)

    @property
    def backbone(self) -> nn.Module:
        raise NotImplementedError

    @property
    def untrained(self) -> bool:
        """Whether the head still holds its random weights. A user may train it in a loop of their own."""
        return bool(self._random_head) and not self._head_changed()

    @untrained.setter
    def untrained(self, untrained: bool) -> None:
        self._random_head = self._head_samples() if untrained else {}

    @property
    def history(self) -> History:
        return "unknown" if self._head_changed() else self._history

    @history.setter
    def history(self, history: History) -> None:
        self._history = history

    def _head_samples(self) -> dict[str, Tensor]:
        """The first values of each parameter outside the backbone, which any step of training moves."""
        in_backbone = {id(parameter) for parameter in self.backbone.parameters()}
        return {
            name: parameter.detach().flatten()[:_WATCHED_VALUES].to("cpu", copy=True)
            for name, parameter in self.named_parameters()
            if id(parameter) not in in_backbone and not parameter.is_meta
        }

    def _head_changed(self) -> bool:
        if not self._random_head:
            return False
        now = self._head_samples()
        # A cast to another precision is no change.
        return any(
            name not in now or not torch.equal(now[name], before.to(now[name].dtype))
            for name, before in self._random_head.items()
        )

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        """Build the architecture with random weights and no download. The inverse of `arguments`."""
        return cls(**arguments)

    def arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def resize_head(self, outputs: int) -> None:
        raise NotImplementedError

    def new_head(self, classes: Sequence[str]) -> None:
        self._history = self.history
        self.resize_head(len(classes))
        self.classes = list(classes)
        self.untrained = True

    def spec(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "arguments": self.arguments(),
            "mean": [float(value) for value in self.mean],
            "std": [float(value) for value in self.std],
        }

    def mark_loaded(self, revision: str | None) -> None:
        """Note that all weights, the head's too, now come from a file."""
        self.untrained, self.history, self.revision = False, "unknown", revision


def warn_unused(key: str, value: Any, reason: str) -> None:
    text = str(value).lower() if isinstance(value, bool) else value
    logger.warning(f"model.{key}={text} has no effect: {reason}.", extra={"code": "no_effect"})


def resized_layer(layer: Any, outputs: int) -> nn.Module:
    """A random convolution or linear layer like `layer`, with another number of outputs."""
    like = {"device": layer.weight.device, "dtype": layer.weight.dtype}
    new: nn.Linear | nn.Conv2d
    if isinstance(layer, nn.Linear):
        new = nn.Linear(layer.in_features, outputs, bias=layer.bias is not None, **like)
    else:
        geometry = (layer.kernel_size, layer.stride, layer.padding)
        new = nn.Conv2d(layer.in_channels, outputs, *geometry, bias=layer.bias is not None, **like)
    nn.init.normal_(new.weight, std=0.01)
    if new.bias is not None:
        nn.init.zeros_(new.bias)
    return new.train(layer.training)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the device of `like`."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False)


def pad(images: Tensor, multiple: int = 1, minimum: int = 1) -> Tensor:
    """Extend the bottom and right with the mean colour, until each side is an allowed length."""
    below, right = (-(-max(side, minimum) // multiple) * multiple - side for side in images.shape[-2:])
    return F.pad(images, (0, right, 0, below)) if below or right else images


def run_padded(net: Callable[[Tensor], Tensor], images: Tensor, multiple: int = 1, minimum: int = 1) -> Tensor:
    """Logits that span exactly `images`, from a network that accepts only some sizes."""
    padded = pad(images, multiple, minimum)
    if padded is images:
        return net(images)
    return resize(net(padded), padded.shape[-2:])[..., : images.shape[-2], : images.shape[-1]]


def freeze_unused(module: Model, run: Callable[[Tensor], Tensor]) -> None:
    """Freeze the parameters that `run(image)` does not use, since DDP would wait for their gradients."""
    if torch.is_inference_mode_enabled():
        return
    training = module.training
    module.eval()
    with torch.enable_grad():
        pending = [run(next(module.parameters()).new_zeros(1, 3, 32, 32)).grad_fn]
    module.train(training)
    nodes = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    used = {id(node.variable) for node in nodes if hasattr(node, "variable")}
    for parameter in module.parameters():
        if id(parameter) not in used:
            parameter.requires_grad_(False)
    module.lora_targets = lora_targets(module.backbone)


def lora_targets(backbone: nn.Module) -> list[str]:
    """A transformer's query and value projections, or else the ungrouped convolutions. None is frozen."""
    layers = {name: one for name, one in backbone.named_modules() if isinstance(one, nn.Linear | nn.Conv2d)}
    attention = [name for name in layers if name.rpartition(".")[2] in QUERY_AND_VALUE_LAYERS]
    names = attention or [name for name, layer in layers.items() if getattr(layer, "groups", 0) == 1]
    trainable = [name for name in names if layers[name].weight.requires_grad]
    return sorted({name.rpartition(".")[2] for name in attention}) if attention == trainable else trainable
