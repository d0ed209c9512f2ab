"""Boundary IoU, read from the counts of each image's bands."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..labels import LabelSpace
from ..schema import MetricInfo, Record, RunProtocol, metric_part
from .class_cells import ClassCells
from .class_pooled import ClassPooled, OverClasses
from .semantic import class_iou, class_mask
from .statistic import Scores, Scoring

METRICS = {
    "boundary_miou": MetricInfo("Boundary mIoU", prominence="secondary"),
    "class.boundary_iou": MetricInfo("Boundary IoU", prominence="secondary"),
}


def _scores_from_counts(in_mean: np.ndarray, counts: np.ndarray, over: OverClasses) -> Scores:
    iou = class_iou(counts)
    return {"boundary_miou": over.mean(iou, in_mean), "class.boundary_iou": iou}


def _band_counts(records: Sequence[Record], classes: int) -> ClassCells:
    """Each record has (3, classes) counts, of which most are 0 where there are many classes."""
    labels, values = [], []
    for record in records:
        counts = np.array(metric_part(record, "boundary"), np.float64)
        labels.append(np.flatnonzero(counts.any(axis=0)))
        values.append(counts[:, labels[-1]])
    image = np.arange(len(records)).repeat([len(of_image) for of_image in labels])
    return ClassCells(len(records), classes, image, np.concatenate(labels), np.concatenate(values, axis=1))


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    labels = LabelSpace.from_description(protocol["labels"])
    return Scoring([ClassPooled(_band_counts(records, len(labels)), partial(_scores_from_counts, class_mask(labels)))])
