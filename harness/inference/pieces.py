"""The detections of single tiles, in the image's coordinates, and the evidence that two of them show one object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from ..data.sample import Size
from .tiles import Grid

_EDGE_SHARE = 0.04
"""A mask may stop short of a tile's edge by this share of its size, which is a cell of Mask R-CNN's 28 x 28 masks."""
_THIN_OVERLAP = 4
"""Tiles that share at most this many pixels are also compared along their edges, as if they only touched."""


class Box(NamedTuple):
    """`bottom` and `right` lie past the last pixel. `box[axis]` is the start along an axis, `box[axis + 2]` the end."""

    top: int
    left: int
    bottom: int
    right: int

    def holds(self, other: "Box") -> bool:
        starts_inside = self.top <= other.top and self.left <= other.left
        return starts_inside and other.bottom <= self.bottom and other.right <= self.right


@dataclass(frozen=True, eq=False)
class Piece:
    """One detection of one tile, with at least one pixel. It may be a whole object."""

    index: int
    """Its place among all the detections of the image's tiles."""
    label: int
    score: float
    runs: np.ndarray
    """(3, runs): the column, the top row and the row past the bottom, sorted in that order."""
    tile: Box
    image_size: Size

    @cached_property
    def box(self) -> Box:
        columns, tops, bottoms = self.runs
        return Box(int(tops.min()), int(columns[0]), int(bottoms.max()), int(columns[-1]) + 1)

    @cached_property
    def area(self) -> int:
        return self.area_within(self.tile)

    @cached_property
    def slack(self) -> int:
        """How many pixels short of the tile's edge the mask of a cut object may stop."""
        return int(_EDGE_SHARE * max(self.box.bottom - self.box.top, self.box.right - self.box.left))

    @cached_property
    def is_cut(self) -> bool:
        """Whether it reaches an edge of its tile beyond which the image goes on."""
        sides = zip(self.box, self.tile, (0, 0, *self.image_size), strict=True)
        return any(tile != image and abs(tile - mask) <= self.slack for mask, tile, image in sides)

    @cached_property
    def spans(self) -> np.ndarray:
        """(2, runs): starts and ends in the column-major pixel index, with a spare row to keep the columns apart."""
        return self.runs[0] * (self.image_size[0] + 1) + self.runs[1:]

    def runs_within(self, box: Box) -> np.ndarray:
        first, last = np.searchsorted(self.runs[0], [box.left, box.right])
        runs = self.runs[:, first:last].copy()
        runs[1:] = runs[1:].clip(box.top, box.bottom)
        return runs[:, runs[2] > runs[1]]

    def area_within(self, box: Box) -> int:
        _, tops, bottoms = self.runs_within(box)
        return int((bottoms - tops).sum())

    def shared_pixels(self, other: "Piece") -> int:
        return _shared_length(self.spans, other.spans)

    def edge_profile(self, axis: int, at_end: bool, depth: int) -> np.ndarray:
        """The spans along an edge of the tile at which the mask has a pixel within `depth` of that edge."""
        band = list(self.tile)
        if at_end:
            band[axis] = band[axis + 2] - depth
        else:
            band[axis + 2] = band[axis] + depth
        columns, tops, bottoms = self.runs_within(Box(*band))
        return merge_spans(np.stack([tops, bottoms] if axis == 1 else [columns, columns + 1]))


@dataclass(frozen=True)
class Link:
    """How well two pieces of different tiles agree where they can be compared."""

    first: Piece
    second: Piece
    where: Literal["overlap", "edge", "near_edge"]
    """In the pixels that both tiles hold, in the two lines at the seam, or within the pieces' slack of the seam."""
    shared: int
    first_size: int
    second_size: int

    @property
    def iou(self) -> float:
        return self.shared / (self.first_size + self.second_size - self.shared)

    def reversed(self) -> "Link":
        return Link(self.second, self.first, self.where, self.shared, self.second_size, self.first_size)


def merge_spans(spans: np.ndarray) -> np.ndarray:
    """The union of (2, N) starts and ends, as sorted spans that do not touch."""
    if spans.shape[1] == 0:
        return spans
    starts, ends = spans[:, np.argsort(spans[0])]
    ends = np.maximum.accumulate(ends)
    is_gap = starts[1:] > ends[:-1]
    return np.stack([starts[np.r_[True, is_gap]], ends[np.r_[is_gap, True]]])


def _length(spans: np.ndarray) -> int:
    return int((spans[1] - spans[0]).sum())


def _shared_length(first: np.ndarray, second: np.ndarray) -> int:
    """Of two sets of sorted, disjoint spans."""
    if not (first.size and second.size):
        return 0
    lengths = first[1] - first[0]
    totals = lengths.cumsum()
    # How much of `first` lies before each start and end of `second`.
    before = np.interp(second, first.T.ravel(), np.stack([totals - lengths, totals], axis=1).ravel())
    return round((before[1] - before[0]).sum())


def tile_boxes(grid: Grid) -> list[Box]:
    """In the order of `grid.corners`."""
    (height, width), (rows, columns) = grid.size, grid.window
    return [Box(top, left, min(top + rows, height), min(left + columns, width)) for top, left in grid.corners]


def find_links(grid: Grid, pieces_by_tile: Sequence[Sequence[Piece]]) -> Iterator[Link]:
    """A link for each pair of pieces that agree at all. The tiles are in the order of `grid.corners`."""
    tiles = tile_boxes(grid)
    tile_array = np.array(tiles)
    boxes = [np.array([piece.box for piece in pieces]).reshape(-1, 4) for pieces in pieces_by_tile]
    for first in range(len(tiles)):
        later = np.flatnonzero(_meet(tile_array[first : first + 1], tile_array[first + 1 :])[0]) + first + 1
        for second in later.tolist():
            for row, column in zip(*_meet(boxes[first], boxes[second]).nonzero(), strict=True):
                one, other = pieces_by_tile[first][row], pieces_by_tile[second][column]
                if shared := one.shared_pixels(other):
                    yield Link(one, other, "overlap", shared, one.area_within(other.tile), other.area_within(one.tile))
    numbers = np.arange(len(tiles)).reshape(len(grid.rows), len(grid.columns))
    for axis, lines in enumerate([numbers.T, numbers]):
        for line in lines:
            for first, second in pairwise(line):
                if tiles[first][axis + 2] - tiles[second][axis] <= _THIN_OVERLAP:
                    yield from _edge_links(pieces_by_tile[first], pieces_by_tile[second], axis)


def _meet(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M): whether each of (N, 4) boxes shares a pixel with each of (M, 4)."""
    first = first[:, None]
    return (np.maximum(first[..., :2], second[:, :2]) < np.minimum(first[..., 2:], second[:, 2:])).all(axis=-1)


def _edge_links(before: Sequence[Piece], after: Sequence[Piece], axis: int) -> Iterator[Link]:
    """For two tiles that follow each other along `axis`."""

    def profiles(pieces: Sequence[Piece], at_end: bool, with_slack: bool) -> list[tuple[Piece, np.ndarray]]:
        cut = (piece for piece in pieces if piece.is_cut)
        pairs = ((piece, piece.edge_profile(axis, at_end, 1 + (piece.slack if with_slack else 0))) for piece in cut)
        return [(piece, spans) for piece, spans in pairs if spans.size]

    for with_slack in (False, True):
        starting = profiles(after, False, with_slack)
        for one, one_spans in profiles(before, True, with_slack):
            for other, other_spans in starting:
                if one_spans[1, -1] <= other_spans[0, 0] or other_spans[1, -1] <= one_spans[0, 0]:
                    continue
                if shared := _shared_length(one_spans, other_spans):
                    sizes = _length(one_spans), _length(other_spans)
                    yield Link(one, other, "near_edge" if with_slack else "edge", shared, *sizes)
