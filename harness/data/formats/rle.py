"""COCO's run-length strings and polygons, to and from `RleMasks`, with no mask ever at full size."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...errors import UserError
from ..rle_masks import RleMasks
from ..sample import Size, size_text
from .polygons import draw_polygons

Where = Callable[[int], str]
"""Names the entry behind a mask's index, for messages."""

_LONGEST_NUMBER = 7
_FURTHEST = 4
"""How many image sides away a corner may lie."""


def rectangle(x: float, y: float, width: float, height: float) -> list[list[float]]:
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def read_segmentations(segmentations: Sequence[Any], size: Size, where: Where) -> RleMasks:
    """Each is a list of polygons, or a run-length mask whose counts are a string or a list."""
    texts = {i: _text_of(shape, size, where, i) for i, shape in enumerate(segmentations) if type(shape) is dict}
    if texts and len(texts) == len(segmentations):
        return _decode(list(texts.values()), size, where)
    drawn = _rasterise([[] if type(shape) is dict else shape for shape in segmentations], size, where)
    if not texts:
        return drawn
    places = list(texts)
    decoded = _decode(list(texts.values()), size, lambda index: where(places[index])).table.numpy()
    decoded[0] = np.array(places)[decoded[0]]
    table = np.concatenate([drawn.table.numpy(), decoded], axis=1)
    return RleMasks.of(list(table[:, np.argsort(table[0], kind="stable")]), drawn.count, size)


def write_segmentations(runs: RleMasks) -> list[dict[str, Any]]:
    owners, columns, tops, bottoms = runs.table.cpu().numpy()
    height, width = runs.size
    edges = np.stack([tops, bottoms], axis=1) + (columns * height)[:, None]
    written = []
    for own in np.split(edges, np.searchsorted(owners, np.arange(1, runs.count)))[: runs.count]:
        # A run that goes on in the next column has the same edge twice.
        places, times = np.unique(own, return_counts=True)
        counts = np.diff(places[(times == 1) & (places < height * width)], prepend=0, append=height * width)
        written.append({"size": [height, width], "counts": _compress(counts.tolist(), runs.size).decode()})
    return written


def _compress(counts: list[int], size: Size) -> bytes:
    from pycocotools import mask

    return mask.frPyObjects({"size": list(size), "counts": counts}, *size)["counts"]


def _damaged(where: str) -> UserError:
    return UserError(f"{where} has run-length counts that are damaged or do not add up to its size. Encode it again.")


def _text_of(rle: dict[str, Any], size: Size, where: Where, index: int) -> bytes:
    stated, counts = rle.get("size"), rle.get("counts")
    if stated != [*size] and not (isinstance(stated, list) and [*map(str, stated)] == [*map(str, size)]):
        found = size_text(tuple(stated[:3])) if isinstance(stated, list) else "of no size"
        raise UserError(
            f"{where(index)} has a run-length mask that is {found}, but its image is {size_text(size)} "
            "(height x width). Masks are never resized: encode them at the image's size."
        )
    if isinstance(counts, str) and counts:
        return counts.encode() if counts.isascii() else b"!"
    whole = isinstance(counts, list) and all(type(n) in (int, float) and n >= 0 and n % 1 == 0 for n in counts)
    if not whole or sum(counts or []) != size[0] * size[1]:
        raise _damaged(where(index))
    return _compress([int(n) for n in counts or []], size)


def _coordinates(polygons: Sequence[Any], size: Size) -> np.ndarray | None:
    """All their numbers in a row, or None unless they are x, y pairs near the image."""
    try:
        numbers = np.fromiter(chain.from_iterable(polygons), np.float64)
    except (ValueError, TypeError, OverflowError):
        return None
    paired = all(type(polygon) is list and len(polygon) % 2 == 0 for polygon in polygons)
    return numbers if paired and np.abs(numbers).max(initial=0) <= _FURTHEST * max(size) + 100 else None


def _rasterise(shapes: Sequence[Any], size: Size, where: Where) -> RleMasks:
    # Some tools write a lone polygon without the list around it.
    nested = [shape if type(shape) is list and shape and type(shape[0]) is list else [shape] for shape in shapes]
    polygons = list(chain.from_iterable(nested))
    if (numbers := _coordinates(polygons, size)) is None:
        index = next(index for index, own in enumerate(nested) if _coordinates(own, size) is None)
        raise UserError(
            f"{where(index)} has a segmentation that is neither a run-length mask nor polygons of "
            f"x, y pairs near its {size_text(size)} image. Export it again."
        )
    corners = np.fromiter(map(len, polygons), np.int64) // 2
    owners = np.arange(len(shapes)).repeat(np.fromiter(map(len, nested), np.int64))
    return draw_polygons(numbers.reshape(-1, 2).T, corners[corners > 0], owners[corners > 0], len(shapes), size)


def _sums_within(values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Running sums that start anew at each of `firsts`."""
    values = values.copy()
    values[firsts[1:]] -= np.add.reduceat(values, firsts)[:-1]
    return values.cumsum(out=values)


def _numbers(texts: Sequence[bytes], where: Where) -> tuple[np.ndarray, np.ndarray]:
    """All the strings' numbers, and how many there are up to the end of each string.

    A character holds 5 bits, the lowest first, and a sixth that says whether the number goes on.
    """
    codes = np.frombuffer(b"".join(texts), np.uint8) - np.uint8(48)
    stops = np.cumsum([len(text) for text in texts])
    lasts = np.flatnonzero(codes < 32)
    if codes.max() > 63 or codes[stops - 1].max() >= 32:
        place = np.append(np.flatnonzero(codes > 63), stops[codes[stops - 1] >= 32] - 1).min()
        raise _damaged(where(int(np.searchsorted(stops, place, "right"))))
    numbers = ((codes.take(lasts) ^ 16).view(np.int8) - 16).astype(np.int64)
    # Before the very first character, the index wraps to the last, which ends a number.
    longer, back = np.flatnonzero(codes.take(lasts - 1) >= 32), 1
    while len(longer):
        if back == _LONGEST_NUMBER:
            raise _damaged(where(int(np.searchsorted(stops, lasts[longer[0]], "right"))))
        numbers[longer] = numbers[longer] * 32 + (codes[lasts[longer] - back] & 31)
        back += 1
        longer = longer[codes[lasts[longer] - back] >= 32]
    return numbers, np.searchsorted(lasts, stops)


def _decode(texts: Sequence[bytes], size: Size, where: Where) -> RleMasks:
    numbers, stops = _numbers(texts, where)
    amounts = np.diff(stops, prepend=0)
    odd, pairs = amounts % 2 == 1, (amounts + 1) // 2
    gaps, lengths = np.insert(numbers, stops[odd], 0).reshape(-1, 2).T
    lasts = pairs.cumsum() - 1
    firsts = lasts - pairs + 1
    # From the fourth on, a number is the difference from the count two before it.
    gaps = _sums_within(gaps, np.sort(np.append(firsts, firsts[pairs > 1] + 1)))
    lengths = _sums_within(lengths, firsts)
    lengths[lasts[odd]] = 0
    ends = _sums_within(gaps + lengths, firsts)
    wrong = (ends[lasts] != size[0] * size[1]) | (np.minimum.reduceat(np.minimum(gaps, lengths), firsts) < 0)
    if wrong.any():
        raise _damaged(where(int(wrong.argmax())))
    filled = np.flatnonzero(lengths > 0)
    owners = np.arange(len(texts)).repeat(pairs)
    return RleMasks.from_spans(owners[filled], (ends - lengths)[filled], ends[filled], len(texts), size)
