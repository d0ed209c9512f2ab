"""Comparing a model's outputs on the fast kernels with those on torch's own.

No guard can see an extension that reads a channels-last map's memory as if it were contiguous. Its outputs show it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

# Their modules reach a map's memory through torch's operators alone.
_LIBRARIES = {"torch", "torchvision", "timm", "transformers", "peft", "segmentation_models_pytorch", "segharness"}
# Far above what rounding changes, and far below what misread memory does.
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}


def has_own_code(model: nn.Module) -> bool:
    return any(type(module).__module__.partition(".")[0] not in _LIBRARIES for module in model.modules())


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
