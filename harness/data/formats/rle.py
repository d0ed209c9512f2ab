"""COCO's run-length strings and polygons, to and from `RleMasks`, with no mask ever at full size."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from ...errors import UserError
from ..rle_masks import RleMasks
from ..sample import Size, size_text
from .polygons import draw_polygons

Locator = Callable[[int], str]
"""Gives the location in its file of the mask at an index, for messages."""

_MAX_CHARACTERS_PER_NUMBER = 7
_MAX_CORNER_DISTANCE = 4
"""How many image sides away a corner may lie."""


def rectangle(x: float, y: float, width: float, height: float) -> list[list[float]]:
    """A box as a polygon segmentation."""
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def read_segmentations(segmentations: Sequence[Any], size: Size, locate: Locator) -> RleMasks:
    """Decode one image's segmentations. Each is a list of polygons, or an RLE whose counts are a string or a list."""
    if strings := _plain_strings(segmentations, size):
        return _decode(strings, size, locate)
    rle_indices = [index for index, shape in enumerate(segmentations) if type(shape) is dict]
    strings = [_counts_string(segmentations[index], size, locate, index) for index in rle_indices]
    drawn = _rasterise([[] if type(shape) is dict else shape for shape in segmentations], size, locate)
    if not strings:
        return drawn
    decoded = _decode(strings, size, lambda index: locate(rle_indices[index])).table.numpy()
    decoded[0] = np.array(rle_indices)[decoded[0]]
    table = np.concatenate([drawn.table.numpy(), decoded], axis=1)
    return RleMasks.of(list(table[:, np.argsort(table[0], kind="stable")]), drawn.count, size)


def write_segmentations(runs: RleMasks) -> list[dict[str, Any]]:
    """Each mask as a compressed COCO RLE."""
    mask_indices, columns, tops, bottoms = runs.table.cpu().numpy()
    height, width = runs.size
    edges = np.stack([tops, bottoms], axis=1) + (columns * height)[:, None]
    segmentations = []
    for mask_edges in np.split(edges, np.searchsorted(mask_indices, np.arange(1, runs.count)))[: runs.count]:
        # A run that goes on in the next column has the same edge twice.
        positions, occurrences = np.unique(mask_edges, return_counts=True)
        boundaries = positions[(occurrences == 1) & (positions < height * width)]
        counts = np.diff(boundaries, prepend=0, append=height * width)
        segmentations.append({"size": [height, width], "counts": _compress(counts.tolist(), runs.size)})
    return segmentations


def _compress(counts: list[int], size: Size) -> str:
    from pycocotools import mask

    return mask.frPyObjects({"size": list(size), "counts": counts}, *size)["counts"].decode()


def _damaged(location: str) -> UserError:
    return UserError(
        f"{location} has run-length counts that are damaged or do not add up to its size. Encode it again."
    )


def _plain_strings(segmentations: Sequence[Any], size: Size) -> list[str] | None:
    """The counts, if all the masks are RLE strings of the right size, as in most results files."""
    stated = list(size)
    with suppress(TypeError, KeyError):
        strings = [rle["counts"] for rle in segmentations if rle["size"] == stated]
        if len(strings) == len(segmentations) and all(strings) and all(map(str.isascii, strings)):
            return strings
    return None


def _counts_string(rle: dict[str, Any], size: Size, locate: Locator, index: int) -> str:
    """Check an RLE's size, and return its counts as a compressed string."""
    stated, counts = rle.get("size"), rle.get("counts")
    if stated != [*size] and not (isinstance(stated, list) and [*map(str, stated)] == [*map(str, size)]):
        stated_text = size_text(tuple(stated[:3])) if isinstance(stated, list) else "of no size"
        raise UserError(
            f"{locate(index)} has a run-length mask that is {stated_text}, but its image is {size_text(size)} "
            "(height x width). Masks are never resized: encode them at the image's size."
        )
    if type(counts) is str and counts and counts.isascii():
        return counts
    if not isinstance(counts, list):
        raise _damaged(locate(index))
    all_whole = all(type(length) in (int, float) and length >= 0 and length % 1 == 0 for length in counts)
    if not all_whole or sum(counts) != size[0] * size[1]:
        raise _damaged(locate(index))
    return _compress([int(length) for length in counts], size)


def _coordinates(polygons: Sequence[Any], size: Size) -> np.ndarray | None:
    """The polygons' coordinates as one flat array, or None unless they are x, y pairs near the image."""
    try:
        numbers = np.fromiter(chain.from_iterable(polygons), np.float64)
    except (ValueError, TypeError, OverflowError):
        return None
    paired = set(map(type, polygons)) <= {list} and not any(length % 2 for length in set(map(len, polygons)))
    return numbers if paired and np.abs(numbers).max(initial=0) <= _MAX_CORNER_DISTANCE * max(size) + 100 else None


def _rasterise(shapes: Sequence[Any], size: Size, locate: Locator) -> RleMasks:
    # Some tools write a lone polygon without the list around it.
    nested = [shape if type(shape) is list and shape and type(shape[0]) is list else [shape] for shape in shapes]
    polygons = list(chain.from_iterable(nested))
    if (numbers := _coordinates(polygons, size)) is None:
        index = next(index for index, mask_polygons in enumerate(nested) if _coordinates(mask_polygons, size) is None)
        raise UserError(
            f"{locate(index)} has a segmentation that is neither a run-length mask nor polygons of "
            f"x, y pairs near its {size_text(size)} image. Export it again."
        )
    corner_counts = np.fromiter(map(len, polygons), np.int64) // 2
    mask_indices = np.arange(len(shapes)).repeat(np.fromiter(map(len, nested), np.int64))
    non_empty = corner_counts > 0
    return draw_polygons(numbers.reshape(-1, 2).T, corner_counts[non_empty], mask_indices[non_empty], len(shapes), size)


def _segmented_cumsum(values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Running sums that start anew at each of `firsts`. It overwrites `values`."""
    values[firsts[1:]] -= np.add.reduceat(values, firsts)[:-1]
    return values.cumsum()


def _parse_numbers(strings: Sequence[str], locate: Locator) -> tuple[np.ndarray, np.ndarray]:
    """All the strings' numbers, and how many each string has. An odd number of them is followed by a 0.

    A character holds 5 bits, the lowest first, and a sixth that says whether the number goes on.
    """
    codes = np.frombuffer("0".join([*strings, ""]).encode(), np.uint8) - np.uint8(48)
    zeros = np.fromiter(map(len, strings), np.int64).cumsum() + np.arange(len(strings))

    def damaged_at(positions: np.ndarray) -> UserError:
        return _damaged(locate(int(zeros.searchsorted(positions.min()))))

    if codes.max() > 63 or codes[zeros - 1].max() >= 32:
        raise damaged_at(np.append(np.flatnonzero(codes > 63), zeros[codes[zeros - 1] >= 32]))
    goes_on = codes >= 32
    numbers_per_string = zeros - goes_on.nonzero()[0].searchsorted(zeros)
    numbers_per_string[1:] -= numbers_per_string[:-1] + 1
    is_last = ~goes_on
    is_last[zeros] = numbers_per_string % 2
    (lasts,) = is_last.nonzero()
    # A number's last character holds its highest bits, and the sign. The others are added from there backwards.
    # Nearly all numbers have one or two, so those are read at every position at once.
    short = ((codes ^ 16).view(np.int8) - 16).astype(np.int16)
    short[1:] += (short[1:] * 31 + (codes[:-1] & 31)) * goes_on[:-1]
    numbers = short[lasts].astype(np.int64)
    unfinished = lasts.searchsorted((goes_on[:-2] & goes_on[1:-1] & is_last[2:]).nonzero()[0] + 2)
    characters_read = 2
    while len(unfinished):
        if characters_read == _MAX_CHARACTERS_PER_NUMBER:
            raise damaged_at(lasts[unfinished])
        positions = lasts[unfinished] - characters_read
        numbers[unfinished] = numbers[unfinished] * 32 + (codes[positions] & 31)
        characters_read += 1
        # Before the very first character, the index wraps to the last, which ends a number.
        unfinished = unfinished[goes_on[positions - 1]]
    return numbers, numbers_per_string


def _decode(strings: Sequence[str], size: Size, locate: Locator) -> RleMasks:
    """Decode compressed RLE strings, all at once. Their counts alternate between a gap and the length of a run."""
    numbers, numbers_per_mask = _parse_numbers(strings, locate)
    pairs_per_mask = (numbers_per_mask + 1) // 2
    lasts = pairs_per_mask.cumsum() - 1
    firsts = lasts - pairs_per_mask + 1
    # From the fourth on, a number is the difference from the count two before it.
    gaps = _segmented_cumsum(numbers[::2], np.sort(np.concatenate([firsts, firsts[pairs_per_mask > 1] + 1])))
    lengths = _segmented_cumsum(numbers[1::2], firsts)
    lengths[lasts[numbers_per_mask % 2 == 1]] = 0
    ends = _segmented_cumsum(gaps + lengths, firsts)
    has_negative_count = np.minimum.reduceat(np.minimum(gaps, lengths, out=gaps), firsts) < 0
    is_damaged = (ends[lasts] != size[0] * size[1]) | has_negative_count
    if is_damaged.any():
        raise _damaged(locate(int(is_damaged.argmax())))
    filled = lengths > 0
    mask_indices = np.arange(len(strings)).repeat(pairs_per_mask)
    return RleMasks.from_spans(mask_indices[filled], (ends - lengths)[filled], ends[filled], len(strings), size)
