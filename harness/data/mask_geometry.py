"""Resizing, rotating, cropping and flipping masks, as integer (N, H, W) or as `RleMasks` on the host.

Both forms end with the same pixels. `RleMasks` never become one full-size mask per object on the way.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from .rle_masks import RleMasks, expand_ranges

Masks = TypeVar("Masks", Tensor, RleMasks)

_SMALL_OUTPUT = 128
"""Up to this sum of height and width, torch resizes with another kernel, which breaks ties differently."""


def resize_masks(masks: Masks, size: Sequence[int]) -> Masks:
    from torchvision.transforms import InterpolationMode, v2

    if isinstance(masks, Tensor):
        return v2.functional.resize(masks, list(size), InterpolationMode.NEAREST_EXACT)

    def sources(old_side: int, new_side: int, other_side: int) -> np.ndarray:
        positions = torch.arange(old_side, dtype=torch.float32).view(1, 1, -1)
        return resize_masks(positions, [min(other_side, _SMALL_OUTPUT), new_side])[0, 0].long().numpy()

    height, width = size
    return _sampled(masks, sources(masks.size[0], height, width), sources(masks.size[1], width, height))


def rotate_masks(masks: Masks, angle: float, fill: int) -> Masks:
    """`fill` is the value in the corners that open. `RleMasks` are empty there."""
    from torchvision.transforms import InterpolationMode, v2

    if isinstance(masks, Tensor):
        return v2.functional.rotate(masks, angle, InterpolationMode.NEAREST, fill=[fill])
    return _resampled(masks, lambda regions: rotate_masks(regions, angle, 0))


def crop_masks(masks: Masks, rows: slice, columns: slice) -> Masks:
    if isinstance(masks, Tensor):
        return masks[:, rows, columns]
    return _sampled(masks, np.arange(masks.size[0])[rows], np.arange(masks.size[1])[columns])


def flip_masks(masks: Masks, vertically: bool) -> Masks:
    if isinstance(masks, Tensor):
        return masks.flip(-2 if vertically else -1)
    mask_indices, columns, tops, bottoms = masks.table.numpy()
    height, width = masks.size
    if vertically:
        tops, bottoms = height - bottoms, height - tops
    else:
        columns = width - 1 - columns
    return _in_order(RleMasks.of([mask_indices, columns, tops, bottoms], masks.count, masks.size))


def _sampled(masks: RleMasks, rows: np.ndarray, columns: np.ndarray) -> RleMasks:
    """The masks at these rows and columns. Both ascend, and may repeat or skip."""
    mask_indices, old_columns, tops, bottoms = masks.table.numpy()
    # Where each edge between two old rows or columns comes to lie.
    row_edges = rows.searchsorted(np.arange(masks.size[0] + 1))
    column_edges = columns.searchsorted(np.arange(masks.size[1] + 1))
    tops, bottoms = row_edges[tops], row_edges[bottoms]
    copies = np.diff(column_edges)[old_columns] * (tops < bottoms)
    runs, new_columns = _expand_ranges(column_edges[old_columns], copies)
    table = [mask_indices[runs], new_columns, tops[runs], bottoms[runs]]
    return _in_order(RleMasks.of(table, masks.count, (len(rows), len(columns))))


def _resampled(masks: RleMasks, resample: Callable[[Tensor], Tensor]) -> RleMasks:
    """`resample` moves the pixels of a (1, H, W) map, and fills with 0. One map stands for all the masks."""
    regions, masks_of_region = _region_map(masks)
    moved = resample(torch.from_numpy(regions)[None])[0].numpy()
    column_major = moved.T.ravel()
    edges = np.concatenate([[0], np.flatnonzero(column_major[1:] != column_major[:-1]) + 1, [moved.size]])
    span_regions = column_major[edges[:-1]].astype(np.int64)
    sizes = np.array([len(members) for members in masks_of_region])
    spans, positions = _expand_ranges((sizes.cumsum() - sizes)[span_regions], sizes[span_regions])
    mask_indices = np.array([index for members in masks_of_region for index in members], np.int64)[positions]
    size = (moved.shape[0], moved.shape[1])
    return _in_order(RleMasks.from_spans(mask_indices, edges[spans], edges[spans + 1], masks.count, size))


def _region_map(masks: RleMasks) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """A number for each pixel, (H, W), and the masks that cover the pixels of each number. 0 has none."""
    mask_indices, columns, tops, bottoms = masks.table.numpy()
    height, width = masks.size
    starts, ends = columns * height + tops, columns * height + bottoms
    # Between two neighbouring edges, the same masks cover every pixel.
    edges = np.unique(np.concatenate([starts, ends, [0, height * width]]))
    first_spans = edges.searchsorted(starts)
    runs, spans = _expand_ranges(first_spans, edges.searchsorted(ends) - first_spans)
    spans_by_mask = np.split(spans, mask_indices[runs].searchsorted(np.arange(1, masks.count)))
    span_regions = np.zeros(len(edges) - 1, np.int32)
    masks_of_region: list[tuple[int, ...]] = [()]
    for mask_index, covered in enumerate(spans_by_mask):
        divided, positions = np.unique(span_regions[covered], return_inverse=True)
        span_regions[covered] = len(masks_of_region) + positions
        masks_of_region += [(*masks_of_region[region], mask_index) for region in divided]
    return span_regions.repeat(np.diff(edges)).reshape(width, height).T, masks_of_region


def _expand_ranges(firsts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    range_indices, numbers = expand_ranges(torch.from_numpy(firsts), torch.from_numpy(lengths))
    return range_indices.numpy(), numbers.numpy()


def _in_order(masks: RleMasks) -> RleMasks:
    """Sort the runs, and join those that touch."""
    mask_indices, columns, tops, bottoms = masks.table.numpy()
    # The extra row keeps the end of one column apart from the start of the next.
    column_starts = (mask_indices * masks.size[1] + columns) * (masks.size[0] + 1)
    starts, ends = column_starts + tops, column_starts + bottoms
    order = np.argsort(starts, kind="stable")
    is_first = np.ones(len(order), bool)
    is_first[1:] = starts[order[1:]] > ends[order[:-1]]
    firsts, lasts = order[is_first], order[np.roll(is_first, -1)]
    return RleMasks.of([mask_indices[firsts], columns[firsts], tops[firsts], bottoms[lasts]], masks.count, masks.size)
