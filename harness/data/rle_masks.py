"""Masks as runs of pixels down the columns. Their size grows with the outlines, not with the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .sample import Size

_CHUNK_PIXELS = 2**27


def take(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]` in one dimension, which is slower on a CPU. MPS has no `Tensor.take`."""
    return values.index_select(0, indices)


def spread(firsts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Write out the ranges `[first, first + length)`. Returns each number's range, and the numbers."""
    which = torch.repeat_interleave(lengths)
    shifts = firsts - lengths.cumsum(0) + lengths
    return which, take(shifts, which).add_(torch.arange(len(which), device=which.device))


def ascending(values: Tensor) -> Tensor:
    """On the CPU, numpy sorts about ten times as fast as torch."""
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


@dataclass(frozen=True)
class RleMasks:
    """`count` masks of one image."""

    table: Tensor
    """int64 (4, runs): the mask, the column, the top row and the row past the bottom, sorted in that order."""
    count: int
    size: Size

    @classmethod
    def of(cls, rows: Sequence[np.ndarray], count: int, size: Size) -> "RleMasks":
        return cls(torch.from_numpy(np.stack(rows)), count, size)

    @classmethod
    def from_spans(cls, owners: np.ndarray, starts: np.ndarray, ends: np.ndarray, count: int, size: Size) -> "RleMasks":
        """From non-empty spans of the column-major pixel index, which may go on into the next column."""
        height = size[0]
        columns = starts // height
        corners = columns * height
        table = np.stack([owners, columns, starts - corners, ends - corners])
        if table[3].max(initial=0) > height:
            pieces = (table[3] + height - 1) // height
            table = table.repeat(pieces, axis=1)
            further = np.arange(table.shape[1]) - (pieces.cumsum() - pieces).repeat(pieces)
            table[1] += further
            table[2:] = (table[2:] - further * height).clip(0, height)
        return cls(torch.from_numpy(table), count, size)

    @classmethod
    def from_masks(cls, masks: Tensor) -> "RleMasks":
        """From boolean (N, H, W), on its device."""
        count, height, width = masks.shape
        step = max(_CHUNK_PIXELS // (height * width), 1)
        tables = [masks.new_zeros((4, 0), dtype=torch.int64)]
        for first in range(0, count, step):
            tables.append(_runs_of(masks[first : first + step]))
            tables[-1][0] += first
        return cls(torch.cat(tables, dim=1), count, (height, width))

    def moved(self, move: Callable[[Tensor], Tensor]) -> "RleMasks":
        return replace(self, table=move(self.table))

    def select(self, keep: Tensor) -> "RleMasks":
        """The masks where a boolean (N,) is true."""
        table = self.table[:, keep[self.table[0]]]
        table[0] = (keep.cumsum(0) - 1)[table[0]]
        return RleMasks(table, int(keep.sum()), self.size)

    def areas(self) -> Tensor:
        owners, _, tops, bottoms = self.table
        return owners.new_zeros(self.count).index_add_(0, owners, bottoms - tops)

    def boxes(self) -> Tensor:
        """(N, 4): x, y, width and height. An empty mask has zeros."""
        owners, columns, tops, bottoms = self.table
        left, top, right, bottom = (
            owners.new_zeros(self.count).scatter_reduce_(0, owners, values, reduce, include_self=False)
            for values, reduce in [(columns, "amin"), (tops, "amin"), (columns + 1, "amax"), (bottoms, "amax")]
        )
        return torch.stack([left, top, right - left, bottom - top], dim=1)

    def boxes_or(self, stated: Sequence[list[float] | None]) -> list[list[float]]:
        """The stated boxes, and the masks' own where there is none."""
        own = self.boxes().tolist() if None in stated else stated
        return [box or other or [] for box, other in zip(stated, own, strict=True)]

    def masks(self) -> Tensor:
        """Boolean (N, H, W)."""
        masks = self.table.new_zeros((self.count, *self.size), dtype=torch.bool)
        for owners, columns, tops, bottoms in self.table.split(max(2**22 // self.size[0], 1), dim=1):
            run, rows = spread(tops, bottoms - tops)
            masks[owners[run], rows, columns[run]] = True
        return masks

    def id_map(self, size: Size, depth: Tensor) -> Tensor:
        """A map, no larger than the image, of 1 + the index of the mask with the least `depth`; else 0."""
        owners, columns, tops, bottoms = self.table

        def shrunk(edges: Tensor, axis: int) -> Tensor:
            return (2 * edges * size[axis] + self.size[axis] - 1) // (2 * self.size[axis])

        seen = shrunk(columns + 1, 1) > shrunk(columns, 1)
        run, rows = spread(shrunk(tops, 0), (shrunk(bottoms, 0) - shrunk(tops, 0)) * seen)
        order = depth.argsort(stable=True)
        front = owners.new_full((size[0] * size[1],), self.count)
        front.scatter_reduce_(0, rows * size[1] + shrunk(columns, 1)[run], order.argsort()[owners[run]], "amin")
        return functional.pad(order + 1, (0, 1))[front].view(size)


def _runs_of(masks: Tensor) -> Tensor:
    """Reads every pixel once, to find the rows in use, and then only those rows, eight pixels at a time."""
    height, width = masks.shape[1:]
    rows = masks.reshape(-1, width).view(torch.uint8)
    used = rows.amax(1).nonzero()[:, 0]
    words = rows.index_select(0, used)
    words = (functional.pad(words, (0, -width % 8)) if width % 8 else words).view(torch.int64)
    words, stride = words.view(-1), words.shape[1]
    cells = words.bool().nonzero()[:, 0]
    own, row = take(words, cells), cells // stride
    adjoins = functional.pad((used.diff() == 1) & (used[1:] % height != 0), (1, 1)).long()
    corners = take(used // height * width * height + used % height, row) + (cells - row * stride) * (8 * height)
    edges = []
    # A run starts where the pixel above is clear, and ends where the one below is.
    for beside, step in [(take(adjoins, row), -stride), (take(adjoins[1:], row), stride)]:
        lone = take(words, cells.add(beside, alpha=step)).mul_(beside).bitwise_not_().bitwise_and_(own)
        format_list = lone.nonzero()[:, 0]
        pixels = take(lone, format_list).view(torch.uint8).nonzero()[:, 0]
        edges.append(ascending(take(take(corners, format_list), pixels >> 3) + (pixels & 7) * height))
    lines = edges[0] // height
    return torch.stack([lines // width, lines % width, edges[0] - lines * height, edges[1] + 1 - lines * height])
