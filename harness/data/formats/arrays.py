"""Images and masks that `numpy.save` wrote."""

import io

import numpy as np

from ...errors import UserError
from ...limits import check_limit

ARRAY_EXTENSION, ARRAY_SIGNATURE = ".npy", b"\x93NUMPY"


def _read_array(data: bytes, source: object, values_per_pixel: int) -> np.ndarray:
    stream = io.BytesIO(data)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape = np.lib.format.read_array_header_1_0(stream)[0]
        else:
            shape = np.lib.format.read_array_header_2_0(stream)[0]
        check_limit("pixels", int(np.prod(shape, dtype=object)) // values_per_pixel, source)
        array: np.ndarray = np.load(io.BytesIO(data), allow_pickle=False)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # numpy's header parser lets the tokenizer's own errors through
        raise UserError(f"{source} is not a readable array ({error}). Save it with numpy.save.") from error
    return array


def read_mask_array(data: bytes, source: object) -> np.ndarray:
    """(H, W)."""
    array = _read_array(data, source, values_per_pixel=1)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise UserError(f"{source} holds {array.dtype} of shape {array.shape}. Save one value a pixel.")
    return array


def read_image_array(data: bytes, source: object) -> np.ndarray:
    """(bands, H, W), from (H, W), or from three axes of which the shorter outer one holds the bands."""
    array = _read_array(data, source, values_per_pixel=4)
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "iuf":
        raise UserError(
            f"{source} holds {array.dtype} of shape {array.shape}, which is no image. "
            "Save numbers as (height, width), (height, width, bands) or (bands, height, width)."
        )
    array = np.atleast_3d(array).astype(array.dtype.newbyteorder("="), copy=False)
    return array if array.shape[0] < array.shape[2] else np.moveaxis(array, -1, 0)
