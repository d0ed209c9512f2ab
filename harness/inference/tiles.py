"""Cutting an image into tiles, and putting their logits together again."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from ..data.formats.grid import Window
from ..data.sample import Size
from .upsampling import resize


def _tile_starts(length: int, window: int, stride: int) -> list[int]:
    """Where each tile starts. The last is moved back to end at the edge, so only a side below `window` is padded."""
    last = max(length - window, 0)
    return [*range(0, last, stride), last]


def _starts_touching(starts: list[int], window: int, first: int, length: int) -> list[int]:
    return starts[bisect_right(starts, first - window) : bisect_left(starts, first + length)]


@dataclass(frozen=True)
class Grid:
    """The tiles of an image of `size`. `rows` and `columns` hold their top and left edges."""

    size: Size
    window: Size
    rows: list[int]
    columns: list[int]
    part_of: "Grid | None" = None
    """The grid of the whole image, if these are only some of its tiles."""

    @classmethod
    def tiled(cls, size: Size, window: int, stride: int) -> "Grid":
        return cls(size, (window, window), _tile_starts(size[0], window, stride), _tile_starts(size[1], window, stride))

    @classmethod
    def whole(cls, size: Size) -> "Grid":
        return cls(size, size, [0], [0])

    def touching(self, area: Window) -> tuple["Grid", Window]:
        """The tiles that touch `area`, as the grid of the part of the image that they cover; and that part."""
        rows = _starts_touching(self.rows, self.window[0], area.top, area.height)
        columns = _starts_touching(self.columns, self.window[1], area.left, area.width)
        top, left = rows[0], columns[0]
        bottom, right = min(rows[-1] + self.window[0], self.size[0]), min(columns[-1] + self.window[1], self.size[1])
        size = (bottom - top, right - left)
        grid = Grid(size, self.window, [row - top for row in rows], [column - left for column in columns], self)
        return grid, Window(top, left, *size)

    @property
    def corners(self) -> list[tuple[int, int]]:
        return [(top, left) for top in self.rows for left in self.columns]

    @property
    def overlaps(self) -> bool:
        # A part goes the way of the whole, so that near ties are rounded alike.
        if self.part_of is not None:
            return self.part_of.overlaps
        sides = zip((self.rows, self.columns), self.window, self.size, strict=True)
        return any(len(starts) > 1 and len(starts) * window > length for starts, window, length in sides)

    def cut(self, image: Tensor, top: int, left: int) -> Tensor:
        return image[:, top : top + self.window[0], left : left + self.window[1]]

    def pad(self, tile: Tensor) -> Tensor:
        below, right = self.window[0] - tile.shape[1], self.window[1] - tile.shape[2]
        return functional.pad(tile, (0, right, 0, below)) if below or right else tile


def _blend_weights(starts: list[int], window: int, length: int, blend: str, like: Tensor) -> list[Tensor]:
    """Along one axis, each tile's weight at each of its pixels. The weights of a pixel add up to 1."""
    # The standard deviation is an eighth of the side, as in nnU-Net and MONAI.
    gaussian = torch.linspace(-4, 4, window, dtype=like.dtype, device=like.device).square().div(-2).exp()
    weights = gaussian if blend == "gaussian" else torch.ones_like(gaussian)
    weights = weights[:length]
    totals = like.new_zeros(length)
    for start in starts:
        totals[start : start + window] += weights
    return [weights / totals[start : start + window] for start in starts]


def _block_lengths(starts: list[int], length: int) -> list[int]:
    """Along one axis, the distance from each tile's start to the next one's, or to the image's edge."""
    return [end - start for start, end in pairwise([*starts, length])]


def blend_tiles(grid: Grid, tiles: Iterator[Tensor], blend: str, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """Average the tiles' logits, given in the order of `grid.corners`, and join what `reduce` makes of them.

    A block is the part of a tile that no later tile touches. `reduce` gets each block as soon as it is complete,
    so only the overlaps are held in memory.
    """
    first = next(tiles)
    tiles = chain([first], tiles)
    weights_by_row = _blend_weights(grid.rows, grid.window[0], grid.size[0], blend, first)
    weights_by_column = _blend_weights(grid.columns, grid.window[1], grid.size[1], blend, first)
    heights = _block_lengths(grid.rows, grid.size[0])
    widths = _block_lengths(grid.columns, grid.size[1])
    # The weighted sums that earlier tiles left in their overlaps with later ones.
    from_above: dict[int, Tensor] = {}
    rows = []
    for row_weights, height in zip(weights_by_row, heights, strict=True):
        blocks = []
        from_left = None
        for column, (column_weights, width) in enumerate(zip(weights_by_column, widths, strict=True)):
            weights = torch.outer(row_weights, column_weights)
            sums = resize(next(tiles), grid.window)[:, : len(row_weights), : len(column_weights)] * weights
            if from_left is not None:
                sums[:, :, : from_left.shape[2]] += from_left
            sums, from_left = sums[:, :, :width], sums[:, :, width:]
            if column in from_above:
                sums[:, : from_above[column].shape[1]] += from_above[column]
            from_above[column] = sums[:, height:].clone()
            blocks.append(reduce(sums[:, :height]))
        rows.append(torch.cat(blocks, dim=-1))
    return torch.cat(rows, dim=-2)
