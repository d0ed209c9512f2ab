"""Boundary IoU, read from the counts of each image's bands."""

from collections.abc import Sequence

import numpy as np

from ..schema import MetricInfo, Record, RunProtocol, metric_part
from .semantic import class_iou
from .statistic import Pooled, Scores, Scoring, defined_mean

METRICS = {
    "boundary_miou": MetricInfo("Boundary mIoU", prominence="secondary"),
    "class.boundary_iou": MetricInfo("Boundary IoU", prominence="secondary"),
}


def _scores_from_counts(totals: np.ndarray) -> Scores:
    iou = class_iou(totals)
    return {"boundary_miou": defined_mean(iou), "class.boundary_iou": iou}


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    counts = np.array([metric_part(record, "boundary") for record in records], np.float64)  # (images, 3, classes)
    return Scoring([Pooled(counts, _scores_from_counts)])
