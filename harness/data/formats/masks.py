"""Masks as class indices, and the writer of predicted ones."""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import UserError, count, format_list
from ...files import atomic_file
from ...labels import MAX_VALUE, Colour, LabelSpace, UnknownValues
from ...limits import limit
from ..remarks import remark
from ..sample import File, Source
from ..windows import Scene
from .arrays import ARRAY_EXTENSION
from .grid import Grid, Window
from .images import IMAGE_EXTENSIONS, read_size
from .mask_files import no_data_pixels, read_mask
from .pictures import Picture
from .soft_edges import blended_values, nearest_colours, nearest_of_two, remark_on_blends, soft_edge_advice
from .tiff import write_tiff_in_parts

# Lossy files are listed too, so that they are refused by name and not reported as missing.
MASK_EXTENSIONS = (*IMAGE_EXTENSIONS, ARRAY_EXTENSION)
_SCAN_SIDE = 2048


def read_class_mask(
    source: Source,
    labels: LabelSpace,
    palette: str = "auto",
    soft_edges: str = "refuse",
    window: Window | None = None,
    is_prediction: bool = False,
) -> np.ndarray:
    """Read class indices, (H, W). `palette` and `soft_edges` are the `dataset.*` keys of those names."""
    mask = read_mask(source, window)
    no_data = no_data_pixels(mask)
    absent = None if no_data is None else _without_meaning(mask, no_data, labels)
    if absent is None or not absent.any():
        indices = _class_indices(mask, labels, palette, soft_edges, source, window)
    else:
        indices = np.full(absent.shape, labels.void, np.uint8 if labels.void < 255 else np.int16)
        if not absent.all():
            present = mask._replace(pixels=mask.pixels[~absent][None])
            indices[~absent] = _class_indices(present, labels, palette, soft_edges, source, window)[0]
        outcome = (
            "read as no prediction, and so as errors where there is a label" if is_prediction else "read as ignored"
        )
        remark("no_data", source, f"no-data marks {{pixels}}, {outcome}.", int(absent.sum()))
    for marked, what in [(no_data, "the no-data tag marks"), (mask.hidden, "a transparent area covers")]:
        if marked is not None:
            _remark_if_scored(indices[marked], what, labels, source, is_prediction)
    return indices


def _without_meaning(mask: Picture, no_data: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """Those of the no-data pixels whose value is neither a class nor ignored."""
    value = mask.no_data
    if value is None or not float(value).is_integer():
        return no_data
    value = int(value)
    if mask.pixels.ndim == 3:
        is_known = (value,) * 3 in labels.colour_table or (value in labels.index_by_value and is_grey(mask.pixels))
    else:
        is_known = value in labels.index_by_value or mask.pixels.dtype == bool
    return no_data & np.isnan(mask.pixels) if is_known and mask.pixels.ndim == 2 else no_data & (not is_known)


def _remark_if_scored(indices: np.ndarray, what: str, labels: LabelSpace, source: Source, is_prediction: bool) -> None:
    counts = np.bincount(indices, minlength=len(labels))[: len(labels)]
    if counts.any():
        index = int(counts.argmax())
        ignored = ",".join(map(str, [labels.values[index], *labels.ignored]))
        if is_prediction:
            advice = f"no prediction, add {labels.values[index]}:null to model.class_map"
        else:
            advice = f"unlabelled, set dataset.ignore=[{ignored}]"
        text = (
            f"{what} {{pixels}} of the class {labels.names[index]}, and they are scored. If its value means {advice}."
        )
        remark("no_data_scored", source, text, int(counts[index]))


def _class_indices(
    mask: Picture, labels: LabelSpace, palette: str, soft_edges: str, source: Source, window: Window | None
) -> np.ndarray:
    pixels = mask.pixels
    if pixels.dtype == bool:
        pixels = labels.decode(pixels.astype(np.uint8)) if len(labels) == 2 else pixels.astype(np.uint8)
    elif mask.palette is not None:
        if palette == "colour" or (palette == "auto" and _palette_means_colours(pixels, mask.palette, labels, source)):
            pixels = mask.palette[pixels]
    elif pixels.dtype == np.int8 or mask.bits in (2, 4):
        pixels = _stored_or_as_bytes(mask, labels)
    if pixels.ndim == 2:
        return _from_values(pixels, labels, soft_edges, source)
    if is_grey(pixels) and not _are_table_colours(pixels[..., 0], labels, soft_edges):
        return _from_values(pixels[..., 0], labels, soft_edges, source)
    return _from_colours(pixels, labels, soft_edges, source, window)


def _stored_or_as_bytes(mask: Picture, labels: LabelSpace) -> np.ndarray:
    """The stored values, unless the dataset knows only the bytes that Pillow shows: -1 as 255, 2 bits as 0 to 255."""
    stored, known = mask.pixels, list(labels.index_by_value)
    as_bytes = stored.astype(np.uint8) * np.uint8(255 // (2**mask.bits - 1))
    return as_bytes if not np.isin(stored, known).all() and np.isin(as_bytes, known).all() else stored


def _are_table_colours(greys: np.ndarray, labels: LabelSpace, soft_edges: str) -> bool:
    """Whether the levels of a grey RGB mask are colours of the colour table, and not mask values."""
    levels = np.unique(greys).tolist()
    in_table = sum((level,) * 3 in labels.colour_table for level in levels)
    are_values = sum(level in labels.index_by_value for level in levels)
    return in_table == len(levels) or (soft_edges != "refuse" and in_table > are_values)


def _from_values(values: np.ndarray, labels: LabelSpace, soft_edges: str, source: Source) -> np.ndarray:
    try:
        return labels.encode(whole_numbers(values, source), source)
    except UserError as error:
        blended = blended_values(values, labels)
        settled = np.where(blended, labels.values[0], values.astype(np.result_type(values, np.int32)))
        if not np.isin(settled, list(labels.index_by_value)).all():
            raise
        pixels, has_two_classes = int(blended.sum()), len(labels) == 2
        if soft_edges == "refuse" or (soft_edges == "nearest" and not has_two_classes):
            # Between three values or more, a blend can be nearest to a class that is not there.
            advice = soft_edge_advice(count(pixels, "pixel"), can_take_nearest=has_two_classes)
            if isinstance(error, UnknownValues):
                raise UnknownValues(f"{error.fault} {advice}") from error
            raise UserError(f"{error} {advice}") from error
    if soft_edges == "nearest":
        settled[blended] = nearest_of_two(values[blended], labels)
    indices = labels.encode(settled.astype(np.int32), source)
    if soft_edges == "ignore":
        indices[blended] = labels.void
    remark_on_blends(source, soft_edges, pixels)
    return indices


def _from_colours(
    pixels: np.ndarray, labels: LabelSpace, soft_edges: str, source: Source, window: Window | None
) -> np.ndarray:
    table = labels.colour_table
    if not table:
        raise UserError(
            f"{source} is a colour mask, and the dataset has no colour table. Give one colour per class, as in "
            "dataset.colours=[[0,0,0],[255,0,0]]."
        )
    # Sorting the runs of one colour takes a small part of the time that sorting the pixels would.
    in_order = pack_colours(pixels).ravel()
    run_starts = np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1]))
    run_lengths = np.diff(run_starts, append=len(in_order))
    packed, rows = np.unique(in_order[run_starts], return_inverse=True)
    colours = [tuple(value.to_bytes(3)) for value in packed.tolist()]
    is_known = np.array([colour in table for colour in colours])
    indices = labels.encode(np.array([table.get(colour, labels.values[0]) for colour in colours]), source)
    if not is_known.all():
        known, unknown = np.array(colours)[is_known], np.array(colours)[~is_known]
        blended = int(run_lengths[~is_known[rows]].sum())
        if window is not None and soft_edges != "refuse":
            known = _table_colours_in_scene(source, tuple(sorted(table)))
        if soft_edges == "refuse" or not len(known):
            advice = f" {soft_edge_advice(count(blended, 'pixel'), can_take_nearest=True)}" if len(known) else ""
            raise UserError(
                f"{source} has colours that are not in the colour table: {format_list(map(tuple, unknown.tolist()))}. "
                f"Add them to dataset.colours, or export the mask without smoothing.{advice}"
            )
        # Only the classes in this mask can have been blended.
        known_indices = labels.encode(np.array([table[tuple(colour)] for colour in known.tolist()]), source)
        nearest = known_indices[nearest_colours(unknown, known)]
        indices[~is_known] = nearest if soft_edges == "nearest" else labels.void
        remark_on_blends(source, soft_edges, blended)
    return indices[rows].repeat(run_lengths).reshape(pixels.shape[:2])


def _table_colours_in_scene(source: Source, table: tuple[Colour, ...]) -> np.ndarray:
    """Those of the colours that the whole mask has, (N, 3). A blend's own class may lie in another window."""
    if isinstance(source, File):
        return _scan_file_once(source, source.path.stat().st_mtime_ns, table)
    return _scan_for_colours(source, table)


@lru_cache(maxsize=4)
def _scan_file_once(file: File, _modified: int, table: tuple[Colour, ...]) -> np.ndarray:
    return _scan_for_colours(file, table)


def _scan_for_colours(source: Source, table: tuple[Colour, ...]) -> np.ndarray:
    colours = np.array(table)
    found = np.zeros(len(colours), bool)
    side = min(_SCAN_SIDE, math.isqrt(limit("pixels")))
    for window in Scene("", read_size(source)).windows(side):
        mask = read_mask(source, window.area)
        pixels = mask.pixels if mask.palette is None else mask.palette[mask.pixels]
        if pixels.ndim == 3:
            found |= np.isin(pack_colours(colours), pack_colours(pixels))
        if found.all():
            break
    return colours[found]


def whole_numbers(pixels: np.ndarray, source: Source) -> np.ndarray:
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


def _palette_means_colours(pixels: np.ndarray, colours: np.ndarray, labels: LabelSpace, source: Source) -> bool:
    """A palette file's values are its indices, unless an editor or optimiser has renumbered the colours."""
    counts = Image.fromarray(pixels).histogram() if pixels.dtype == np.uint8 else np.bincount(pixels.ravel())
    used_indices = np.flatnonzero(counts)
    used_colours = [tuple(colour) for colour in colours[used_indices].tolist()]
    known_values = {*labels.values, *labels.ignored}
    if all(colour in labels.colour_table for colour in used_colours):
        colour_values = [labels.colour_table[colour] for colour in used_colours]
    elif is_grey(colours[used_indices]) and known_values.issuperset(colour[0] for colour in used_colours):
        colour_values = [colour[0] for colour in used_colours]
    else:
        return False
    renumbered = [value for index, value in zip(used_indices, colour_values, strict=True) if index != value]
    if not known_values.issuperset(used_indices.tolist()):
        return True
    if any(value in labels.values for value in renumbered):
        raise UserError(
            f"{source} is a palette mask whose indices ({format_list(used_indices)}) and colours "
            f"(values {format_list(colour_values)}) name different classes. "
            "Say which to trust: dataset.palette=index or dataset.palette=colour."
        )
    return False


def _colours_by_value(labels: LabelSpace) -> dict[int, Colour]:
    colours = dict(zip(labels.values, labels.colours, strict=True))
    return colours | {value: colour for colour, value in labels.colour_table.items()}


def write_class_mask(path: Path, indices: np.ndarray, labels: LabelSpace) -> None:
    """Write the dataset's own values: a palette PNG, or a 16-bit one if they pass 255."""
    values = labels.decode(indices)
    if values.min() < 0:
        raise UserError(f"Cannot write {path}: a PNG cannot hold the ignored value {values.min()}.")
    if values.max() > 255:
        picture = Image.fromarray(values.astype(np.uint16))
    else:
        picture = Image.fromarray(values.astype(np.uint8))
        colours = _colours_by_value(labels)
        picture.putpalette([channel for value in range(256) for channel in colours.get(value, (0, 0, 0))])
    with atomic_file(path) as file:
        picture.save(file, "PNG", compress_level=3)


def geotiff_values(labels: LabelSpace) -> tuple[np.ndarray, dict[int, Colour]]:
    """The dataset's own value for each class index, and the colour table.

    The last is no-data: the ignored value, or a free one where that is negative or missing.
    """
    taken = labels.index_by_value
    free = (value for highest in (255, MAX_VALUE) for value in range(highest, -1, -1) if value not in taken)
    no_data = next((value for value in labels.ignored if value >= 0), next(free))
    values = [*labels.values, no_data]
    colours = {value: colour for value, colour in _colours_by_value(labels).items() if value in values}
    return np.array(values, np.min_scalar_type(max(values))), colours


def write_class_geotiff(path: Path, indices: np.ndarray, labels: LabelSpace, grid: Grid) -> None:
    values, colours = geotiff_values(labels)
    write_tiff_in_parts(path, grid.size, grid, values[-1], colours, [(Window(0, 0, *grid.size), values[indices])])
