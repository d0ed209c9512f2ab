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


def _histogram(bins: Tensor, size: int, right: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's bin, with one more for the ignored pixels; and (2, size) counts of all and of the right."""
    bins = bins.masked_fill(~scored, size)
    counts = torch.bincount(bins * 2 + right, minlength=2 * size + 2).view(-1, 2)[:size]
    return bins, torch.stack([counts.sum(dim=1), counts[:, 1]])


class Calibration(MetricCallback):
    """A record holds `bins` (pixels, right ones, summed confidence) and `levels` (pixels, right ones)."""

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
            raise UserError("metrics=calibration needs a live semantic model. Leave it out.")
        confidence = prediction.confidence.flatten().float()
        right, scored = (prediction.labels == sample.truth).flatten(), (sample.truth != self.labels.void).flatten()
        even = (confidence * self.bins).long().clamp_(max=self.bins - 1)
        even, bins = _histogram(even, self.bins, right, scored)
        sums = even.new_zeros(self.bins + 1).index_add_(0, even, (confidence * UNIT).round_().long())
        steps = torch.bucketize(confidence, confidence.new_tensor(LEVELS), right=True)
        _, levels = _histogram(steps, len(LEVELS) + 1, right, scored)
        return {"bins": torch.cat([bins, sums[None, :-1]]).tolist(), "levels": levels.tolist()}
