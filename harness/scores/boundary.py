"""Boundary IoU, read from the counts of each image's bands."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..labels import LabelSpace
from ..schema import MetricInfo, Record, RunProtocol, metric_part
from .semantic import class_iou
from .statistic import Pooled, Scores, Scoring, defined_mean

METRICS = {
    "boundary_miou": MetricInfo("Boundary mIoU", prominence="secondary"),
    "class.boundary_iou": MetricInfo("Boundary IoU", prominence="secondary"),
}


def _scores_from_counts(in_mean: list[int], totals: np.ndarray) -> Scores:
    iou = class_iou(totals)
    return {"boundary_miou": defined_mean(iou.take(in_mean, axis=-1)), "class.boundary_iou": iou}


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    counts = np.array([metric_part(record, "boundary") for record in records], np.float64)  # (images, 3, classes)
    in_mean = LabelSpace.from_description(protocol["labels"]).in_mean
    return Scoring([Pooled(counts, partial(_scores_from_counts, in_mean))])
