"""The images of `dataset.bands`: any number of bands, at full depth.

They keep the scale of 8-bit images, on which 255 is white, so that one normalisation and one metric serve both.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError, count, format_list
from .formats.bands import BandLayout, plain_name
from .formats.images import Raster, picture_as_rgb8, read_bands, read_picture
from .options import DataOptions
from .remarks import remark
from .sample import Source
from .windows import SceneWindow, relative_to

_WHITE = 255
_LARGEST_VALUE = 1e30
"""Rasters mark no-data with the ends of the float range, often without saying so."""
_COLOUR_NAMES = [("red", "green", "blue"), ("b4", "b3", "b2")]
"""The second are those of Sentinel-2 and Landsat 8."""


def read_sample_image(
    source: Source, options: DataOptions, window: SceneWindow | None = None
) -> tuple[Tensor, BandLayout | None]:
    """A sample's `image` and `bands`."""
    with_margins = window.with_margins if window else None
    if options.bands is None:
        picture = read_picture(source, with_margins)
        _remark_on_no_data(picture.without_data(), "what the file stores", source, window)
        return torch.from_numpy(picture_as_rgb8(picture, options.white_level, source)).permute(2, 0, 1), None
    raster = read_bands(source, options.bands, with_margins)
    is_8_bit = raster.values.dtype == np.uint8
    white_level = float(options.white_level or (2**raster.bits - 1 if is_8_bit else 1))
    view = _rgb_view(raster, options.rgb_bands, source)
    layout = BandLayout(tuple(raster.numbers), tuple(raster.names), white_level, view)
    if is_8_bit and white_level == _WHITE and len(raster.values) == 3:
        _remark_on_no_data(raster.as_picture().without_data(), "what the file stores", source, window)
        return torch.from_numpy(np.ascontiguousarray(raster.values)), layout
    with np.errstate(over="ignore", invalid="ignore"):
        values = raster.values.astype(np.float32, order="C")
        missing = _missing(raster, values)
        values *= _WHITE / white_level
    if missing.any():
        values[missing] = np.nan
        _remark_on_no_data(np.logical_or.reduce(missing), "the band's mean", source, window)
    return torch.from_numpy(values), layout


def _remark_on_no_data(missing: np.ndarray | None, stand_in: str, source: Source, window: SceneWindow | None) -> None:
    if missing is None:
        return
    if window is not None:  # The margins are other windows' to count.
        missing = missing[relative_to(window.area, window.with_margins).slices]
    if missing.any():
        text = (
            f"the image has no data in {{pixels}}, where the model is given {stand_in}. Those that have a label are "
            "scored."
        )
        remark("no_data", source, text, int(missing.sum()))


def _missing(raster: Raster, as_float: np.ndarray) -> np.ndarray:
    """Where each band has no data, (bands, H, W)."""
    missing: np.ndarray = ~(np.abs(as_float) < _LARGEST_VALUE)
    if raster.no_data is not None:
        tagged = raster.values == raster.no_data
        # In some bands alone, these are a dark or a saturated pixel.
        is_also_measured = raster.no_data == 0 or (raster.no_data == _WHITE and raster.bits == 8)
        missing |= tagged.all(axis=0) if is_also_measured else tagged
    if raster.hidden is not None:
        missing |= raster.hidden
    return missing


def _rgb_view(raster: Raster, rgb_bands: Sequence[int] | None, source: Source) -> tuple[int, ...]:
    """The positions of red, green and blue among the bands that were read."""
    numbers = list(raster.numbers)
    if rgb_bands is not None:
        if absent := [band for band in rgb_bands if band not in numbers]:
            raise UserError(
                f"dataset.rgb_bands has band {absent[0]}, but dataset.bands takes only {format_list(numbers, 24)} of "
                f"{source}. Choose among those."
            )
        return tuple(numbers.index(band) for band in rgb_bands) * (3 // len(rgb_bands))
    if len(numbers) > 3:
        names = list(map(plain_name, raster.names))
        for colours in _COLOUR_NAMES:
            if set(colours) <= set(names):
                return tuple(map(names.index, colours))
    return (0, 1, 2) if len(numbers) >= 3 else (0, 0, 0)


def require_same_bands(layout: BandLayout, source: object, first: BandLayout, first_source: object) -> None:
    """One model and one normalisation serve all of a dataset's images."""
    if len(layout.numbers) != len(first.numbers):
        raise UserError(
            f"{source} has {count(len(layout.numbers), 'band')}, but {first_source} has {len(first.numbers)}. "
            "In place of dataset.bands=all, list bands that every image has."
        )
    if layout.reorders(first):
        raise UserError(f"{source} has the bands {layout}, but {first_source} has {first}. Save both in one order.")
    if layout.white_level != first.white_level:
        raise UserError(
            f"{source} and {first_source} differ in bit depth, so their values are on different scales. Save both "
            "alike, or if the scale is the same, state it with dataset.white_level."
        )
