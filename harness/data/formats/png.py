"""The commonest PNG files, decoded faster than Pillow does it."""

import struct
import sys
import zlib
from collections import defaultdict

import numpy as np

from ...limits import limit
from .pictures import Picture

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER_END = 33
_END = b"\0\0\0\0IEND\xaeB`\x82"
_GREY, _RGB, _PALETTE = 0, 2, 3
# Any other chunk may rotate the picture, animate it or make some of it transparent.
_PLAIN_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sRGB", b"tIME"}
_HAS_DECODER = sys.version_info < (3, 15)  # kornia-rs has no later wheels.


def read_plain_png(data: bytes) -> Picture | None:
    """An intact PNG of 8-bit grey, palette indices or RGB that holds nothing but its pixels.

    None for all other data, which `open_picture` reads, or refuses with the cause.
    """
    if not (_HAS_DECODER and data.startswith(_START)) or (chunks := _intact_chunks(data)) is None:
        return None
    width, height, bits, colour_type, interlaced = struct.unpack_from(">IIBB2xB", data, len(_START))
    is_plain = bits == 8 and colour_type in (_GREY, _RGB, _PALETTE) and not interlaced
    if not (is_plain and chunks.keys() <= _PLAIN_CHUNKS and 0 < width * height <= limit("pixels")):
        return None
    palette = None
    if colour_type == _PALETTE:
        listed = b"".join(chunks[b"PLTE"])
        if len(chunks[b"PLTE"]) != 1 or len(listed) not in range(3, 769, 3):
            return None
        palette = np.frombuffer(listed.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    try:
        return Picture(_decode(data, b"".join(chunks[b"IDAT"]), height, width, colour_type == _RGB), palette=palette)
    except Exception:  # kornia-rs raises no narrower type.
        return None


def _decode(data: bytes, compressed_rows: bytes, height: int, width: int, is_rgb: bool) -> np.ndarray:
    import deflate
    import kornia_rs

    # This verifies the checksum of the uncompressed rows, as Pillow does and kornia-rs does not.
    rows = deflate.zlib_decompress(compressed_rows, height * (1 + width * (3 if is_rgb else 1)))
    if not is_rgb:
        return kornia_rs.io.decode_image_png_u8(data, (height, width), "mono")[..., 0]
    # Inflating is half of a photo's time, so kornia-rs gets a file that holds the rows uncompressed.
    stored = deflate.zlib_compress(rows, 0)
    del rows
    checksum = deflate.crc32(stored, zlib.crc32(b"IDAT"))
    data = b"".join([data[:_HEADER_END], len(stored).to_bytes(4), b"IDAT", stored, checksum.to_bytes(4), _END])
    del stored
    return kornia_rs.io.decode_image_png_u8(data, (height, width), "rgb")


def _intact_chunks(data: bytes) -> defaultdict[bytes, list[memoryview]] | None:
    """The contents of the chunks, by their kind. None if a checksum is wrong or the file is cut short."""
    view, position = memoryview(data), 8
    chunks = defaultdict[bytes, list[memoryview]](list)
    while b"IEND" not in chunks:
        # A chunk is its content's length, its kind, the content, and the checksum of the last two.
        end = position + 8 + int.from_bytes(view[position : position + 4])
        if end + 4 > len(data) or zlib.crc32(view[position + 4 : end]) != int.from_bytes(view[end : end + 4]):
            return None
        chunks[data[position + 4 : position + 8]].append(view[position + 8 : end])
        position = end + 4
    return chunks
