"""What a mask file of any format stores, before its values are taken as classes or objects."""

from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import UserError
from ..sample import Source
from .arrays import ARCHIVE_EXTENSION, ARRAY_SIGNATURE, read_mask_array
from .grid import Window
from .pictures import Picture, open_picture, png_bits, read_16_bit_colours
from .png import read_plain_png
from .tiff import content_of, is_tiff, open_tiff
from .tiff_colours import read_tiff_mask


def read_mask(source: Source, window: Window | None = None) -> Picture:
    """One value a pixel, or 8-bit RGB. A 1-bit file gives booleans."""
    content = content_of(source, in_part=window is not None)
    if isinstance(content, Path) or is_tiff(content):
        with open_tiff(content, source) as tiff:
            mask = read_tiff_mask(tiff, window)
    elif content.startswith(ARRAY_SIGNATURE) or source.name.lower().endswith(ARCHIVE_EXTENSION):
        mask = Picture(read_mask_array(content, source)).cropped(window)
    else:
        mask = (read_plain_png(content) or _decode(content, source)).cropped(window)
    pixels, alpha = mask.pixels, mask.alpha
    if alpha is not None and alpha.min() == 0:
        mask = mask._replace(hidden=alpha == 0)
    # A window may well hold one class and the edge of the scene.
    has_shapes_in_alpha = alpha is not None and window is None and alpha.min() != alpha.max()
    if has_shapes_in_alpha and mask.palette is None and (pixels == pixels[0, 0]).all():
        raise UserError(f"{source} has its shapes in the alpha channel alone. Save that channel as grey.")
    if pixels.ndim == 3 and pixels.dtype != np.uint8:
        return _from_deep_colours(mask, source)
    return mask


def _decode(data: bytes, source: Source) -> Picture:
    picture = open_picture(data, source)
    if _is_lossy(picture, data):
        raise UserError(
            f"{source} is a lossy mask ({picture.format}): compression has changed its values along every "
            "edge. Export the masks again from their source, as PNG."
        )
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA") and not picture.mode.startswith("I"):
        raise UserError(f"{source} is a {picture.mode} image, which cannot hold classes. Save it as grey.")
    pixels, bits = np.asarray(picture), png_bits(picture, data) or 8
    palette, alpha, hidden = None, None, None
    if picture.mode == "P":
        palette = np.zeros((256, 3), np.uint8)
        listed = np.array(picture.getpalette("RGB") or [], np.uint8).reshape(-1, 3)[:256]
        palette[: len(listed)] = listed
    elif picture.mode in ("LA", "RGBA"):
        pixels, alpha = pixels[..., 0] if picture.mode == "LA" else pixels[..., :3], pixels[..., -1]
    elif bits in (2, 4):
        pixels = pixels // (255 // (2**bits - 1))  # Pillow stretches them to 8 bits.
    if (deep_colours := read_16_bit_colours(picture, data, source)) is not None:
        pixels = deep_colours[..., :3]
    if (transparent := picture.info.get("transparency")) is not None:
        if isinstance(transparent, bytes):  # an opacity for each entry of the palette
            hidden = np.frombuffer(transparent.ljust(256, b"\xff"), np.uint8)[pixels] == 0
        else:
            hidden = np.atleast_3d(pixels == transparent).all(axis=2)
    return Picture(pixels, bits, palette, alpha, hidden=hidden)


def _is_lossy(picture: Image.Image, data: bytes) -> bool:
    if picture.format == "WEBP":
        # Walk the RIFF chunks to the image data: VP8 is lossy, and VP8L lossless.
        position = 12
        while position < len(data) and data[position : position + 4] not in (b"VP8 ", b"VP8L"):
            length = int.from_bytes(data[position + 4 : position + 8], "little")
            position += 8 + length + length % 2
        return data[position : position + 4] != b"VP8L"
    return picture.format in ("JPEG", "MPO")


def _from_deep_colours(mask: Picture, source: Source) -> Picture:
    """Mask values if the channels are equal, or else the 8-bit colours that an editor has stretched to 16 bits."""
    pixels = mask.pixels
    if not pixels.any():  # Black, as a window of a colour mask often is, need not be the colour of the value 0.
        return mask._replace(pixels=pixels.astype(np.uint8), bits=8)
    if np.array_equal(pixels, np.broadcast_to(pixels[..., :1], pixels.shape), equal_nan=True):
        return mask._replace(pixels=pixels[..., 0])
    if pixels.dtype != np.uint16 or (pixels % 257).any():
        raise UserError(
            f"{source} is a colour mask with {mask.bits} bits per channel. Save it as grey, or as 8-bit RGB."
        )
    no_data = None if mask.no_data is None else mask.no_data / 257
    return mask._replace(pixels=(pixels // 257).astype(np.uint8), bits=8, no_data=no_data)


def no_data_pixels(mask: Picture) -> np.ndarray | None:
    """True where a mask has the value of its no-data tag, or NaN. None if it has neither."""
    pixels = mask.pixels
    marked = np.isnan(pixels) if pixels.dtype.kind == "f" else None
    if mask.no_data is not None:
        with np.errstate(over="ignore"):
            tagged = np.atleast_3d(pixels == mask.no_data).all(axis=2)
        marked = tagged if marked is None else marked | tagged
    return marked if marked is not None and marked.any() else None
