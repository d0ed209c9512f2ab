"""Carry a first layer's filters over to another number of input bands."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor


def adapt_filters(weight: Tensor, bands: int, rgb_positions: Sequence[int]) -> Tensor:
    """(filters, old bands, h, w) to (filters, bands, h, w), with the same response to an image whose bands are equal.

    Filters for RGB go to the bands at `rgb_positions`. Every other band starts with the mean of the old filters.
    """
    old_bands = weight.shape[1]
    adapted = weight.mean(dim=1, keepdim=True).repeat_interleave(bands, dim=1)
    if old_bands == len(set(rgb_positions)) == 3:
        adapted[:, list(rgb_positions)] = weight
    return adapted * (old_bands / bands)
