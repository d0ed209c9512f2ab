"""An image's confusion matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..data.sample import Sample
from ..inference.semantic import SemanticPrediction
from ..labels import LabelSpace
from ..schema import with_metric_part
from .base import MetricCallback, SampleOutput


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


class Confusion(MetricCallback):
    """Row and column `labels.void` hold the ignored pixels and the predictions of the ignored value."""

    name = "confusion"

    def __init__(self, labels: LabelSpace) -> None:
        self.size = labels.void + 1

    def record(self, sample: Sample, prediction: SemanticPrediction) -> Any:
        return sparse_cells(count_pairs([sample.truth], [prediction.labels], self.size)[0].cpu())

    def add_to(self, batch: Sequence[SampleOutput]) -> None:
        """The whole batch at once, so that the host does not wait for the device at each image."""
        if batch:
            truths = [output.sample.truth for output in batch]
            predictions = [output.prediction.labels for output in batch]
            for output, matrix in zip(batch, count_pairs(truths, predictions, self.size).cpu(), strict=True):
                output.record = with_metric_part(output.record, self.name, sparse_cells(matrix))
