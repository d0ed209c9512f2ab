"""Boundary IoU (Cheng et al. 2021): IoU counted only near the outlines."""

import math
from typing import Any

import torch
from torch import Tensor

from ..data.sample import Sample
from ..errors import UserError, require_between
from ..inference.semantic import SemanticPrediction
from ..labels import LabelSpace
from .base import MetricCallback


def band_width(height: int, width: int, ratio: float) -> int:
    return max(1, round(ratio * math.hypot(height, width)))


def _unbroken(labels: Tensor, usable: Tensor, reach: int) -> Tensor:
    """Where the `reach` pixels to either side are in the image, usable, and of the same label."""
    breaks = (labels[:, 1:] != labels[:, :-1]) | ~usable[:, 1:] | ~usable[:, :-1]
    runs = torch.nn.functional.pad(breaks.cumsum(1, dtype=torch.int32), (1, 0))
    result = torch.zeros_like(usable)
    if labels.shape[1] > 2 * reach:
        result[:, reach:-reach] = runs[:, 2 * reach :] == runs[:, : -2 * reach]
    return result


def band(labels: Tensor, reach: int) -> Tensor:
    """Each class's mask minus its erosion by a square, for all classes at once and at one cost for any `reach`."""
    along_rows = _unbroken(labels, torch.ones_like(labels, dtype=torch.bool), reach)
    return ~_unbroken(labels.T.contiguous(), along_rows.T.contiguous(), reach).T


class BoundaryIoU(MetricCallback):
    """A record holds, for each class, the pixels in both bands, in the truth's, and in the prediction's."""

    name = "boundary"

    def __init__(self, labels: LabelSpace, ratio: float = 0.02) -> None:
        require_between("metrics.extra.boundary.ratio", ratio, 0, 1)
        self.labels, self.ratio = labels, ratio

    def settings(self) -> dict[str, Any]:
        return {"boundary_ratio": self.ratio}

    def record(self, sample: Sample, prediction: Any) -> Any:
        if not isinstance(prediction, SemanticPrediction):
            raise UserError("metrics=boundary is for semantic datasets only. Leave it out.")
        void, truth = self.labels.void, sample.truth
        # What is predicted on ignored pixels must not matter, so both masks end where the labels do.
        predicted = prediction.labels.masked_fill(truth == void, void)
        reach = band_width(truth.shape[0], truth.shape[1], self.ratio)
        near_truth, near_predicted = (labels.masked_fill(~band(labels, reach), void) for labels in (truth, predicted))
        both = near_truth.masked_fill(near_truth != near_predicted, void)
        counts = [torch.bincount(part.flatten(), minlength=void + 1) for part in (both, near_truth, near_predicted)]
        return torch.stack(counts)[:, :void].tolist()
