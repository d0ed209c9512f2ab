"""A decoded picture, and the formats that Pillow reads: PNG, JPEG, WebP and BMP."""

import io
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...errors import UserError
from ...limits import WINDOW_ADVICE, check_limit, limit
from .grid import Window

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP")
_DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, struct.error, zlib.error)
# Byte offsets in a PNG file
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE = 24, 25
# For each of Pillow's 16-bit raw modes, the one that keeps the low byte of each value in place of the high one.
_LOW_BYTE_MODES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "ARGB"}


class Picture(NamedTuple):
    """What a file of any format shows, at the depth at which it is stored."""

    pixels: np.ndarray
    """Grey or palette indices, (H, W), or RGB, (H, W, 3)."""
    bits: int = 8
    """How many bits of each value the file uses."""
    palette: np.ndarray | None = None
    """uint8 (colours, 3)."""
    alpha: np.ndarray | None = None
    no_data: float | None = None
    hidden: np.ndarray | None = None
    """True where a mask is wholly transparent, or where a TIFF's internal mask hides a pixel."""

    def without_data(self) -> np.ndarray | None:
        """True where an image has no data, as around an orthomosaic, (H, W). None if nothing marks any pixel."""
        marks: list[Any] = [] if self.hidden is None else [self.hidden]
        if self.pixels.dtype.kind == "f":
            marks.append(np.isnan(np.atleast_3d(self.pixels)).all(axis=2))
        if self.no_data is not None:
            with np.errstate(over="ignore"):
                marks.append(np.atleast_3d(self.pixels == self.no_data).all(axis=2))
        # Near infrared is often marked as alpha, and is then neither empty nor full in most pixels.
        if self.alpha is not None and np.isin(self.alpha, [0, 2**self.bits - 1]).mean() > 0.5:
            marks.append(self.alpha == 0)
        return np.logical_or.reduce(marks) if marks else None

    def cropped(self, window: Window | None) -> "Picture":
        if window is None:
            return self
        window.require_within((self.pixels.shape[0], self.pixels.shape[1]))
        alpha, hidden = (None if layer is None else layer[window.slices] for layer in (self.alpha, self.hidden))
        return self._replace(pixels=self.pixels[window.slices], alpha=alpha, hidden=hidden)


def open_picture(data: bytes, source: object, low_bytes: bool = False) -> Image.Image:
    """Decode an image or a mask, rotated as its EXIF tag says.

    Of a PNG's 16-bit colour, Pillow keeps only the high bytes. `low_bytes` gives the low ones instead.
    """
    if Image.MAX_IMAGE_PIXELS is not None:
        # Pillow's own limit is below ordinary aerial images. It warns past this, and refuses past twice this.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limit("pixels"))
    try:
        picture = Image.open(io.BytesIO(data), formats=_FORMATS)
        check_limit("pixels", picture.width * picture.height, source, WINDOW_ADVICE)
        if picture.format == "PNG":
            # Decoding skips the checksums, and can return wrong pixels from a damaged file.
            picture.verify()
            picture = Image.open(io.BytesIO(data), formats=["PNG"])
        # The previews in a phone's JPEG do not count.
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            raise UserError(f"{source} holds several pages or frames. Save each as a file of its own.")
        if low_bytes:
            picture.tile = [tile._replace(args=_LOW_BYTE_MODES[str(tile.args)]) for tile in picture.tile]
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{source} far exceeds the limit on pixels, {limit('pixels'):,}. If that is intended, raise "
            f"limits.pixels. {WINDOW_ADVICE}"
        ) from error
    except _DECODE_ERRORS as error:
        if data.startswith(b"version https://git-lfs"):
            raise UserError(f"{source} is a Git LFS pointer, not an image. Run `git lfs pull`.") from error
        if b"<VRTDataset" in data[:1024]:
            raise UserError(
                f"{source} is a GDAL virtual raster (VRT), which refers to other files or addresses, and those are "
                "never followed. Write its pixels into a GeoTIFF with `gdal_translate`."
            ) from error
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"{source} is corrupt or not an image ({cause}). Replace it with a good copy.") from error
    return picture


def png_bits(picture: Image.Image, data: bytes) -> int | None:
    """How many bits a PNG stores of each value. None for other formats."""
    return data[_PNG_BIT_DEPTH] if picture.format == "PNG" else None


def read_16_bit_colours(picture: Image.Image, data: bytes, source: object) -> np.ndarray | None:
    """uint16 (H, W, 3) from a PNG with 16 bits in each of several channels, or (H, W, 4) from RGBA. Else None."""
    if png_bits(picture, data) != 16 or picture.mode not in ("RGB", "RGBA"):
        return None
    low, high = np.asarray(open_picture(data, source, low_bytes=True)), np.asarray(picture)
    if data[_PNG_COLOUR_TYPE] == 4:  # grey and alpha
        low, high = low[..., :1], high[..., :3]
    return high.astype(np.uint16) << 8 | low
