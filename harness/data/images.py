"""The one reader of image files."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps

from ..errors import UserError
from ..limits import check_limit, limit
from .sample import Source

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, struct.error, zlib.error)


def open_picture(data: bytes, source: object) -> Image.Image:
    """Decode an image or a mask, turned as its EXIF tag says."""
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
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{source} is far past the limit on pixels, {limit('pixels'):,}. If that is intended, raise limits.pixels."
        ) from error
    except _DAMAGE as error:
        if data.startswith(b"version https://git-lfs"):
            raise UserError(f"{source} is a Git LFS pointer, not an image. Run `git lfs pull`.") from error
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"{source} is corrupt or not an image ({cause}). Replace it with a good copy.") from error
    return picture


def read_image(source: Source, white_level: float | None = None) -> np.ndarray:
    """Read uint8 RGB, (H, W, 3). Transparency is dropped."""
    picture = open_picture(source.read(), source)
    if picture.mode.startswith(("I", "F")):
        return np.repeat(_to_8_bits(np.asarray(picture), white_level, source)[..., None], 3, axis=2)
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
    return np.rint(np.clip(pixels.astype(np.float32) * (255 / white_level), 0, 255)).astype(np.uint8)
