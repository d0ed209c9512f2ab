"""COCO's run-length strings and polygons, to and from `Runs`, with no mask ever at full size."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import UserError
from .base import size_text
from .runs import Runs
from .sample import Size

Where = Callable[[int], str]
"""Names the entry behind a mask's index, for messages."""

_LONGEST_NUMBER = 7
# pycocotools walks along every edge, so a far corner would cost gigabytes.
_FURTHEST = 4


def rectangle(x: float, y: float, width: float, height: float) -> list[list[float]]:
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def read_segmentations(segmentations: Sequence[Any], size: Size, where: Where) -> Runs:
    """Each is a list of polygons, or a run-length mask whose counts are a string or a list."""
    texts = _rasterise({i: shape for i, shape in enumerate(segmentations) if type(shape) is not dict}, size, where)
    own = {i: _text_of(shape, size, where, i) for i, shape in enumerate(segmentations) if type(shape) is dict}
    texts |= own
    return _decode([texts[index] for index in range(len(segmentations))], size, where)


def write_segmentations(runs: Runs) -> list[dict[str, Any]]:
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
        return counts.encode(errors="replace") if counts.isascii() else b"!"
    whole = isinstance(counts, list) and all(type(n) in (int, float) and n >= 0 and n % 1 == 0 for n in counts)
    if not whole or sum(counts or []) != size[0] * size[1]:
        raise _damaged(where(index))
    return _compress([int(n) for n in counts or []], size)


def _corners(polygon: Any, size: Size) -> np.ndarray | None:
    try:
        numbers = np.array(polygon if type(polygon) is list else None, np.float64)
    except (ValueError, TypeError, OverflowError):
        return None
    if numbers.ndim != 1 or len(numbers) % 2 or not np.abs(numbers).max(initial=0) <= _FURTHEST * max(size) + 100:
        return None
    return numbers


def _rasterise(shapes: dict[int, Any], size: Size, where: Where) -> dict[int, bytes]:
    from pycocotools import mask

    texts = {}
    for index, shape in shapes.items():
        nested = type(shape) is list and all(type(part) is list for part in shape)
        polygons = [_corners(part, size) for part in (shape if nested else [shape])]
        if any(polygon is None for polygon in polygons):
            raise UserError(
                f"{where(index)} has a segmentation that is neither a run-length mask nor polygons of "
                f"x, y pairs near its {size_text(size)} image. Export it again."
            )
        # Two corners enclose nothing. pycocotools would take them for a box.
        parts = [polygon for polygon in polygons if polygon is not None and len(polygon) >= 6]
        drawn = mask.frPyObjects(parts, *size) if parts else [{"counts": _compress([size[0] * size[1]], size)}]
        texts[index] = (mask.merge(drawn) if len(drawn) > 1 else drawn[0])["counts"]
    return texts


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
    lengths = np.diff(lasts, prepend=-1)
    faults = [np.flatnonzero(codes > 63), stops[codes[stops - 1] >= 32] - 1, lasts[lengths > _LONGEST_NUMBER]]
    for places in (places for places in faults if len(places)):
        raise _damaged(where(int(np.searchsorted(stops, places[0], "right"))))
    numbers = (codes[lasts] ^ 16).astype(np.int64) - 16
    longer, back = np.flatnonzero(lengths > 1), 1
    while len(longer):
        numbers[longer] = numbers[longer] * 32 + (codes[lasts[longer] - back] & 31)
        back += 1
        longer = longer[lengths[longer] > back]
    return numbers, np.searchsorted(lasts, stops)


def _decode(texts: Sequence[bytes], size: Size, where: Where) -> Runs:
    if not texts:
        nothing = np.zeros(0, np.int64)
        return Runs.from_spans(nothing, nothing, nothing, 0, size)
    numbers, stops = _numbers(texts, where)
    amounts = np.diff(stops, prepend=0)
    odd, pairs = amounts % 2 == 1, (amounts + 1) // 2
    gaps, lengths = np.insert(numbers, stops[odd], 0).reshape(-1, 2).T
    lasts = pairs.cumsum() - 1
    firsts = lasts - pairs + 1
    # From the fourth on, a number is the difference from the count two before it.
    gaps = _sums_within(gaps, np.union1d(firsts, firsts[pairs > 1] + 1))
    lengths = _sums_within(lengths, firsts)
    lengths[lasts[odd]] = 0
    ends = _sums_within(gaps + lengths, firsts)
    wrong = (ends[lasts] != size[0] * size[1]) | (np.minimum.reduceat(np.minimum(gaps, lengths), firsts) < 0)
    if wrong.any():
        raise _damaged(where(int(wrong.argmax())))
    filled = np.flatnonzero(lengths)
    owners = np.arange(len(texts)).repeat(pairs)
    return Runs.from_spans(owners[filled], (ends - lengths)[filled], ends[filled], len(texts), size)
