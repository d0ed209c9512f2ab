"""Polygons to runs, pixel for pixel as pycocotools draws them, but all of an image's at once.

pycocotools walks along every edge on a grid five times as fine, and notes where it passes the middle of a
column. Here those places are computed directly, with the same rounding.
"""

import numpy as np

from ...limits import check_limit
from ..rle_masks import RleMasks
from ..sample import Size

_UPSAMPLING = 5
_PIXELS_PER_CROSSING = 16
"""What a crossing costs in memory, so that the limit on pixels also bounds outlines that zigzag."""


def _downsampled(positions: np.ndarray, side: int) -> np.ndarray:
    """The nearest border between two pixels, within the image. `clip` would cost more than the rest on few objects."""
    return np.minimum(np.maximum((positions + 2) // _UPSAMPLING, 0), side)


def _crossings(starts: np.ndarray, ends: np.ndarray, width: int, steep: bool) -> tuple[np.ndarray, ...]:
    """Where edges cross the middle of a column: the edge, the column and the upsampled row of each crossing.

    `starts` and `ends` are (2, E) upsampled points. Each edge ascends along its longer axis, which is y if `steep`.
    """
    (x0, y0), (x1, y1) = starts, ends
    first_column, stop_column = _downsampled(np.minimum(x0, x1), width), _downsampled(np.maximum(x0, x1), width)
    crossings_per_edge = stop_column - first_column
    check_limit("pixels", int(crossings_per_edge.sum()) * _PIXELS_PER_CROSSING, "The length of an image's outlines")
    edges = np.arange(len(crossings_per_edge)).repeat(crossings_per_edge)
    columns = np.arange(len(edges)) + (stop_column - crossings_per_edge.cumsum())[edges]
    rise, run = (x1 - x0, y1 - y0) if steep else (y1 - y0, x1 - x0)
    slope, x, y = (per_edge[edges] for per_edge in (rise / np.maximum(run, 1), x0.astype(float), y0.astype(float)))
    middle = columns * float(_UPSAMPLING) + 2
    if steep:
        steps = np.rint((middle + 0.5 - x) / slope)
        already_crossed = (x + slope * steps + 0.5 >= middle + 1) != (slope < 0)
        rows = y + steps - already_crossed
    else:
        rows = y + slope * (middle - x + (slope < 0)) + 0.5
    return edges, columns, rows.astype(np.int64)


def _edges(points: np.ndarray, corner_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The upsampled start and end of each edge, ascending along its longer axis, and whether that axis is y."""
    starts = (points * _UPSAMPLING + 0.5).astype(np.int64)
    polygon_stops = corner_counts.cumsum()
    next_corner = np.arange(1, starts.shape[1] + 1)
    next_corner[polygon_stops - 1] = polygon_stops - corner_counts
    ends = starts.take(next_corner, axis=1)
    dx, dy = ends - starts
    is_steep = np.abs(dy) > np.abs(dx)
    backwards = np.where(is_steep, dy, dx) < 0
    return np.where(backwards, ends, starts), np.where(backwards, starts, ends), is_steep


def draw_polygons(
    points: np.ndarray, corner_counts: np.ndarray, mask_indices: np.ndarray, count: int, size: Size
) -> RleMasks:
    """Rasterise polygons into `count` masks.

    `points` is (2, P), x first. Polygon i has the next `corner_counts[i]` of them, and is in mask `mask_indices[i]`.
    """
    height, width = size
    starts, ends, is_steep = _edges(points, corner_counts)
    polygon_of_edge = np.arange(len(corner_counts)).repeat(corner_counts)

    # Each crossing is packed as (polygon, column, row) into the bits of one number, so that one sort orders them.
    row_bits, column_bits = height.bit_length(), width.bit_length()
    pixel_bits = row_bits + column_bits
    packed = []
    for steep in (False, True):
        chosen = np.flatnonzero(is_steep == steep)
        edges, columns, rows = _crossings(starts.take(chosen, axis=1), ends.take(chosen, axis=1), width, steep)
        rows = _downsampled(rows, height)
        packed.append((polygon_of_edge[chosen] << pixel_bits)[edges] | columns << row_bits | rows)
    # Down a column, crossings enter and leave the polygon in turn.
    tops, bottoms = np.sort(np.concatenate(packed)).reshape(-1, 2).T
    filled = np.flatnonzero(tops < bottoms)
    tops, bottoms = tops[filled], bottoms[filled]

    # Replace each polygon's index by that of its mask.
    polygon_indices = np.arange(len(mask_indices))
    if not np.array_equal(mask_indices, polygon_indices):
        shifts = ((mask_indices - polygon_indices) << pixel_bits).take(tops >> pixel_bits)
        tops, bottoms = np.sort(tops + shifts), np.sort(bottoms + shifts)
    # Runs that touch or overlap become one.
    apart = tops[1:] > bottoms[:-1]
    if not apart.all():
        tops, bottoms = tops[np.append(True, apart)], bottoms[np.append(apart, True)]

    row_mask, column_mask = 2**row_bits - 1, 2**column_bits - 1
    table = [tops >> pixel_bits, (tops >> row_bits) & column_mask, tops & row_mask, bottoms & row_mask]
    return RleMasks.of(table, count, size)
