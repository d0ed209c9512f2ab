"""An image's confusion matrix."""

from typing import Any

import torch
from torch import Tensor

from ..data.sample import Sample
from ..inference.semantic import SemanticPrediction
from ..labels import LabelSpace
from .base import MetricCallback


def count_pairs(truth: Tensor, predicted: Tensor, size: int) -> Tensor:
    """The int64 (size, size) counts of (truth, prediction) pairs."""
    # The narrowest type in which the cell index cannot wrap.
    dtype = torch.int16 if size * size <= 2**15 else torch.int32
    cells = truth.flatten().to(dtype, copy=True).mul_(size).add_(predicted.flatten())
    return torch.bincount(cells, minlength=size * size).view(size, size)


def sparse_cells(matrix: Tensor) -> list[list[int]]:
    """`[truth, prediction, count]` for each cell that is not zero."""
    where = matrix.nonzero()
    return torch.cat([where, matrix[where[:, 0], where[:, 1], None]], dim=1).tolist()


class Confusion(MetricCallback):
    """Row and column `labels.void` hold the ignored pixels and the predictions of the ignored value."""

    name = "confusion"

    def __init__(self, labels: LabelSpace) -> None:
        self.size = labels.void + 1

    def record(self, sample: Sample, prediction: SemanticPrediction) -> Any:
        return sparse_cells(count_pairs(sample.truth, prediction.labels, self.size))
