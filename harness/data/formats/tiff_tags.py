"""The TIFF tags that GDAL keeps to itself, such as the orientation."""

import struct
from dataclasses import dataclass
from typing import IO

import numpy as np

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Photometric interpretations
MIN_IS_WHITE, MIN_IS_BLACK, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
# Kinds of extra samples
PREMULTIPLIED_ALPHA, ALPHA = 1, 2

_SUBFILE_TYPE, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC = 254, 256, 257, 258, 259, 262
_ORIENTATION, _COLOUR_MAP, _EXTRA_SAMPLES = 274, 320, 338
_WANTED = (_SUBFILE_TYPE, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _ORIENTATION, _COLOUR_MAP, _EXTRA_SAMPLES)
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 16: "Q"}
_MOST_VALUES = 3 * 2**16


@dataclass(frozen=True)
class TiffTags:
    bits: int
    compression: int
    photometric: int | None
    orientation: int
    extra_samples: tuple[int, ...]
    colour_map: tuple[int, ...]
    has_further_pages: bool
    """Overviews, transparency masks and thumbnails do not count."""

    @property
    def palette(self) -> np.ndarray | None:
        """uint8 (colours, 3), with at least 256 rows."""
        if self.photometric != PALETTE or len(self.colour_map) != 3 * 2**self.bits:
            return None
        colours = np.array(self.colour_map).reshape(3, -1).T
        if colours.max() > 255:  # Some writers store 8-bit colours, against the standard.
            colours = colours >> 8
        return np.pad(colours, [(0, max(256 - len(colours), 0)), (0, 0)]).astype(np.uint8)


def read_tags(file: IO[bytes]) -> TiffTags:
    """Raises `ValueError` if the first directory is cut short or out of place."""
    header = file.read(16).ljust(16, b"\0")
    order, is_big = "<" if header.startswith(b"II") else ">", b"+" in header[:4]
    (position,) = struct.unpack_from(order + ("Q" if is_big else "I"), header, 8 if is_big else 4)
    first, position = _read_directory(file, position, order, is_big)
    try:
        second = _read_directory(file, position, order, is_big)[0] if position else {}
    except ValueError:
        second = {}
    is_overview_or_mask = second.get(_SUBFILE_TYPE, (0,))[0] & 0b101
    same_size = bool(second) and all(first.get(tag) == second.get(tag) for tag in (_WIDTH, _HEIGHT))
    return TiffTags(
        bits=first.get(_BITS, (1,))[0],
        compression=first.get(_COMPRESSION, (1,))[0],
        photometric=first.get(_PHOTOMETRIC, (None,))[0],
        orientation=first.get(_ORIENTATION, (1,))[0],
        extra_samples=first.get(_EXTRA_SAMPLES, ()),
        colour_map=first.get(_COLOUR_MAP, ()),
        has_further_pages=same_size and not is_overview_or_mask,
    )


def _read_directory(file: IO[bytes], position: int, order: str, is_big: bool) -> tuple[dict[int, tuple[int, ...]], int]:
    """The wanted tags of the directory at `position`, and the position of the next."""
    pointer = struct.Struct(order + ("Q" if is_big else "I"))
    length = struct.Struct(order + ("Q" if is_big else "H"))
    entry = struct.Struct(order + ("HHQ8s" if is_big else "HHI4s"))
    tags = {}
    try:
        file.seek(position)
        (entry_count,) = length.unpack(file.read(length.size))
        entries = [entry.unpack(file.read(entry.size)) for _ in range(entry_count)]
        (next_position,) = pointer.unpack(file.read(pointer.size).ljust(pointer.size, b"\0"))
        for tag, kind, value_count, content in entries:
            if tag in _WANTED and kind in _INTEGER_TYPES and 0 < value_count <= _MOST_VALUES:
                values = struct.Struct(f"{order}{value_count}{_INTEGER_TYPES[kind]}")
                if values.size > pointer.size:
                    file.seek(pointer.unpack(content)[0])
                    content = file.read(values.size)
                tags[tag] = values.unpack_from(content)
    except (struct.error, OverflowError, OSError) as error:
        raise ValueError("its directory of tags is truncated") from error
    return tags, next_position
