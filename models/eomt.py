"""EoMT (Kerssies et al. 2025) takes squares of one size. These fit images to it as its image processor does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import resize
from .queries import class_scores


def _resize_smoothly(images: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    return F.interpolate(images.float(), tuple(size), mode="bilinear", antialias=True).to(images.dtype)


def _scaled_size(images: Tensor, short_side: int, long_side: int | None = None) -> tuple[int, int]:
    from transformers.image_transforms import get_size_with_aspect_ratio

    height, width = get_size_with_aspect_ratio(tuple(images.shape[-2:]), short_side, long_side)
    # Its rounding can make a side 0, or leave it a pixel beyond either limit.
    low, high = (1, long_side) if long_side else (short_side, max(height, width, short_side))
    return min(max(height, low), high), min(max(width, low), high)


def _window_starts(length: int, side: int) -> list[int]:
    """The fewest windows that cover `length`, evenly spaced."""
    count = math.ceil(length / side)
    overlap = (count * side - length) / max(count - 1, 1)
    return [*(int(index * (side - overlap)) for index in range(count - 1)), length - side]


def semantic_scores(net: Any, images: Tensor) -> Tensor:
    """Scale the short side to the network's, and average the class scores of windows along the long side.

    The result has the size of `images`, since its logarithm would be interpolated to other classes.
    """
    side = net.config.image_size
    scaled = _resize_smoothly(images, _scaled_size(images, side))
    axis = -2 if scaled.shape[-2] > scaled.shape[-1] else -1
    sums = scaled.new_zeros(len(scaled), net.class_predictor.out_features - 1, *scaled.shape[-2:], dtype=torch.float32)
    counts = torch.zeros_like(sums[:1, :1])
    for start in _window_starts(scaled.shape[axis], side):
        output = net(scaled.narrow(axis, start, side))
        masks = resize(output.masks_queries_logits, (side, side))
        sums.narrow(axis, start, side).add_(class_scores(output.class_queries_logits, masks))
        counts.narrow(axis, start, side).add_(1)
    return resize(sums / counts, images.shape[-2:])


def fitted_size(maps: Tensor, side: int) -> tuple[int, int]:
    """The size of `maps` once their long side is scaled to `side`."""
    return _scaled_size(maps, side, side)


def fit_into_square(maps: Tensor, side: int, fill: Tensor | float = 0.0) -> Tensor:
    """Scale the long side of (B, C, H, W) maps to `side`, and pad below or to the right with `fill`."""
    height, width = fitted_size(maps, side)
    square = maps.new_zeros(*maps.shape[:2], side, side) + fill
    square[..., :height, :width] = _resize_smoothly(maps, (height, width))
    return square
