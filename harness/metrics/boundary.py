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


def _erode_rows(labels: Tensor, valid: Tensor, radius: int) -> Tensor:
    """Boolean (H, W): where the `radius` pixels to the left and right are in the image, valid and of the same label."""
    breaks = (labels[:, 1:] != labels[:, :-1]) | ~valid[:, 1:] | ~valid[:, :-1]
    run_ids = torch.nn.functional.pad(breaks.cumsum(1, dtype=torch.int32), (1, 0))
    interior = torch.zeros_like(valid)
    if labels.shape[1] > 2 * radius:
        interior[:, radius:-radius] = run_ids[:, 2 * radius :] == run_ids[:, : -2 * radius]
    return interior


def band(labels: Tensor, radius: int) -> Tensor:
    """Each class's mask minus its erosion by a square, for all classes at once and at one cost for any `radius`."""
    row_interior = _erode_rows(labels, torch.ones_like(labels, dtype=torch.bool), radius)
    interior = _erode_rows(labels.T.contiguous(), row_interior.T.contiguous(), radius).T
    return ~interior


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
        radius = band_width(truth.shape[0], truth.shape[1], self.ratio)
        truth_band = truth.masked_fill(~band(truth, radius), void)
        predicted_band = predicted.masked_fill(~band(predicted, radius), void)
        both = truth_band.masked_fill(truth_band != predicted_band, void)
        counts = [torch.bincount(mask.flatten(), minlength=void + 1) for mask in (both, truth_band, predicted_band)]
        return torch.stack(counts)[:, :void].tolist()
