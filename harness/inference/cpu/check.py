"""Comparing a model's outputs on the fast kernels with those on torch's own, if it can be called twice.

No guard can see an extension that reads a channels-last map's memory as if it were contiguous. Its outputs show it.
"""

import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

# Their modules reach a map's memory through torch's operators alone.
_LIBRARIES = {"torch", "torchvision", "timm", "transformers", "peft", "segmentation_models_pytorch", "segharness"}
# Far above what rounding changes, and far below what misread memory does.
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def has_own_code(model: nn.Module) -> bool:
    return any(_package(module) not in _LIBRARIES for module in model.modules())


class Snapshot:
    """What a model holds, to tell whether a call changed it: a frame counter, a hidden state, adapted weights."""

    def __init__(self, model: nn.Module) -> None:
        self._values: list[Any] = []  # Kept, so that no new value takes the id of an old one.
        self._marks: list[Any] = []
        waiting, seen = [model], set()
        while waiting:
            value = waiting.pop()
            self._values.append(value)
            self._marks.append(_mark(value))
            if id(value) not in seen:
                seen.add(id(value))
                waiting += _held_by(value)

    def equals(self, other: "Snapshot") -> bool:
        return self._marks == other._marks


def _mark(value: Any) -> Any:
    if isinstance(value, Tensor):
        # torch counts a tensor's changes in place, unless it was made in inference mode.
        return id(value), value.is_inference() or value._version
    return repr(value) if isinstance(value, int | float | str) else id(value)


def _held_by(value: Any) -> list[Any]:
    """The libraries' other attributes are settings and caches."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | set | deque):
        return list(value)
    if _package(value) not in _LIBRARIES and _package(value) not in sys.stdlib_module_names:
        return list(getattr(value, "__dict__", {}).values())
    return [value._parameters, value._buffers, value._modules] if isinstance(value, nn.Module) else []


def outputs_agree(fast: Any, stock: Any, number_format: torch.dtype) -> bool:
    """Of tensors, and lists and dicts of them, as the contract has them."""
    if type(fast) is not type(stock):
        return False
    if isinstance(stock, Mapping):
        return fast.keys() == stock.keys() and all(outputs_agree(fast[key], stock[key], number_format) for key in stock)
    if isinstance(stock, list | tuple):
        pairs = zip(fast, stock, strict=False)
        return len(fast) == len(stock) and all(outputs_agree(*pair, number_format) for pair in pairs)
    if isinstance(stock, Tensor):
        return fast.shape == stock.shape and _are_near(fast, stock, _TOLERANCES[number_format])
    return True


def _are_near(fast: Tensor, stock: Tensor, tolerance: float) -> bool:
    """On average, so that a mask's edge may move. A channel or a mask at a time, which takes little memory."""
    if stock.ndim > 2:
        return all(_are_near(*pair, tolerance) for pair in zip(fast, stock, strict=True))
    # A model may rule a class out with -inf.
    fast, stock = (part.double().nan_to_num(0, 0, 0) for part in (fast, stock))
    return bool((fast - stock).abs().sum() <= tolerance * stock.abs().sum())
