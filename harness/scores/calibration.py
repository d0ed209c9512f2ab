"""Whether a model's confidence can be believed, read from each image's histograms of it."""

from collections.abc import Sequence

import numpy as np

from ..schema import MetricInfo, Record, RunProtocol, metric_part
from .statistic import Pooled, Scores, Scoring, ratio

UNIT = 2**20
"""Confidences are summed as whole numbers of this many parts, so that the order cannot matter."""
LEVELS = (*np.linspace(0.025, 0.9, 36).tolist(), *(1 - np.geomspace(0.1, 1e-6, 28)[1:]).tolist())
"""The steps of the coverage curve. They crowd towards 1, as confidences do."""
_COVERAGES = (90, 75, 50)
METRICS = {
    "ece": MetricInfo("ECE", direction="lower", prominence="secondary"),
    **{f"accuracy_at_{share}": MetricInfo(f"accuracy, surest {share}% of pixels") for share in _COVERAGES},
}


def _read_error(totals: np.ndarray) -> Scores:
    pixels, right, confidence = np.moveaxis(totals, -2, 0)
    return {"ece": ratio(np.abs(right - confidence / UNIT).sum(axis=-1), pixels.sum(axis=-1))}


def _read_coverage(totals: np.ndarray) -> Scores:
    pixels, right = np.moveaxis(totals[..., ::-1], -2, 0)
    surer, scores = pixels.cumsum(axis=-1) - pixels, {}
    for coverage in _COVERAGES:
        wanted = pixels.sum(axis=-1, keepdims=True) * coverage / 100
        # The step in which the cut falls counts in proportion.
        kept = np.clip(ratio(wanted - surer, pixels, empty=0), 0, 1)
        scores[f"accuracy_at_{coverage}"] = ratio((kept * right).sum(axis=-1), wanted[..., 0])
    return scores


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    histograms = [metric_part(record, "calibration") for record in records]
    bins, levels = (np.array([part[key] for part in histograms], np.float64) for key in ("bins", "levels"))
    pixels, right, confidence = bins.sum(axis=0)
    edges = np.linspace(0, 1, len(pixels) + 1)
    columns = {"low": edges[:-1], "high": edges[1:], "pixels": pixels.astype(np.int64)}
    columns |= {"accuracy": ratio(right, pixels), "confidence": ratio(confidence / UNIT, pixels)}
    steps = levels.sum(axis=0)[:, ::-1]
    filled = steps[0] > 0
    kept, kept_right = steps.cumsum(axis=1)[:, filled]
    curve = {
        "threshold": np.array([0, *LEVELS])[::-1][filled],
        "coverage": kept / pixels.sum(),
        "accuracy": kept_right / kept,
    }
    shown = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return Scoring(
        [Pooled(bins, _read_error), Pooled(levels, _read_coverage)],
        {"calibration": {"bins": shown, "curve": curve}},
    )
