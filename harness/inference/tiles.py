"""Cutting an image into tiles, and putting their logits together again. Knows no model."""

from collections.abc import Iterator
from dataclasses import dataclass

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


def _tile_weights(window: Size, blend: str, like: Tensor) -> Tensor:
    if blend == "uniform":
        return like.new_ones(window)
    # A bell with a deviation of an eighth of the side, as in nnU-Net and MONAI.
    offsets = (torch.linspace(-4, 4, side, dtype=like.dtype, device=like.device) for side in window)
    down, across = (offset.square().div(-2).exp() for offset in offsets)
    return torch.outer(down, across)


def blended_bands(grid: Grid, tiles: Iterator[Tensor], blend: str) -> Iterator[tuple[int, Tensor]]:
    """Average the tiles' logits, given in the order of `grid.corners`, and yield each finished band.

    Yields the band's top row and its logits, which are valid until the next band is asked for. Memory is
    that of one row of tiles, however tall the image is.
    """
    height, width = min(grid.window[0], grid.size[0]), min(grid.window[1], grid.size[1])
    sums = totals = weights = None
    for top, next_top in zip(grid.rows, [*grid.rows[1:], grid.size[0]], strict=True):
        for left in grid.columns:
            logits = resize(next(tiles), grid.window)[:, :height, :width]
            if sums is None or totals is None or weights is None:
                weights = _tile_weights(grid.window, blend, logits)[:height, :width]
                sums = logits.new_zeros(len(logits), height, grid.size[1])
                totals = logits.new_zeros(1, height, grid.size[1])
            sums[:, :, left : left + width].addcmul_(logits, weights)
            totals[:, :, left : left + width] += weights
        assert sums is not None
        assert totals is not None
        done = next_top - top
        yield top, sums[:, :done].div_(totals[:, :done])
        for channel in (*sums, *totals):
            channel[: height - done] = channel[done:].clone()
            channel[height - done :] = 0
