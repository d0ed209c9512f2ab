"""Histograms of a model's confidence, and of how often it was right."""

from typing import Any

import torch
from torch import Tensor

from ..data.sample import Sample
from ..errors import UserError, require_between, require_whole
from ..inference.semantic import SemanticPrediction
from ..labels import LabelSpace
from ..scores.calibration import LEVELS, UNIT
from .base import MetricCallback


def _histogram(pixel_bins: Tensor, size: int, correct: Tensor) -> Tensor:
    """(2, size): each bin's pixels, and its correct ones. The extra bin `size` is left out."""
    wrong_and_correct = torch.bincount(pixel_bins * 2 + correct, minlength=2 * size + 2).view(-1, 2)[:size]
    return torch.stack([wrong_and_correct.sum(dim=1), wrong_and_correct[:, 1]])


class Calibration(MetricCallback):
    """A record holds `bins` (pixels, correct ones, summed confidence) and `levels` (pixels, correct ones)."""

    name = "calibration"
    needs = frozenset({"confidence"})

    def __init__(self, labels: LabelSpace, bins: int = 15) -> None:
        require_whole("metrics.extra.calibration.bins", bins)
        require_between("metrics.extra.calibration.bins", bins, 1, 1000)
        self.labels, self.bins = labels, bins

    def settings(self) -> dict[str, Any]:
        return {"calibration_bins": self.bins}

    def record(self, sample: Sample, prediction: Any) -> Any:
        if not isinstance(prediction, SemanticPrediction) or prediction.confidence is None:
            raise UserError(
                "metrics=calibration needs class probabilities, from a semantic model or saved as arrays. Leave it out."
            )
        confidence = prediction.confidence.flatten().float()
        correct = (prediction.labels == sample.truth).flatten()
        ignored = (sample.truth == self.labels.void).flatten()

        # Bins of equal width, for ECE. In both histograms, the ignored pixels go into an extra bin at the end.
        pixel_bins = (confidence * self.bins).long().clamp_(max=self.bins - 1).masked_fill(ignored, self.bins)
        bin_counts = _histogram(pixel_bins, self.bins, correct)
        fixed_point = (confidence * UNIT).round_().long()
        confidence_sums = pixel_bins.new_zeros(self.bins + 1).index_add_(0, pixel_bins, fixed_point)

        # The levels of the coverage curve.
        levels = len(LEVELS) + 1
        pixel_levels = torch.bucketize(confidence, confidence.new_tensor(LEVELS), right=True)
        level_counts = _histogram(pixel_levels.masked_fill(ignored, levels), levels, correct)
        return {"bins": torch.cat([bin_counts, confidence_sums[None, :-1]]).tolist(), "levels": level_counts.tolist()}
