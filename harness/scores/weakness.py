"""Whether a model does worse on some subsets of the images, once their classes and their groups are allowed for.

A subset's pooled score is no evidence, since it depends on which classes and sites the subset holds. So each image's
score on a class is set against the same class in the other images of its group.
"""

from dataclasses import dataclass

import numpy as np

from .jackknife import sum_by_unit
from .statistic import ratio

SIGNIFICANCE = 0.05
FEWEST_RUNS = 8
"""With fewer, hardly any outcome would be significant."""
_RUNS, _SHORTEST_RUN, _MOST_RUNS = 20, 3, 200
_DRAWS = 9999


@dataclass(frozen=True)
class Gaps:
    """For each subset. Both are NaN where there is too little to compare."""

    gap: np.ndarray
    """The score in the subset minus that outside it, for the same class and group."""
    p_value: np.ndarray
    """One-sided, and corrected for the number of subsets."""


def _correlation_length(residuals: np.ndarray, units: np.ndarray) -> int:
    """How many consecutive images of a group count for one, if the (images, classes) residuals are an AR(1) series."""
    order = np.argsort(units, kind="stable")
    earlier, later = residuals[order[:-1]], residuals[order[1:]]
    paired = (earlier != 0) & (later != 0) & (np.diff(units[order]) == 0)[:, None]
    earlier, later = earlier[paired], later[paired]
    return round(float(ratio(np.square(earlier + later).sum(), np.square(earlier - later).sum(), empty=1)))


def _runs_of(units: np.ndarray, correlation_length: int) -> np.ndarray:
    """Each image's run: consecutive images of one group, which may be alike as the frames of a video are."""
    length = max(_SHORTEST_RUN, len(units) // _RUNS, correlation_length)
    order, sizes = np.argsort(units, kind="stable"), np.bincount(units)
    runs_per_group = np.maximum(sizes // length, 1)
    group = units[order]
    place_in_group = np.arange(len(units)) - (np.cumsum(sizes) - sizes)[group]
    first_run = (np.cumsum(runs_per_group) - runs_per_group)[group]
    runs = np.empty_like(units)
    runs[order] = first_run + place_in_group * runs_per_group[group] // sizes[group]
    return runs % _MOST_RUNS


def _centred(values: np.ndarray, present: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(images, classes): the values minus their mean over the same group and class, and 0 where not `present`."""
    values = np.where(present, values, 0.0)
    means = ratio(sum_by_unit(values, units), sum_by_unit(present.astype(np.int64), units), empty=0)
    return np.where(present, values - means[units], 0.0)


def adjusted_gaps(class_scores: np.ndarray, subsets: np.ndarray, units: np.ndarray) -> Gaps:
    """`class_scores` is (images, classes), NaN where an image lacks the class. `subsets` is boolean (M, images).

    `units` numbers each image's group from 0. The gap is the subset's coefficient in a regression with an intercept
    for each group and class. Its test flips the signs of whole runs of images, and takes the most extreme subset of
    each draw as the null (Westfall and Young's max-T).
    """
    present = ~np.isnan(class_scores)
    residuals = _centred(class_scores, present, units)
    # Rounding error must not count as evidence, as the statistic has no scale.
    residuals[np.abs(residuals) < 1e-12] = 0
    runs = _runs_of(units, _correlation_length(residuals, units))
    evidence, weights = np.zeros((2, len(subsets), runs.max() + 1))
    for row, members in enumerate(subsets):
        membership = _centred(members[:, None], present, units)
        evidence[row] = np.bincount(runs, (membership * residuals).sum(axis=1))
        weights[row] = np.bincount(runs, np.square(membership).sum(axis=1))
    testable = np.count_nonzero(weights, axis=1) >= FEWEST_RUNS
    standardised = ratio(evidence, np.linalg.norm(evidence, axis=1, keepdims=True), empty=0)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, evidence.shape[1]))
    lowest = (signs @ standardised[testable].T).min(axis=1, initial=np.inf)
    as_low = (lowest[:, None] <= standardised.sum(axis=1) + 1e-12).sum(axis=0)
    gap = ratio(evidence.sum(axis=1), weights.sum(axis=1))
    return Gaps(np.where(testable, gap, np.nan), np.where(testable, (1 + as_low) / (1 + _DRAWS), np.nan))
