"""Permutation tests of whether synthetic images differ from real ones by more than their labels explain."""

from collections.abc import Callable
from math import comb

import numpy as np

from .distances import at_most, kernel
from .statistic import ratio

ALPHA = 0.01
_DRAWS = 999
_MOST = 1000
"""Images of each side. More would only find differences too small to matter."""

Test = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the pooled values and a (draws, images) array of which are synthetic, a statistic for each draw."""


def kernel_distance(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """KID on the whole of both sides."""
    matrix, others = kernel(values, values), 1 - marks
    n, m = marks[0].sum(), others[0].sum()
    own, across = (marks @ matrix * marks).sum(axis=1), (marks @ matrix * others).sum(axis=1)
    return own / (n * (n - 1)) + (matrix.sum() - own - 2 * across) / (m * (m - 1)) - 2 * across / (n * m)


def _mean_gaps(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return marks @ ratio(values - values.mean(axis=0), values.std(axis=0), empty=0)


def largest_gap(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.abs(_mean_gaps(values, marks)).max(axis=1)


def shortfall(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """One-sided: only lower values count."""
    return -_mean_gaps(values, marks)[:, 0]


def without_labels(values: np.ndarray, shares: np.ndarray, synthetic: np.ndarray) -> np.ndarray:
    """Take out what an image's class shares explain, by a line fitted within both sides."""
    centred = shares - shares.mean(axis=0)
    if len(values) < 2 * np.linalg.matrix_rank(centred) + 4:
        return values
    slopes = np.linalg.lstsq(np.column_stack([centred, synthetic, 1 - synthetic]), values, rcond=1e-8)[0]
    return values - centred @ slopes[: shares.shape[1]]


def shift_test(
    test: Test, synthetic: tuple[np.ndarray, np.ndarray], real: tuple[np.ndarray, np.ndarray]
) -> dict[str, float]:
    """Each side is its values and its class shares, a row an image. The p-values are NaN with too few images."""
    width = synthetic[0].shape[1]
    sides = [np.hstack(side) for side in (synthetic, real)]
    sides = [at_most(side[np.isfinite(side).all(axis=1)], _MOST) for side in sides]
    n, m = map(len, sides)
    if min(n, m) < 2 or comb(n + m, n) < 4 / ALPHA:
        return {"p_value": np.nan, "p_value_beyond_labels": np.nan}
    values, shares = np.hsplit(np.vstack(sides), [width])
    marks = np.tile(np.repeat([1.0, 0.0], [n, m]), (_DRAWS + 1, 1))
    marks[1:] = np.random.default_rng(0).permuted(marks[1:], axis=1)

    def p_value(pooled: np.ndarray) -> float:
        found = test(pooled, marks)
        return float(np.mean(found >= found[0] - 1e-9 * np.abs(found).max()))

    return {"p_value": p_value(values), "p_value_beyond_labels": p_value(without_labels(values, shares, marks[0]))}
