"""Permutation tests of whether synthetic images differ from real ones by more than their labels explain."""

from collections.abc import Callable
from math import comb

import numpy as np

from ...scores.distances import at_most, kernel
from ...scores.statistic import ratio

ALPHA = 0.01
_DRAWS = 999
_MOST = 1000
"""Images of each side. More would only find differences too small to matter."""

Side = tuple[np.ndarray, np.ndarray]
"""Values and class shares, with a row for each image."""
Test = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the pooled values and a (draws, images) array of contrasts, a statistic for each draw.

A contrast is high for the images that are taken to be synthetic. It has mean 0 and length 1.
"""


def kernel_distance(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """The distance between the two sides under KID's kernel."""
    return (contrasts @ kernel(values, values.copy()) * contrasts).sum(axis=1)


def _correlations(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    return contrasts @ ratio(values - values.mean(axis=0), values.std(axis=0), empty=0)


def largest_gap(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    return np.abs(_correlations(values, contrasts)).max(axis=1)


def shortfall(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """One-sided: only lower values count."""
    return -_correlations(values, contrasts)[:, 0]


def _p_value(test: Test, values: np.ndarray, marks: np.ndarray) -> float:
    """`marks` is (images, draws), and its first draw is the true one."""
    centred = marks - marks.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    found = test(values, ratio(centred, lengths * (lengths > 1e-6), empty=0).T)
    return float(np.mean(found >= found[0] - 1e-9 * np.abs(found).max()))


def _explaining(shares: np.ndarray) -> np.ndarray:
    """The centred class shares, or none if there are too few images to fit a line to them."""
    centred = shares - shares.mean(axis=0)
    return centred if len(shares) >= 2 * np.linalg.matrix_rank(centred, rtol=1e-8) + 4 else centred[:, :0]


def _without(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return values - shares @ np.linalg.lstsq(shares, values, rcond=1e-8)[0] if shares.size else values


def _pooled(synthetic: Side, real: Side) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, the shares, and a 1 for each synthetic image. Images with an undefined value are left out."""
    sides = [at_most(rows[np.isfinite(rows).all(axis=1)], _MOST) for rows in map(np.hstack, (synthetic, real))]
    values, shares = np.hsplit(np.vstack(sides), [synthetic[0].shape[1]])
    return values, shares, np.repeat([1.0, 0.0], list(map(len, sides)))


def shift_test(test: Test, synthetic: Side, real: Side, beyond_labels: bool = False) -> float:
    """The p-value, or NaN with too few images to reach `ALPHA`."""
    values, shares, truth = _pooled(synthetic, real)
    n = int(truth.sum())
    if min(n, len(truth) - n) < 2 or comb(len(truth), n) < 4 / ALPHA:
        return np.nan
    marks = np.tile(truth[:, None], _DRAWS + 1)
    marks[:, 1:] = np.random.default_rng(0).permuted(marks[:, 1:], axis=0)
    if beyond_labels:
        # As in a partial correlation, the shares are taken out of both the values and the marks.
        values, marks = (_without(part, _explaining(shares)) for part in (values, marks))
    return _p_value(test, values, marks)


def gap_beyond_labels(synthetic: Side, real: Side) -> float:
    """Synthetic minus real in one measure, between images with equal class shares."""
    values, shares, truth = _pooled(synthetic, real)
    if len(set(truth)) < 2:
        return np.nan
    marks = _without(truth - truth.mean(), _explaining(shares))
    return float(marks @ values[:, 0] / (marks @ marks)) if marks @ marks > 1e-9 else np.nan
