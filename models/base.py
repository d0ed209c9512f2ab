"""What the built-in models share."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, Self, TypedDict, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .pooling import replace_adaptive_pools

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
QUERY_AND_VALUE_LAYERS = ("q_proj", "v_proj", "query", "value", "qkv", "q", "kv")
PLACEHOLDER_OUTPUTS = 2
"""The number of outputs of a random head, until `new_head` gives it a dataset's classes."""

_HEAD_SAMPLE_SIZE = 16

History = Literal["generic", "unknown"]
LoaderT = TypeVar("LoaderT", bound=Callable[..., Any])

logger = logging.getLogger("segharness.models")


class ModelSpec(TypedDict):
    """What a checkpoint stores to rebuild its model."""

    family: str
    arguments: dict[str, Any]
    mean: list[float]
    std: list[float]


class Model(nn.Module):
    """A library's network, `net`, behind the harness's model contract. It starts out as random weights."""

    family: ClassVar[str]
    task: ClassVar[str]
    net: Any
    input_bands = 3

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
        """`generic` if the weights are known to have seen no segmentation dataset, else `unknown`."""
        return "unknown" if self._head_changed() else self._history

    @history.setter
    def history(self, history: History) -> None:
        self._history = history

    def _head_samples(self) -> dict[str, Tensor]:
        """The first values of each parameter outside the backbone, which any step of training moves."""
        in_backbone = {id(parameter) for parameter in self.backbone.parameters()}
        return {
            name: parameter.detach().flatten()[:_HEAD_SAMPLE_SIZE].to("cpu", copy=True)
            for name, parameter in self.named_parameters()
            if id(parameter) not in in_backbone and not parameter.is_meta
        }

    def _head_changed(self) -> bool:
        if not self._random_head:
            return False
        current = self._head_samples()
        # A cast to another precision is no change.
        return any(
            name not in current or not torch.equal(current[name], initial.to(current[name].dtype))
            for name, initial in self._random_head.items()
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
        """Replace the output layer with a random one for these classes."""
        # Training is detected from the old head, so record it before that head is gone.
        self._history = self.history
        self.resize_head(len(classes))
        self.classes = list(classes)
        self.untrained = True

    def spec(self) -> ModelSpec:
        return {
            "family": self.family,
            "arguments": self.arguments(),
            "mean": [float(value) for value in self.mean],
            "std": [float(value) for value in self.std],
        }

    def mark_loaded(self, revision: str | None) -> None:
        """Note that all weights, the head's too, now come from a file."""
        self.untrained = False
        self.history = "unknown"
        self.revision = revision


def with_training_facts(
    starting_weights: str | None = None, training_advice: str | None = None
) -> Callable[[LoaderT], LoaderT]:
    """State on a config's `_target_` what the harness asks before it has a model.

    Training starts from the Hub id `starting_weights`, in which `{size}` is `model.size`. `training_advice` is
    a sentence for a user who has no weights.
    """

    def state(loader: LoaderT) -> LoaderT:
        vars(loader).update(starting_weights=starting_weights, training_advice=training_advice)
        return loader

    return state


def warn_unused(key: str, value: Any, reason: str) -> None:
    text = str(value).lower() if isinstance(value, bool) else value
    logger.warning(f"model.{key}={text} has no effect: {reason}.", extra={"code": "no_effect"})


def resized_layer(layer: Any, outputs: int) -> nn.Module:
    """A random convolution or linear layer like `layer`, with another number of outputs."""
    options = {"bias": layer.bias is not None, "device": layer.weight.device, "dtype": layer.weight.dtype}
    resized: nn.Linear | nn.Conv2d
    if isinstance(layer, nn.Linear):
        resized = nn.Linear(layer.in_features, outputs, **options)
    else:
        resized = nn.Conv2d(layer.in_channels, outputs, layer.kernel_size, layer.stride, layer.padding, **options)
    nn.init.normal_(resized.weight, std=0.01)
    if resized.bias is not None:
        nn.init.zeros_(resized.bias)
    return resized.train(layer.training)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the device of `like`."""
    device_type = like.device.type
    if not torch.amp.is_autocast_available(device_type):
        return nullcontext()
    return torch.autocast(device_type, enabled=False)


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False)


def pad(images: Tensor, multiple: int = 1, minimum: int = 1) -> Tensor:
    """Pad the bottom and right with zeros (the mean colour) to at least `minimum` and a multiple of `multiple`."""

    def padding(side: int) -> int:
        length = max(side, minimum)
        return (length + multiple - 1) // multiple * multiple - side

    below, right = padding(images.shape[-2]), padding(images.shape[-1])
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
    was_training = module.training
    module.eval()
    with torch.enable_grad():
        output = run(next(module.parameters()).new_zeros(1, module.input_bands, 32, 32))
    module.train(was_training)
    used = _leaf_ids(output)
    for parameter in module.parameters():
        if id(parameter) not in used:
            parameter.requires_grad_(False)
    module.lora_targets = lora_targets(module.backbone)


def _leaf_ids(output: Tensor) -> set[int]:
    """The `id` of each leaf tensor in the autograd graph of `output`."""
    visited = set()
    pending = [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return {id(node.variable) for node in visited if hasattr(node, "variable")}


def lora_targets(backbone: nn.Module) -> list[str]:
    """A transformer's query and value projections, or else the ungrouped convolutions. Frozen layers are left out."""
    layers = {name: layer for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    attention = [name for name in layers if name.rpartition(".")[2] in QUERY_AND_VALUE_LAYERS]
    candidates = attention or [name for name, layer in layers.items() if getattr(layer, "groups", 0) == 1]
    trainable = [name for name in candidates if layers[name].weight.requires_grad]
    if trainable == attention:  # No projection is frozen, so the ends of the names select them all.
        return sorted({name.rpartition(".")[2] for name in attention})
    return trainable
