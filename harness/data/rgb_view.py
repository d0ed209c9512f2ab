"""Three of an image's bands as a picture."""

import numpy as np
import torch
from torch import Tensor

_PERCENTILES = (2, 98)
_MOST_PIXELS = 2**18
"""Enough to place the percentiles."""


def stretched(bands: Tensor) -> Tensor:
    """Float (3, H, W) to uint8. Each band spans its own percentiles, as in a GIS, and no-data is black."""
    values = bands.cpu().numpy()
    step = max(round((values[0].size / _MOST_PIXELS) ** 0.5), 1)
    picture = np.zeros(values.shape, np.uint8)
    for band, channel in zip(values, picture, strict=True):
        valid = band[::step, ::step][np.isfinite(band[::step, ::step])]
        if not valid.size:
            continue
        low, high = np.percentile(valid, _PERCENTILES)
        if low == high:  # A few small objects on a plain ground.
            low, high = np.nanmin(band), np.nanmax(band)
        if low < high:
            channel[:] = np.rint(np.nan_to_num((band - low) * (255 / (high - low))).clip(0, 255))
    return torch.from_numpy(picture).to(bands.device)
