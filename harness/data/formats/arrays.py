"""Images, masks and class scores that `numpy.save` or `numpy.savez` wrote."""

import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ...errors import UserError, format_list
from ...limits import check_limit

ARRAY_EXTENSION, ARRAY_SIGNATURE = ".npy", b"\x93NUMPY"
ARCHIVE_EXTENSION, ARCHIVE_SIGNATURE = ".npz", b"PK"
_SCORE_NAMES = ("probabilities", "softmax", "logits", "scores")
"""Of several arrays in an archive, the first of these is read."""


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    name: str | None
    """Within an archive."""


def _member(archive: zipfile.ZipFile, source: object) -> str:
    members = {name.removesuffix(ARRAY_EXTENSION): name for name in archive.namelist()}
    chosen = list(members) if len(members) == 1 else [name for name in _SCORE_NAMES if name in members]
    if not chosen:
        raise UserError(
            f"{source} holds {len(members)} arrays: {format_list(members)}. Save the prediction alone, or name it "
            "`probabilities` or `logits`."
        )
    return members[chosen[0]]


@contextmanager
def _opened(content: bytes | Path, source: object) -> Iterator[tuple[IO[bytes], ArrayHeader]]:
    """The array's stream, at its start, and its header."""
    try:
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            stream: IO[bytes] = file
            name = None
            if file.read(len(ARCHIVE_SIGNATURE)) == ARCHIVE_SIGNATURE:
                archive = zipfile.ZipFile(file)
                stream = archive.open(_member(archive, source))
                name = stream.name.removesuffix(ARRAY_EXTENSION)
            stream.seek(0)
            if np.lib.format.read_magic(stream) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
            if dtype.hasobject:
                raise UserError(
                    f"{source} holds pickled Python objects, which could run code and are never loaded. "
                    "Save a plain array of numbers."
                )
            if dtype.kind not in "biuf":
                raise UserError(f"{source} holds {dtype} of shape {shape}. Save a plain array of numbers.")
            stream.seek(0)
            yield stream, ArrayHeader(shape, dtype, name)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # numpy's header parser lets the tokenizer's own errors through
        raise UserError(f"{source} is not a readable array ({error}). Save it with numpy.save.") from error


def read_array_header(path: Path) -> ArrayHeader:
    with _opened(path, path) as (_, header):
        return header


def read_array_size(data: bytes, source: object) -> tuple[int, int]:
    """The height and width of an image or a mask, from its header."""
    with _opened(data, source) as (_, header):
        shape = header.shape
    if len(shape) not in (2, 3):
        raise UserError(f"{source} holds an array of shape {shape}, which is neither an image nor a mask.")
    height, width = shape[-2:] if len(shape) == 2 or shape[0] < shape[2] else shape[:2]
    return height, width


def _read_array(data: bytes, source: object, values_per_pixel: int) -> np.ndarray:
    with _opened(data, source) as (stream, header):
        check_limit("pixels", math.prod(header.shape) // values_per_pixel, source)
        array: np.ndarray = np.lib.format.read_array(stream, allow_pickle=False)
    return array


def score_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """With an axis for a lone map, and without one for a batch of one or for nnU-Net's depth of one."""
    if len(shape) == 4 and 1 in shape[:2]:
        return shape[1:] if shape[0] == 1 else (shape[0], *shape[2:])
    return (1, *shape) if len(shape) == 2 else shape


def read_score_array(data: bytes, source: object) -> np.ndarray:
    """In the shape that `score_shape` gives."""
    array = _read_array(data, source, values_per_pixel=4)
    return array.reshape(score_shape(array.shape))


def read_mask_array(data: bytes, source: object) -> np.ndarray:
    """(H, W)."""
    array = _read_array(data, source, values_per_pixel=1)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise UserError(f"{source} holds {array.dtype} of shape {array.shape}. Save one value per pixel.")
    return array


def read_image_array(data: bytes, source: object) -> np.ndarray:
    """(bands, H, W), from (H, W), or from three axes of which the shorter outer one holds the bands."""
    array = _read_array(data, source, values_per_pixel=4)
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "iuf":
        raise UserError(
            f"{source} holds {array.dtype} of shape {array.shape}, which is not an image. Save numbers as (height, "
            "width), (height, width, bands) or (bands, height, width)."
        )
    array = np.atleast_3d(array).astype(array.dtype.newbyteorder("="), copy=False)
    return array if array.shape[0] < array.shape[2] else np.moveaxis(array, -1, 0)
