"""Expected calibration error (ECE) and accuracy by coverage, read from each image's histograms of confidence."""

from collections.abc import Sequence

import numpy as np

from ..schema import MetricInfo, Record, RunProtocol, metric_part
from .statistic import Pooled, Scores, Scoring, ratio

UNIT = 2**20
"""Confidences are summed as whole multiples of 1 / UNIT, so that the order cannot matter."""
LEVELS = (*np.linspace(0.025, 0.9, 36).tolist(), *(1 - np.geomspace(0.1, 1e-6, 28)[1:]).tolist())
"""The confidence thresholds of the coverage curve. They are denser near 1, as confidences are."""
_COVERAGES = (90, 75, 50)
METRICS = {
    "ece": MetricInfo("ECE", direction="lower", prominence="secondary"),
    **{f"accuracy_at_{share}": MetricInfo(f"accuracy, most confident {share}% of pixels") for share in _COVERAGES},
}


def _read_ece(totals: np.ndarray) -> Scores:
    """From (M, 3, bins) totals."""
    pixels, correct, confidence = np.moveaxis(totals, -2, 0)
    return {"ece": ratio(np.abs(correct - confidence / UNIT).sum(axis=-1), pixels.sum(axis=-1))}


def _read_coverage(totals: np.ndarray) -> Scores:
    """The accuracy on the most confident pixels, from (M, 2, levels) totals."""
    pixels, correct = np.moveaxis(totals[..., ::-1], -2, 0)  # The most confident level comes first.
    more_confident = pixels.cumsum(axis=-1) - pixels
    scores = {}
    for coverage in _COVERAGES:
        covered = pixels.sum(axis=-1, keepdims=True) * coverage / 100
        # The level in which the cut falls counts in proportion.
        share_kept = np.clip(ratio(covered - more_confident, pixels, empty=0), 0, 1)
        scores[f"accuracy_at_{coverage}"] = ratio((share_kept * correct).sum(axis=-1), covered[..., 0])
    return scores


def _reliability_bins(totals: np.ndarray) -> list[dict[str, float]]:
    """The rows of the reliability diagram, from (3, bins) totals."""
    pixels, correct, confidence = totals
    edges = np.linspace(0, 1, len(pixels) + 1)
    columns = {
        "low": edges[:-1],
        "high": edges[1:],
        "pixels": pixels.astype(np.int64),
        "accuracy": ratio(correct, pixels),
        "confidence": ratio(confidence / UNIT, pixels),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _coverage_curve(totals: np.ndarray, all_pixels: float) -> dict[str, np.ndarray]:
    """Coverage and accuracy at falling thresholds, from (2, levels) totals. Levels without a pixel are left out."""
    most_confident_first = totals[:, ::-1]
    has_pixels = most_confident_first[0] > 0
    kept, kept_correct = most_confident_first.cumsum(axis=1)[:, has_pixels]
    return {
        "threshold": np.array([0, *LEVELS])[::-1][has_pixels],
        "coverage": kept / all_pixels,
        "accuracy": kept_correct / kept,
    }


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    histograms = [metric_part(record, "calibration") for record in records]
    bins = np.array([histogram["bins"] for histogram in histograms], np.float64)  # (images, 3, bins)
    levels = np.array([histogram["levels"] for histogram in histograms], np.float64)  # (images, 2, levels)
    bin_totals = bins.sum(axis=0)
    curve = _coverage_curve(levels.sum(axis=0), all_pixels=bin_totals[0].sum())
    return Scoring(
        statistics=[Pooled(bins, _read_ece), Pooled(levels, _read_coverage)],
        details={"calibration": {"bins": _reliability_bins(bin_totals), "curve": curve}},
    )
