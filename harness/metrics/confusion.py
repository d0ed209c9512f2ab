"""An image's confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.sample import Sample
from ..inference.semantic import SemanticPrediction
from ..labels import LabelSpace
from ..schema import with_metric_part
from .base import MetricCallback, SampleOutput

# Where runs are shorter than this, as in an untrained model's noise, it is faster to count each pixel.
_SHORTEST_MEAN_RUN = 8


def _index_dtype(cell_count: int) -> torch.dtype:
    """The narrowest type in which a cell's index cannot wrap."""
    if cell_count <= 2**15:
        return torch.int16
    if cell_count <= 2**31:
        return torch.int32
    return torch.int64


def count_pairs(truths: Sequence[Tensor], predictions: Sequence[Tensor], size: int) -> Tensor:
    """The int64 (images, size, size) counts of (truth, prediction) pairs, in one `bincount`."""
    cell_count = len(truths) * size * size
    lengths = [truth.numel() for truth in truths]
    cells = truths[0].new_empty(sum(lengths), dtype=_index_dtype(cell_count))
    per_image = zip(cells.split(lengths), truths, predictions, strict=True)
    for image, (image_cells, truth, predicted) in enumerate(per_image):
        # Each pixel's cell is (image * size + truth) * size + predicted, computed in place.
        image_cells.view(truth.shape).copy_(truth).add_(image * size).mul_(size).add_(predicted)
    return torch.bincount(cells, minlength=cell_count).view(-1, size, size)


def sparse_cells(matrix: Tensor) -> list[list[int]]:
    """`[truth, prediction, count]` for each cell that is not zero."""
    cells = matrix.nonzero()
    counts = matrix[cells[:, 0], cells[:, 1], None]
    return torch.cat([cells, counts], dim=1).tolist()


def confusion_cells(truth: Tensor, prediction: Tensor, size: int) -> list[list[int]]:
    """One image's `sparse_cells`. On the CPU, each run of pixels in which neither mask changes is counted at once."""
    if truth.is_cpu and truth.shape == prediction.shape and truth.numel():
        truths, predictions = truth.numpy().ravel(), prediction.numpy().ravel()
        ends_run = np.ones(len(truths), bool)
        np.not_equal(truths[:-1], truths[1:], out=ends_run[:-1])
        ends_run[:-1] |= predictions[:-1] != predictions[1:]
        # With many classes, a dense matrix would cost more than the pixels do.
        if np.count_nonzero(ends_run) * _SHORTEST_MEAN_RUN <= len(truths) + size * size:
            ends = np.flatnonzero(ends_run)
            return _add_up_runs(truths[ends], predictions[ends], np.diff(ends, prepend=-1), size)
    return sparse_cells(count_pairs([truth], [prediction], size)[0].cpu())


def _add_up_runs(truths: np.ndarray, predictions: np.ndarray, lengths: np.ndarray, size: int) -> list[list[int]]:
    run_cells = np.ravel_multi_index((truths, predictions), (size, size))
    # The weights make the sums float64, which is exact up to 2**53 pixels.
    if size * size <= 16 * len(lengths):
        counts = np.bincount(run_cells, lengths)
        cells = np.flatnonzero(counts)
        counts = counts[cells]
    else:
        cells, positions = np.unique(run_cells, return_inverse=True)
        counts = np.bincount(positions, lengths)
    return np.stack([*np.divmod(cells, size), counts.astype(np.int64)], axis=1).tolist()


class Confusion(MetricCallback):
    """Row and column `labels.void` hold the ignored pixels and the predictions of the ignored value."""

    name = "confusion"
    runs_in_loader = True

    def __init__(self, labels: LabelSpace) -> None:
        self.size = labels.void + 1

    def record(self, sample: Sample, prediction: SemanticPrediction) -> Any:
        return confusion_cells(sample.truth, prediction.labels, self.size)

    def add_to(self, batch: Sequence[SampleOutput]) -> None:
        """On a GPU the whole batch at once, so that the host does not wait for the device at each image."""
        truths = [output.sample.truth for output in batch]
        if all(truth.is_cpu for truth in truths):
            super().add_to(batch)
            return
        predictions = [output.prediction.labels for output in batch]
        for output, matrix in zip(batch, count_pairs(truths, predictions, self.size).cpu(), strict=True):
            output.record = with_metric_part(output.record, self.name, sparse_cells(matrix))
