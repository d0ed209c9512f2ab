"""The mean and the standard deviation of each band of a dataset's images."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch import Tensor

from ..errors import UserError, count, format_list
from .sample import Item

Statistics = tuple[list[float], list[float]]
"""The mean and the standard deviation of each band."""

_MOST_IMAGES = 1000
_DIGITS = 6


def band_moments(image: Tensor) -> np.ndarray:
    """(3, bands): each band's number of valid pixels, their mean, and their variance. White is 1."""
    moments = np.zeros((3, len(image)))
    for index, band in enumerate(image.numpy()):
        values = band[np.isfinite(band)].astype(np.float64) / 255
        if values.size:
            moments[:, index] = values.size, values.mean(), values.var()
    return moments


def measure_bands(items: Sequence[Item], read: Callable[[Item], Tensor]) -> Statistics:
    """Pooled over the pixels of all items, or of `_MOST_IMAGES` that are drawn from them."""
    drawn = np.sort(np.random.default_rng(0).permutation(len(items))[:_MOST_IMAGES])
    with ThreadPoolExecutor(4) as threads:
        moments = list(threads.map(lambda index: band_moments(read(items[index])), drawn))
    pixels, means, variances = np.stack(moments, axis=1)
    if empty := (np.flatnonzero(pixels.sum(axis=0) == 0) + 1).tolist():
        raise UserError(
            f"In {count(len(drawn), 'image')}, such as {items[0].image}, the chosen bands at the positions "
            f"{format_list(empty)} hold only no-data. Leave them out of dataset.bands."
        )
    mean = np.average(means, axis=0, weights=pixels)
    std = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=pixels))
    # A constant band, such as an opaque alpha, would be divided by rounding errors.
    std[std <= 1e-7 * np.abs(mean)] = 1
    return _rounded(mean), _rounded(std)


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.{_DIGITS}g}") for value in values]
