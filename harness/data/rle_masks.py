"""Run-length encoded masks, with runs down the columns. Their size grows with the outlines, not with the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .sample import Size

_CHUNK_PIXELS = 2**27


def take(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]` in one dimension, but faster on a CPU. MPS has no `Tensor.take`."""
    return values.index_select(0, indices)


def expand_ranges(firsts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges `[first, first + length)`. Returns the index of each number's range, and the numbers."""
    range_indices = torch.repeat_interleave(lengths)
    shifts = firsts - lengths.cumsum(0) + lengths
    return range_indices, take(shifts, range_indices).add_(
        torch.arange(len(range_indices), device=range_indices.device)
    )


def sort_values(values: Tensor) -> Tensor:
    """The values, sorted. On the CPU, numpy sorts about ten times as fast as torch."""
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
        return cls(torch.from_numpy(np.array(rows)), count, size)

    @classmethod
    def from_spans(
        cls, mask_indices: np.ndarray, starts: np.ndarray, ends: np.ndarray, count: int, size: Size
    ) -> "RleMasks":
        """From non-empty spans of the column-major pixel index, which may go on into the next column."""
        height = size[0]
        table = np.empty((4, len(starts)), np.int64)
        table[0] = mask_indices
        column_starts = np.floor_divide(starts, height, out=table[1]) * height
        np.subtract(starts, column_starts, out=table[2])
        np.subtract(ends, column_starts, out=table[3])
        if table[3].max(initial=0) > height:
            table = _cut_at_columns(table, height)
        return cls(torch.from_numpy(table), count, size)

    @classmethod
    def from_masks(cls, masks: Tensor) -> "RleMasks":
        """From boolean (N, H, W), on its device."""
        count, height, width = masks.shape
        step = max(_CHUNK_PIXELS // (height * width), 1)
        tables = [masks.new_zeros((4, 0), dtype=torch.int64)]
        for first in range(0, count, step):
            tables.append(_run_table(masks[first : first + step]))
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
        if self.table.is_cpu:
            return torch.from_numpy(_areas(self.table.numpy(), self.count))
        mask_indices, _, tops, bottoms = self.table
        return mask_indices.new_zeros(self.count).index_add_(0, mask_indices, bottoms - tops)

    def boxes(self) -> Tensor:
        """(N, 4): x, y, width and height. An empty mask has zeros."""
        mask_indices, columns, tops, bottoms = self.table
        left, top, right, bottom = (
            mask_indices.new_zeros(self.count).scatter_reduce_(0, mask_indices, values, reduce, include_self=False)
            for values, reduce in [(columns, "amin"), (tops, "amin"), (columns + 1, "amax"), (bottoms, "amax")]
        )
        return torch.stack([left, top, right - left, bottom - top], dim=1)

    def boxes_or(self, stated: Sequence[list[float] | None]) -> list[list[float]]:
        """The stated boxes, and the masks' own where there is none."""
        from_masks = self.boxes().tolist() if None in stated else stated
        return [stated_box or mask_box or [] for stated_box, mask_box in zip(stated, from_masks, strict=True)]

    def masks(self) -> Tensor:
        """Boolean (N, H, W), on the runs' device."""
        height, width = self.size
        mask_indices, columns, tops, bottoms = self.table
        firsts = (mask_indices * height + tops) * width + columns
        pixels = self.count * height * width
        if self.table.is_cpu:
            return _painted(firsts.numpy(), (bottoms - tops).numpy(), width, pixels).view(self.count, height, width)
        # Each run's first pixel adds 1 to a sum down its column, and the pixel past its last takes it away again.
        # No size depends on the values, so the host need not wait. The spare last entry is below every bottom row.
        stops = torch.where(bottoms < height, firsts + (bottoms - tops) * width, pixels)
        steps = firsts.new_zeros(pixels + 1, dtype=torch.int8).index_fill_(0, stops, -1)
        steps[firsts] += 1
        return steps[:-1].view(self.count, height, width).cumsum(1, dtype=torch.int8).view(torch.bool)

    def id_map(self, size: Size, depth: Tensor) -> Tensor:
        """A map of `size`, which is no larger than the image: 1 + the index of each pixel's mask, or 0 for none.

        Where masks overlap, the one with the least `depth` is in front.
        """
        mask_indices, columns, tops, bottoms = self.table

        def shrunk(edges: Tensor, axis: int) -> Tensor:
            return (2 * edges * size[axis] + self.size[axis] - 1) // (2 * self.size[axis])

        column_is_sampled = shrunk(columns + 1, 1) > shrunk(columns, 1)
        lengths = (shrunk(bottoms, 0) - shrunk(tops, 0)) * column_is_sampled
        run, rows = expand_ranges(shrunk(tops, 0), lengths)
        pixels = rows * size[1] + shrunk(columns, 1)[run]
        order = depth.argsort(stable=True)
        ranks = order.argsort()
        front_rank = mask_indices.new_full((size[0] * size[1],), self.count)
        front_rank.scatter_reduce_(0, pixels, ranks[mask_indices[run]], "amin")
        return functional.pad(order + 1, (0, 1))[front_rank].view(size)


def _cut_at_columns(table: np.ndarray, height: int) -> np.ndarray:
    """One run for each column of the spans whose bottoms lie past `height`. Such spans are few."""
    (long,) = (table[3] > height).nonzero()
    pieces = (table[3, long] + height - 1) // height
    copies = np.ones(table.shape[1], np.int64)
    copies[long] = pieces
    table = table.take(np.arange(len(copies)).repeat(copies), axis=1)
    numbers = np.arange(pieces.sum())
    column_offsets = numbers - (pieces.cumsum() - pieces).repeat(pieces)
    positions = numbers + (long - np.arange(len(long))).repeat(pieces)
    _, columns, tops, bottoms = table
    columns[positions] += column_offsets
    tops[positions[column_offsets > 0]] = 0
    bottoms[positions] = np.minimum(bottoms[positions] - column_offsets * height, height)
    return table


def _areas(table: np.ndarray, count: int) -> np.ndarray:
    """A mask's runs lie together, so they are summed as a range, which is several times as fast as by index."""
    mask_indices, _, tops, bottoms = table
    bounds = mask_indices.searchsorted(np.arange(count + 1))
    (filled,) = (bounds[:-1] < bounds[1:]).nonzero()
    areas = np.zeros(count, np.int64)
    areas[filled] = np.add.reduceat(bottoms - tops, bounds[filled])
    return areas


def _painted(firsts: np.ndarray, lengths: np.ndarray, width: int, pixels: int) -> Tensor:
    """Flat boolean masks in which runs go down from `firsts`. All runs are painted a row at a time."""
    # numpy leaves it to the system to zero the memory, which it does only for the pages in use.
    masks = np.zeros(pixels, bool)
    order = np.argsort(-lengths, kind="stable")
    firsts = firsts[order]
    for row, longer_runs in enumerate(len(lengths) - np.bincount(lengths).cumsum()[:-1]):
        masks[row * width :][firsts[:longer_runs]] = True
    return torch.from_numpy(masks)


def _run_table(masks: Tensor) -> Tensor:
    """The `RleMasks.table` of boolean (N, H, W).

    Every pixel is read once, to find the rows in use. Only those rows are read again, as words of eight pixels.
    """
    height, width = masks.shape[1:]
    rows = masks.reshape(-1, width).view(torch.uint8)
    used_rows = rows.amax(1).nonzero()[:, 0]
    words = rows.index_select(0, used_rows)
    if width % 8:
        words = functional.pad(words, (0, -width % 8))
    words = words.view(torch.int64)
    words_per_row = words.shape[1]
    words = words.view(-1)

    filled = words.bool().nonzero()[:, 0]
    filled_words = take(words, filled)
    word_rows = filled // words_per_row
    # 1 where a used row lies directly below the one before it, in the same mask.
    adjoins = functional.pad((used_rows.diff() == 1) & (used_rows[1:] % height != 0), (1, 1)).long()
    # A position counts pixels down the columns, mask after mask.
    row_positions = used_rows // height * width * height + used_rows % height
    word_positions = take(row_positions, word_rows) + (filled - word_rows * words_per_row) * (8 * height)

    def edge_positions(has_neighbour: Tensor, step: int) -> Tensor:
        """The sorted positions of the set pixels whose neighbour, `step` words away, is clear."""
        neighbours = take(words, filled.add(has_neighbour, alpha=step)).mul_(has_neighbour)
        edges = neighbours.bitwise_not_().bitwise_and_(filled_words)
        edge_words = edges.nonzero()[:, 0]
        pixels = take(edges, edge_words).view(torch.uint8).nonzero()[:, 0]
        return sort_values(take(take(word_positions, edge_words), pixels >> 3) + (pixels & 7) * height)

    # A run starts where the pixel above is clear, and ends where the one below is.
    firsts = edge_positions(take(adjoins, word_rows), -words_per_row)
    lasts = edge_positions(take(adjoins[1:], word_rows), words_per_row)
    columns = firsts // height
    return torch.stack([columns // width, columns % width, firsts - columns * height, lasts + 1 - columns * height])
