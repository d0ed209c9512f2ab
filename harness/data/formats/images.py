"""The one reader of image files."""

import io
import struct
import sys
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...errors import UserError
from ...limits import check_limit, limit
from ..sample import Source

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
_DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, struct.error, zlib.error)
# TIFF tags
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PLANAR_CONFIGURATION = 254, 258, 284
# Byte offsets in a PNG file
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE = 24, 25


def open_picture(data: bytes, source: object, low_bytes: bool = False) -> Image.Image:
    """Decode an image or a mask, rotated as its EXIF tag says.

    Of 16-bit colour, Pillow keeps only the high bytes. `low_bytes` gives the low ones instead.
    """
    if Image.MAX_IMAGE_PIXELS is not None:
        # Pillow's own limit is below ordinary aerial images. It warns past this, and refuses past twice this.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limit("pixels"))
    try:
        picture = Image.open(io.BytesIO(data), formats=_FORMATS)
        check_limit("pixels", picture.width * picture.height, source)
        if picture.format == "PNG":
            # Decoding skips the checksums, and can return wrong pixels from a damaged file.
            picture.verify()
            picture = Image.open(io.BytesIO(data), formats=["PNG"])
        if _has_several_frames(picture, data):
            raise UserError(f"{source} holds several pages or frames. Save each as a file of its own.")
        if low_bytes:
            picture.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in picture.tile]
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{source} is far past the limit on pixels, {limit('pixels'):,}. If that is intended, raise limits.pixels."
        ) from error
    except _DECODE_ERRORS as error:
        if data.startswith(b"version https://git-lfs"):
            raise UserError(f"{source} is a Git LFS pointer, not an image. Run `git lfs pull`.") from error
        if isinstance(error, Image.UnidentifiedImageError) and data.startswith((b"II*\0", b"MM\0*")):
            raise UserError(
                f"{source} is corrupt, or a TIFF with bands that cannot be read. Save it as 8- or 16-bit grey or RGB."
            ) from error
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"{source} is corrupt or not an image ({cause}). Replace it with a good copy.") from error
    return picture


def _has_several_frames(picture: Any, data: bytes) -> bool:
    """Whether the file is a stack. The previews in a phone's JPEG and the overviews in a GeoTIFF do not count."""
    if picture.format == "MPO" or not getattr(picture, "is_animated", False):
        return False
    if picture.format != "TIFF":
        return True
    with suppress(*_DECODE_ERRORS):
        second: Any = Image.open(io.BytesIO(data), formats=["TIFF"])
        second.seek(1)
        is_overview_or_mask = second.tag_v2.get(_SUBFILE_TYPE, 0) & 0b101
        return second.size == picture.size and not is_overview_or_mask
    return False


def _swap_byte_order(arguments: Any) -> Any:
    """A Pillow decoder's arguments with the wrong byte order, which makes it keep the low byte of each value."""
    if not isinstance(arguments, str):
        return (_swap_byte_order(arguments[0]), *arguments[1:])
    if arguments == "LA;16B":
        return "ARGB"
    big_endian = arguments.endswith("B") or (arguments.endswith("N") and sys.byteorder == "big")
    return arguments[:-1] + ("L" if big_endian else "B")


def read_16_bit_colours(picture: Image.Image, data: bytes, source: object) -> np.ndarray | None:
    """uint16 (H, W, 3) from a file with 16 bits in each of several channels. None from any other."""
    tags = getattr(picture, "tag_v2", {})
    bits = data[_PNG_BIT_DEPTH] if picture.format == "PNG" else max(tags.get(_BITS_PER_SAMPLE, [8]))
    if bits != 16 or picture.mode not in ("RGB", "RGBA"):
        return None
    if tags.get(_PLANAR_CONFIGURATION) == 2:
        raise UserError(
            f"{source} stores 16-bit colour band after band, which cannot be read. "
            "Save it pixel by pixel, as `gdal_translate -co INTERLEAVE=PIXEL` does."
        )
    grey_and_alpha = picture.format == "PNG" and data[_PNG_COLOUR_TYPE] == 4
    channels = 1 if grey_and_alpha else 3
    low = np.asarray(open_picture(data, source, low_bytes=True))[..., :channels]
    high = np.asarray(picture)[..., :3].astype(np.uint16)
    return high << 8 | low


def read_image(source: Source, white_level: float | None = None) -> np.ndarray:
    """Read uint8 RGB, (H, W, 3). Transparency is dropped."""
    data = source.read()
    picture = open_picture(data, source)
    if picture.mode.startswith(("I", "F")):
        return np.repeat(_to_8_bits(np.asarray(picture), white_level, source)[..., None], 3, axis=2)
    if (colours := read_16_bit_colours(picture, data, source)) is not None:
        return _to_8_bits(colours, white_level, source)
    picture.info.pop("transparency", None)
    return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _to_8_bits(pixels: np.ndarray, white_level: float | None, source: object) -> np.ndarray:
    if white_level is None:
        # 12-bit cameras write 16-bit files, which the full range would turn nearly black.
        if pixels.dtype.kind != "u" or 0 < pixels.max() < 4096:
            raise UserError(
                f"{source} has more than 8 bits a channel, and its highest value, {pixels.max():g}, does not "
                "tell which value is white. State it, as in dataset.white_level=4095 or 65535."
            )
        white_level = 65535
    # Rasters mark no-data with NaN, which becomes black.
    scaled = np.nan_to_num(np.clip(pixels.astype(np.float32), 0, white_level) * (255 / white_level), copy=False)
    return np.rint(scaled).astype(np.uint8)
