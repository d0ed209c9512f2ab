"""Cutting an image into tiles, and putting their logits together again. Knows no model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from ..data.sample import Size
from .upsampling import resize


def _starts(length: int, window: int, stride: int) -> list[int]:
    """The last tile moves back to end at the edge, so that only a side shorter than the window is padded."""
    last = max(length - window, 0)
    return [*range(0, last, stride), last]


@dataclass(frozen=True)
class Grid:
    size: Size
    window: Size
    rows: list[int]
    columns: list[int]

    @classmethod
    def tiled(cls, size: Size, window: int, stride: int) -> "Grid":
        return cls(size, (window, window), _starts(size[0], window, stride), _starts(size[1], window, stride))

    @classmethod
    def whole(cls, size: Size) -> "Grid":
        return cls(size, size, [0], [0])

    @property
    def corners(self) -> list[tuple[int, int]]:
        return [(top, left) for top in self.rows for left in self.columns]

    @property
    def overlaps(self) -> bool:
        sides = zip((self.rows, self.columns), self.window, self.size, strict=True)
        return any(len(starts) > 1 and len(starts) * window > length for starts, window, length in sides)

    def cut(self, image: Tensor, top: int, left: int) -> Tensor:
        return image[:, top : top + self.window[0], left : left + self.window[1]]

    def pad(self, tile: Tensor) -> Tensor:
        below, right = self.window[0] - tile.shape[1], self.window[1] - tile.shape[2]
        return functional.pad(tile, (0, right, 0, below)) if below or right else tile


def _shares(starts: list[int], window: int, length: int, blend: str, like: Tensor) -> list[Tensor]:
    """Along one axis, each tile's share of each of its pixels. The shares of a pixel add up to 1."""
    # The bell has a deviation of an eighth of the side, as in nnU-Net and MONAI.
    bell = torch.linspace(-4, 4, window, dtype=like.dtype, device=like.device).square().div(-2).exp()
    weights = (bell if blend == "gaussian" else torch.ones_like(bell))[:length]
    totals = like.new_zeros(length)
    for start in starts:
        totals[start : start + window] += weights
    return [weights / totals[start : start + window] for start in starts]


def blended(grid: Grid, tiles: Iterator[Tensor], blend: str, read: Callable[[Tensor], Tensor]) -> Tensor:
    """Average the tiles' logits, given in the order of `grid.corners`, and join what `read` makes of them.

    `read` gets each block as soon as no later tile touches it, so only the overlaps are held.
    """
    first = next(tiles)
    tiles = chain([first], tiles)
    axes = list(zip((grid.rows, grid.columns), grid.window, grid.size, strict=True))
    down, across = (_shares(*axis, blend, first) for axis in axes)
    heights, widths = ([end - start for start, end in pairwise([*starts, length])] for starts, _, length in axes)
    from_above: dict[int, Tensor] = {}
    rows = []
    for row_share, height in zip(down, heights, strict=True):
        blocks, from_left = [], None
        for column, (column_share, width) in enumerate(zip(across, widths, strict=True)):
            shares = torch.outer(row_share, column_share)
            sums = resize(next(tiles), grid.window)[:, : len(row_share), : len(column_share)] * shares
            if from_left is not None:
                sums[:, :, : from_left.shape[2]] += from_left
            sums, from_left = sums[:, :, :width], sums[:, :, width:]
            if column in from_above:
                sums[:, : from_above[column].shape[1]] += from_above[column]
            from_above[column] = sums[:, height:].clone()
            blocks.append(read(sums[:, :height]))
        rows.append(torch.cat(blocks, dim=-1))
    return torch.cat(rows, dim=-2)
