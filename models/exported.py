"""What a module of torch.export fixed when it was exported: its input's size, and its mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule

from .base import logger


def _nodes(net: nn.Module) -> Iterator[Any]:
    for _, layer in net.named_modules():
        if isinstance(layer, GraphModule):
            yield from layer.graph.nodes


def fixed_sizes(net: nn.Module) -> list[tuple[int, int]]:
    """The only height and width that the module takes. Empty if they are free, or it was not exported."""
    if not isinstance(net, GraphModule):
        return []
    inputs = [node.meta.get("val") for node in net.graph.nodes if node.op == "placeholder"]
    shapes = [value.shape for value in inputs if isinstance(value, Tensor) and value.ndim == 4]
    return [(shape[2], shape[3]) for shape in shapes if all(isinstance(side, int) for side in shape[2:])]


@contextmanager
def explained_guards(images: Tensor) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        if not str(error).startswith("Guard failed"):
            raise
        raise ValueError(
            f"The module was not exported for an input of shape {tuple(images.shape)} ({error}). Give it that size "
            "with inference=tiled or inference=resized, and batch_size=1, or export it with dynamic_shapes."
        ) from error


def warn_of_training_graph(net: nn.Module) -> None:
    """No switch changes the mode that a module was exported in."""
    for node in _nodes(net):
        names = [argument.name for argument in getattr(getattr(node.target, "_schema", None), "arguments", ())]
        arguments = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
        if arguments.get("train") is True or arguments.get("training") is True:
            logger.warning(
                f"The module was exported in training mode, so its {node.name} acts as in training and skews "
                "the scores. Call .eval() on the model before exporting it."
            )
            return
