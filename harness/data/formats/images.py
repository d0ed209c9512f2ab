"""The one reader of image files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import UserError
from ..sample import Size, Source
from .arrays import ARCHIVE_SIGNATURE, ARRAY_SIGNATURE, read_array_size, read_image_array
from .bands import Bands, band_numbers, choose_bands_message
from .grid import Window
from .pictures import Picture, open_picture, read_16_bit_colours
from .png import read_plain_png
from .tiff import content_of, is_tiff, open_tiff
from .tiff_colours import read_tiff_image

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")


@dataclass(frozen=True)
class Raster:
    """Some bands of a file, as they are stored."""

    values: np.ndarray
    """(bands, H, W), in the file's own type."""
    bits: int
    """How many bits of each value the file uses."""
    numbers: Sequence[int]
    names: Sequence[str | None]
    no_data: float | None = None
    hidden: np.ndarray | None = None
    """(H, W): true where the file's internal mask hides a pixel."""

    def as_picture(self) -> Picture:
        return Picture(np.moveaxis(self.values, 0, -1), self.bits, no_data=self.no_data, hidden=self.hidden)


def read_size(source: Source) -> Size:
    """An image's height and width. Of a TIFF, only the header is read."""
    content = content_of(source, in_part=True)
    if isinstance(content, Path) or is_tiff(content):
        with open_tiff(content, source) as tiff:
            return tiff.size
    if content.startswith((ARRAY_SIGNATURE, ARCHIVE_SIGNATURE)):
        return read_array_size(content, source)
    return open_picture(content, source).size[::-1]


def read_bands(source: Source, bands: Bands, window: Window | None = None) -> Raster:
    """Read any number of bands at full depth. Of a TIFF file, only the blocks under the window are read."""
    content = content_of(source, in_part=window is not None)
    if isinstance(content, Path) or is_tiff(content):
        with open_tiff(content, source) as tiff:
            numbers = band_numbers(bands, tiff.band_names, source)
            names = [tiff.band_names[number - 1] for number in numbers]
            values, hidden = tiff.read(numbers, window), tiff.read_hidden(window)
            return Raster(values, tiff.tags.bits, numbers, names, tiff.no_data, hidden)
    is_array = content.startswith(ARRAY_SIGNATURE)
    values = read_image_array(content, source) if is_array else _picture_bands(content, source)
    if window is not None:
        window.require_within((values.shape[1], values.shape[2]))
        values = values[:, *window.slices]
    numbers = band_numbers(bands, [None] * len(values), source)
    return Raster(values[[number - 1 for number in numbers]], 8 * values.itemsize, numbers, [None] * len(numbers))


def _picture_bands(data: bytes, source: Source) -> np.ndarray:
    picture = open_picture(data, source)
    pixels = read_16_bit_colours(picture, data, source)
    if pixels is None:
        picture.info.pop("transparency", None)
        plain_mode = {"1": "L", "P": "RGB", "CMYK": "RGB"}.get(picture.mode)
        pixels = np.asarray(picture.convert(plain_mode) if plain_mode else picture)
    return np.moveaxis(np.atleast_3d(pixels), -1, 0)


def read_image(
    source: Source, white_level: float | None = None, bands: Bands | None = None, window: Window | None = None
) -> np.ndarray:
    """Read uint8 RGB, (H, W, 3): the picture that the file shows, or one or three bands. Transparency is dropped."""
    if bands is None:
        return picture_as_rgb8(read_picture(source, window), white_level, source)
    raster = read_bands(source, bands, window)
    if len(raster.values) not in (1, 3):
        raise UserError(
            f"dataset.bands takes {len(raster.values)} bands of {source}, but FID and KID need three, or one "
            "as grey. Choose them, as in dataset.bands=[1,2,3]."
        )
    return _three_channels(_to_8_bits(np.moveaxis(raster.values, 0, -1), raster.bits, white_level, source))


def picture_as_rgb8(picture: Picture, white_level: float | None, source: Source) -> np.ndarray:
    pixels, bits = (picture.pixels, picture.bits) if picture.palette is None else (picture.palette[picture.pixels], 8)
    # One dataset may mix depths, so the white level is for the deep files alone.
    if bits <= 8 and (pixels.dtype == np.uint8 or pixels.min() >= 0):
        white_level = None
    return _three_channels(_to_8_bits(pixels, bits, white_level, source))


def _three_channels(pixels: np.ndarray) -> np.ndarray:
    pixels = np.atleast_3d(pixels)
    return np.ascontiguousarray(pixels) if pixels.shape[2] == 3 else np.repeat(pixels, 3, axis=2)


def read_picture(source: Source, window: Window | None) -> Picture:
    content = content_of(source, in_part=window is not None)
    if isinstance(content, Path) or is_tiff(content):
        with open_tiff(content, source) as tiff:
            return read_tiff_image(tiff, window)
    pixels = _array_pixels(content, source) if content.startswith(ARRAY_SIGNATURE) else _decode(content, source)
    return Picture(pixels, 8 * pixels.itemsize).cropped(window)


def _array_pixels(data: bytes, source: Source) -> np.ndarray:
    values = read_image_array(data, source)
    if len(values) not in (1, 3):
        raise UserError(choose_bands_message(source, [None] * len(values), is_deep=values.itemsize > 1))
    return values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)


def _decode(data: bytes, source: Source) -> np.ndarray:
    if plain := read_plain_png(data):
        return _three_channels(plain.pixels if plain.palette is None else plain.palette[plain.pixels])
    picture = open_picture(data, source)
    if picture.mode.startswith("I"):
        return np.asarray(picture)
    if (colours := read_16_bit_colours(picture, data, source)) is not None:
        return colours[..., :3]
    picture.info.pop("transparency", None)
    return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def white_level_of(pixels: np.ndarray, bits: int, source: object) -> float:
    """The value of white where `dataset.white_level` is not given, if the file tells it."""
    if pixels.dtype == np.int8 and pixels.min() >= 0:
        return 255
    # 12-bit cameras write 16-bit files, which the full range would turn nearly black.
    if pixels.dtype.kind == "u" and (bits < 16 or (bits == 16 and not 0 < pixels.max() < 4096)):
        return float(2**bits - 1)
    depth = "more than 8 bits per channel" if bits > 8 else "negative values"
    raise UserError(
        f"{source} has {depth}, and its highest value, {np.fmax.reduce(pixels, axis=None):g}, does not "
        "tell which value is white. State it, as in dataset.white_level=4095 or 65535."
    )


def _to_8_bits(pixels: np.ndarray, bits: int, white_level: float | None, source: object) -> np.ndarray:
    if white_level is None:
        white_level = white_level_of(pixels, bits, source)
    if pixels.dtype == np.uint8 and white_level == 255:
        return pixels
    with np.errstate(over="ignore"):  # float64 rasters mark no-data with values past float32's range.
        clipped = np.clip(pixels.astype(np.float32), 0, white_level)
    # Rasters mark no-data with NaN, which becomes black.
    return np.rint(np.nan_to_num(clipped * (255 / white_level), copy=False)).astype(np.uint8)
