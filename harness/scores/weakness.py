"""Whether a model does worse on some subsets of the images, once their classes and their groups are allowed for.

A subset's pooled score is no evidence, since it depends on which classes and sites the subset holds. So each image's
score on a class is set against the same class in the other images of its group.
"""

from dataclasses import dataclass

import numpy as np

from .class_cells import ClassCells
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


def _correlation_length(residuals: ClassCells, units: np.ndarray) -> int:
    """How many consecutive images of a group count for one, if each class's residuals are an AR(1) series."""
    # Images take their places group by group, with a gap between two groups.
    place = np.argsort(np.argsort(units, kind="stable")) + units
    cells = residuals.where(residuals.values[0] != 0)
    order = np.lexsort((place[cells.image], cells.label))
    values = cells.values[0, order]
    paired = (np.diff(cells.label[order]) == 0) & (np.diff(place[cells.image[order]]) == 1)
    earlier, later = values[:-1][paired], values[1:][paired]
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


def _centred(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """The values minus the mean of their stratum."""
    return values - (np.bincount(strata, values) / np.bincount(strata))[strata]


def adjusted_gaps(class_scores: ClassCells, subsets: np.ndarray, units: np.ndarray) -> Gaps:
    """`class_scores` has one column, and no cell where an image lacks the class. `subsets` is boolean (M, images).

    `units` numbers each image's group from 0. The gap is the subset's coefficient in a regression with an intercept
    for each group and class. Its test flips the signs of whole runs of images, and takes the most extreme subset of
    each draw as the null (Westfall and Young's max-T).
    """
    _, strata = np.unique(units[class_scores.image] * class_scores.classes + class_scores.label, return_inverse=True)
    residuals = _centred(class_scores.values[0], strata)
    # Rounding error must not count as evidence, as the statistic has no scale.
    residuals[np.abs(residuals) < 1e-12] = 0
    runs = _runs_of(units, _correlation_length(class_scores.holding(residuals), units))
    evidence, weights = np.zeros((2, len(subsets), runs.max() + 1))
    for row, members in enumerate(subsets):
        membership = _centred(members[class_scores.image], strata)
        evidence[row] = np.bincount(runs, class_scores.sum_by_image(membership * residuals))
        weights[row] = np.bincount(runs, class_scores.sum_by_image(np.square(membership)))
    testable = np.count_nonzero(weights, axis=1) >= FEWEST_RUNS
    standardised = ratio(evidence, np.linalg.norm(evidence, axis=1, keepdims=True), empty=0)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, evidence.shape[1]))
    lowest = (signs @ standardised[testable].T).min(axis=1, initial=np.inf)
    as_low = (lowest[:, None] <= standardised.sum(axis=1) + 1e-12).sum(axis=0)
    gap = ratio(evidence.sum(axis=1), weights.sum(axis=1))
    return Gaps(np.where(testable, gap, np.nan), np.where(testable, (1 + as_low) / (1 + _DRAWS), np.nan))
