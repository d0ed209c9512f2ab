"""Boundary IoU, read from the counts of each image's bands."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .semantic import class_iou
from .statistic import Pooled, Record, Scores, Scoring, defined_mean


def _read(totals: np.ndarray) -> Scores:
    iou = class_iou(totals)
    return {"boundary_miou": defined_mean(iou), "class.boundary_iou": iou}


def score(records: Sequence[Record], protocol: Mapping[str, Any]) -> Scoring:
    return Scoring([Pooled(np.array([record["boundary"] for record in records], np.float64), _read)])
