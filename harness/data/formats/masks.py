"""The one reader of mask files, and the writer of predicted ones."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import UserError, format_list
from ...files import atomic_file
from ...labels import LabelSpace
from ...limits import check_limit
from ..sample import Source
from .images import IMAGE_EXTENSIONS, open_picture, read_16_bit_colours

# Lossy files are listed too, so that they are refused by name and not reported as missing.
MASK_EXTENSIONS = (*IMAGE_EXTENSIONS, ".npy")


def read_class_mask(source: Source, labels: LabelSpace, palette: str = "auto") -> np.ndarray:
    """Read class indices, (H, W). `palette` says how to take a palette file: `index`, `colour` or `auto`."""
    pixels, colours = read_mask_pixels(source)
    if pixels.dtype == bool:
        pixels = labels.decode(pixels.astype(np.uint8)) if len(labels) == 2 else pixels.astype(np.uint8)
    elif colours is not None and palette != "index":
        pixels = _from_palette(pixels, colours, labels, palette == "colour", source)
    elif pixels.ndim == 3:
        pixels = _from_colours(pixels, labels, source)
    return labels.encode(pixels, source)


def read_mask_pixels(source: Source) -> tuple[np.ndarray, np.ndarray | None]:
    """Read what a mask stores, (H, W) or (H, W, 3), and its palette if it has one."""
    data = source.read()
    if data.startswith(b"\x93NUMPY"):
        return _whole_numbers(_read_array(data, source), source), None
    picture = open_picture(data, source)
    if _is_lossy(picture, data):
        raise UserError(
            f"{source} is a lossy mask ({picture.format}): compression has changed its values along every "
            "edge. Export the masks again from their source, as PNG."
        )
    if picture.mode in ("P", "PA"):
        colours = np.zeros((256, 3), np.uint8)
        listed = np.array(picture.getpalette("RGB") or [], np.uint8).reshape(-1, 3)[:256]
        colours[: len(listed)] = listed
        return np.asarray(picture.getchannel(0) if picture.mode == "PA" else picture), colours
    if picture.mode not in ("1", "L", "LA", "RGB", "RGBA", "F") and not picture.mode.startswith("I"):
        raise UserError(f"{source} is a {picture.mode} image, which cannot hold classes. Save it as grey.")
    pixels = np.asarray(picture)
    if picture.mode in ("LA", "RGBA"):
        pixels = _without_alpha(pixels, source)
    if (deep_colours := read_16_bit_colours(picture, data, source)) is not None:
        return _from_16_bit_colours(deep_colours, source), None
    return _whole_numbers(pixels, source), None


def _from_16_bit_colours(pixels: np.ndarray, source: Source) -> np.ndarray:
    """Mask values if the channels are equal, or else the 8-bit colours that an editor has stretched to 16 bits."""
    if is_grey(pixels):
        return pixels[..., 0]
    if (pixels % 257).any():
        raise UserError(f"{source} is a colour mask with 16 bits a channel. Save it as grey, or as 8-bit RGB.")
    return (pixels // 257).astype(np.uint8)


def _without_alpha(pixels: np.ndarray, source: Source) -> np.ndarray:
    channels, alpha = pixels[..., :-1], pixels[..., -1]
    if alpha.min() != alpha.max() and (channels == channels[0, 0]).all():
        raise UserError(f"{source} has its shapes in the alpha channel alone. Save that channel as grey.")
    return channels[..., 0] if channels.shape[2] == 1 else channels


def _is_lossy(picture: Image.Image, data: bytes) -> bool:
    if picture.format == "WEBP":
        # Walk the RIFF chunks to the image data: VP8 is lossy, and VP8L lossless.
        position = 12
        while position < len(data) and data[position : position + 4] not in (b"VP8 ", b"VP8L"):
            length = int.from_bytes(data[position + 4 : position + 8], "little")
            position += 8 + length + length % 2
        return data[position : position + 4] != b"VP8L"
    return picture.format in ("JPEG", "MPO") or "jpeg" in str(picture.info.get("compression", ""))


def _read_array(data: bytes, source: Source) -> np.ndarray:
    stream = io.BytesIO(data)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape = np.lib.format.read_array_header_1_0(stream)[0]
        else:
            shape = np.lib.format.read_array_header_2_0(stream)[0]
        check_limit("pixels", int(np.prod(shape, dtype=object)), source)
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # numpy's header parser lets the tokenizer's own errors through
        raise UserError(f"{source} is not a readable array ({error}). Save it with numpy.save.") from error
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[..., 0]
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise UserError(f"{source} holds {array.dtype} of shape {array.shape}. Save one value a pixel.")
    return array


def _whole_numbers(pixels: np.ndarray, source: Source) -> np.ndarray:
    if pixels.dtype.kind != "f":
        return pixels
    if not (np.abs(pixels) < 2.0**31).all() or (pixels != np.rint(pixels)).any():
        raise UserError(f"{source} holds values that are not whole numbers. Save classes, not probabilities.")
    return pixels.astype(np.int32)


def pack_colours(pixels: np.ndarray) -> np.ndarray:
    """One integer for each RGB colour of (..., 3)."""
    wide = pixels.astype(np.int32)
    return wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]


def is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 0] == pixels[..., 2]).all())


def _from_colours(pixels: np.ndarray, labels: LabelSpace, source: Source) -> np.ndarray:
    """The mask values of an RGB mask: its colours' values in the colour table, or else its grey levels."""
    table = labels.colour_table
    if is_grey(pixels):
        greys = np.unique(pixels[..., 0]).tolist()
        if not all((grey,) * 3 in table for grey in greys):
            return pixels[..., 0]
    if not table:
        raise UserError(
            f"{source} is a colour mask, and the dataset has no colour table. "
            "Give one colour a class, as in dataset.colours=[[0,0,0],[255,0,0]]."
        )
    packed, colour_indices = np.unique(pack_colours(pixels), return_inverse=True)
    colours = [tuple(value.to_bytes(3)) for value in packed.tolist()]
    if unknown := [colour for colour in colours if colour not in table]:
        raise UserError(
            f"{source} has colours that are not in the colour table: {format_list(unknown)}. "
            "Add them to dataset.colours, or export the mask without smoothing."
        )
    return np.array([table[colour] for colour in colours])[colour_indices].reshape(pixels.shape[:2])


def _from_palette(
    pixels: np.ndarray, colours: np.ndarray, labels: LabelSpace, by_colour: bool, source: Source
) -> np.ndarray:
    """The mask values of a palette file: its indices, unless an editor or optimiser has renumbered the colours."""
    if by_colour:
        return _from_colours(colours[pixels], labels, source)
    used_indices = np.flatnonzero(Image.fromarray(pixels).histogram())
    used_colours = [tuple(colour) for colour in colours[used_indices].tolist()]
    known_values = {*labels.values, *labels.ignored}
    if all(colour in labels.colour_table for colour in used_colours):
        colour_values = [labels.colour_table[colour] for colour in used_colours]
    elif is_grey(colours[used_indices]) and known_values.issuperset(colour[0] for colour in used_colours):
        colour_values = [colour[0] for colour in used_colours]
    else:
        return pixels
    renumbered = [value for index, value in zip(used_indices, colour_values, strict=True) if index != value]
    if not known_values.issuperset(used_indices.tolist()):
        return _from_colours(colours[pixels], labels, source)
    if any(value in labels.values for value in renumbered):
        raise UserError(
            f"{source} is a palette mask whose indices ({format_list(used_indices)}) and colours "
            f"(values {format_list(colour_values)}) name different classes. "
            "Say which to trust: dataset.palette=index or dataset.palette=colour."
        )
    return pixels


def write_class_mask(path: Path, indices: np.ndarray, labels: LabelSpace) -> None:
    """Write the dataset's own values: a palette PNG, or a 16-bit one if they pass 255."""
    values = labels.decode(indices)
    if values.min() < 0:
        raise UserError(f"Cannot write {path}: a PNG cannot hold the ignored value {values.min()}.")
    if values.max() > 255:
        picture = Image.fromarray(values.astype(np.uint16))
    else:
        picture = Image.fromarray(values.astype(np.uint8))
        colours = dict(zip(labels.values, labels.colours, strict=True))
        colours |= {value: colour for colour, value in labels.colour_table.items()}
        picture.putpalette([channel for value in range(256) for channel in colours.get(value, (0, 0, 0))])
    with atomic_file(path) as file:
        picture.save(file, "PNG", compress_level=3)
