"""Polygons to runs, pixel for pixel as pycocotools draws them, but all of an image's at once.

pycocotools walks along every edge on a grid five times as fine, and notes where it passes the middle of a
column. Here those places are computed directly, with the same rounding.
"""

import numpy as np

from ...limits import check_limit
from ..rle_masks import RleMasks
from ..sample import Size

_FINE = 5
_PIXELS_A_CROSSING = 16
"""What a crossing costs in memory, so that the limit on pixels also bounds outlines that zigzag."""


def _crossings(starts: np.ndarray, ends: np.ndarray, width: int, steep: bool) -> tuple[np.ndarray, ...]:
    """The edge, the column and the fine row of each crossing. Edges are (2, E), and ascend along their long side."""
    (x0, y0), (x1, y1) = starts, ends
    first, stop = (((x + 2) // _FINE).clip(0, width) for x in (np.minimum(x0, x1), np.maximum(x0, x1)))
    amounts = stop - first
    check_limit("pixels", int(amounts.sum()) * _PIXELS_A_CROSSING, "The length of an image's outlines")
    edges = np.arange(len(amounts)).repeat(amounts)
    columns = np.arange(len(edges)) + (stop - amounts.cumsum()).take(edges)
    rise, run = (x1 - x0, y1 - y0) if steep else (y1 - y0, x1 - x0)
    slope, x, y = (own.take(edges) for own in (rise / np.maximum(run, 1), x0.astype(float), y0.astype(float)))
    middle = columns * float(_FINE) + 2
    if steep:
        steps = np.rint((middle + 0.5 - x) / slope)
        rows = y + steps - ((x + slope * steps + 0.5 >= middle + 1) != (slope < 0))
    else:
        rows = y + slope * (middle - x + (slope < 0)) + 0.5
    return edges, columns, rows.astype(np.int64)


def draw_polygons(points: np.ndarray, corners: np.ndarray, owners: np.ndarray, count: int, size: Size) -> RleMasks:
    """`points` is (2, P), x first. Each polygon takes its number of `corners` of them, and is part of its owner."""
    height, width = size
    starts, stops = (points * _FINE + 0.5).astype(np.int64), corners.cumsum()
    following = np.arange(1, starts.shape[1] + 1)
    following[stops - 1] = stops - corners
    ends, polygons = starts.take(following, axis=1), np.arange(len(corners)).repeat(corners)
    across, down = ends - starts
    is_steep = np.abs(down) > np.abs(across)
    backwards = np.where(is_steep, down, across) < 0
    starts, ends = np.where(backwards, ends, starts), np.where(backwards, starts, ends)
    # A place is (polygon, column, row) in the bits of one number.
    row_bits, column_bits = height.bit_length(), width.bit_length()
    both, places = row_bits + column_bits, []
    for steep in (False, True):
        own = np.flatnonzero(is_steep == steep)
        edges, columns, rows = _crossings(starts.take(own, axis=1), ends.take(own, axis=1), width, steep)
        places.append((polygons[own] << both).take(edges) | columns << row_bits | ((rows + 2) // _FINE).clip(0, height))
    tops, bottoms = np.sort(np.concatenate(places)).reshape(-1, 2).T
    filled = np.flatnonzero(tops < bottoms)
    tops, bottoms = tops.take(filled), bottoms.take(filled)
    if not np.array_equal(owners, np.arange(len(owners))):
        moves = (owners - np.arange(len(owners)) << both).take(tops >> both)
        tops, bottoms = np.sort(tops + moves), np.sort(bottoms + moves)
    # Runs that touch or overlap become one.
    if not (apart := tops[1:] > bottoms[:-1]).all():
        tops, bottoms = tops[np.append(True, apart)], bottoms[np.append(apart, True)]
    row_mask, column_mask = 2**row_bits - 1, 2**column_bits - 1
    return RleMasks.of([tops >> both, tops >> row_bits & column_mask, tops & row_mask, bottoms & row_mask], count, size)
