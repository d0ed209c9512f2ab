"""A TIFF as the picture that it shows: which bands are its colours, and what their values mean."""

import numpy as np
from PIL import Image

from ...errors import UserError
from ..remarks import remark
from .bands import choose_bands_message, describe_bands
from .grid import Window
from .pictures import Picture
from .tiff import Tiff
from .tiff_tags import ALPHA, CMYK, LAB, MIN_IS_WHITE, PALETTE, PREMULTIPLIED_ALPHA, RGB, YCBCR

_PRIMARIES = ("red", "green", "blue")


def _alpha_band(tiff: Tiff) -> int | None:
    count, extra = len(tiff.band_names), tiff.tags.extra_samples
    for band, kind in enumerate(extra, count - len(extra) + 1):
        if band > 1 and kind in (ALPHA, PREMULTIPLIED_ALPHA):
            return band
    return count if count > 1 and tiff.band_colours[-1] == "alpha" else None


def _colour_bands(tiff: Tiff) -> list[int] | None:
    """The bands that make the picture. None if the file does not say, and has neither one nor three."""
    count, photometric = len(tiff.band_names), tiff.tags.photometric
    if photometric == CMYK and count >= 4:
        return [1, 2, 3, 4]
    if photometric in (RGB, YCBCR, LAB) and count >= 3:
        return [1, 2, 3]
    if photometric == PALETTE:
        return [1]
    if all(colour in tiff.band_colours for colour in _PRIMARIES):
        return [tiff.band_colours.index(colour) + 1 for colour in _PRIMARIES]
    bands = [band for band in range(1, count + 1) if band != _alpha_band(tiff)]
    return bands if len(bands) in (1, 3) else None


def _grey_with_a_further_band(tiff: Tiff) -> list[int] | None:
    """Editors save grey with an extra channel. Two deep bands are measurements, such as a radar's."""
    return [1] if len(tiff.band_names) == 2 and tiff.tags.bits == 8 else None


def _read_picture(tiff: Tiff, bands: list[int], window: Window | None) -> Picture:
    tags, alpha_band = tiff.tags, _alpha_band(tiff)
    stored = tiff.read([*bands, alpha_band] if alpha_band else bands, window)
    pixels, alpha = np.moveaxis(stored[: len(bands)], 0, -1), stored[-1] if alpha_band else None
    top, no_data = 2**tags.bits - 1, tiff.no_data
    if alpha is not None and PREMULTIPLIED_ALPHA in tags.extra_samples and pixels.dtype.kind == "u":
        opacity = alpha[..., None].astype(np.uint64)
        straight = pixels.astype(np.uint64) * top // np.maximum(opacity, 1)
        pixels = np.where(opacity > 0, np.minimum(straight, top), 0).astype(pixels.dtype)
    if tags.photometric in (CMYK, LAB) and len(bands) > 1:
        pixels = _to_rgb(pixels, "CMYK" if tags.photometric == CMYK else "LAB", tiff.source)
    elif tags.photometric == MIN_IS_WHITE and pixels.dtype == np.uint8:
        pixels, no_data = top - pixels, None if no_data is None else top - no_data
    bits = min(tags.bits, 8 * pixels.itemsize)
    pixels = pixels[..., 0] if len(bands) == 1 else pixels
    return Picture(pixels, bits, tags.palette, alpha, no_data, tiff.read_hidden(window))


def _to_rgb(pixels: np.ndarray, mode: str, source: object) -> np.ndarray:
    if mode == "CMYK" and pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise UserError(f"{source} holds {mode} colours as {pixels.dtype}. Save it as RGB.")
    return np.array(Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))


def read_tiff_image(tiff: Tiff, window: Window | None) -> Picture:
    """The picture in an image file, with a remark on any band that is left out."""
    bands = _colour_bands(tiff) or _grey_with_a_further_band(tiff)
    if bands is None:
        raise UserError(choose_bands_message(tiff.source, tiff.band_names, is_deep=tiff.tags.bits > 8))
    picture = _read_picture(tiff, bands, window)
    if tiff.tags.photometric == MIN_IS_WHITE and picture.pixels.dtype != np.uint8:
        text = "the min-is-white tag is not applied past 8 bits, so the model sees the lowest value as black."
        remark("raster_metadata", tiff.source, text)
    left_out = [band for band in range(1, len(tiff.band_names) + 1) if band not in bands]
    # GDAL marks the fourth of four 8-bit bands as alpha unless told otherwise, so near infrared often is.
    if picture.alpha is not None and np.isin(picture.alpha, [0, 2**tiff.tags.bits - 1]).all():
        left_out = [band for band in left_out if band != _alpha_band(tiff)]
    if left_out:
        remark(
            "bands_left_out",
            tiff.source,
            f"the model does not see {'band' if len(left_out) == 1 else 'bands'} "
            f"{describe_bands(tiff.band_names, left_out)}. Choose the bands with dataset.bands, as in "
            f"dataset.bands=[{left_out[0]},{bands[0]},{bands[min(1, len(bands) - 1)]}].",
        )
    return picture


def read_tiff_mask(tiff: Tiff, window: Window | None) -> Picture:
    if compression := tiff.lossy_compression:
        raise UserError(
            f"{tiff.source} is a lossy mask (TIFF with {compression}): compression has changed its values along "
            "every edge. Export the masks again from their source, with DEFLATE or LZW."
        )
    if tiff.tags.photometric in (CMYK, LAB):
        mode = "CMYK" if tiff.tags.photometric == CMYK else "LAB"
        raise UserError(f"{tiff.source} is a {mode} image, which cannot hold classes. Save it as grey.")
    bands = _colour_bands(tiff)
    if bands is None:
        stored = tiff.read(range(1, len(tiff.band_names) + 1), window)
        if (stored != stored[0]).any():
            raise UserError(
                f"{tiff.source} has {len(stored)} bands that differ, but a mask has one band of classes, or three of "
                "colours. Save the band with the classes alone, as `gdal_translate -b 1` does."
            )
    picture = _read_picture(tiff, bands or [1], window)
    if picture.bits == 1 and picture.palette is None and picture.pixels.ndim == 2:
        return picture._replace(pixels=picture.pixels.astype(bool))
    return picture
