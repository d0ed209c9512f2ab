"""Permutation tests of whether synthetic images differ from real ones by more than their labels explain."""

from collections.abc import Callable
from math import comb

import numpy as np

from ...scores.distances import kid_kernel, subsample
from ...scores.statistic import ratio

ALPHA = 0.01
_DRAWS = 999
_MAX_IMAGES = 1000
"""Images of each side. More would only find differences too small to matter."""

Side = tuple[np.ndarray, np.ndarray]
"""Values and class shares, with a row for each image."""
Test = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the pooled values and a (draws, images) array of contrasts, a statistic for each draw.

A contrast is high for the images that are taken to be synthetic. It has mean 0 and length 1.
"""


def kernel_distance(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """The distance between the two sides under KID's kernel."""
    return (contrasts @ kid_kernel(values, values.copy()) * contrasts).sum(axis=1)


def _correlations(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    return contrasts @ ratio(values - values.mean(axis=0), values.std(axis=0), empty=0)


def largest_gap(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """The largest standardised gap in any one measure, in either direction."""
    return np.abs(_correlations(values, contrasts)).max(axis=1)


def shortfall(values: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """A one-sided statistic of a single measure, which is high if the synthetic values are lower."""
    return -_correlations(values, contrasts)[:, 0]


def _p_value(test: Test, values: np.ndarray, assignments: np.ndarray) -> float:
    """`assignments` is (images, draws), and high for synthetic images. Its first draw is the true one."""
    centred = assignments - assignments.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    lengths[lengths <= 1e-6] = 0
    statistics = test(values, ratio(centred, lengths, empty=0).T)
    tolerance = 1e-9 * np.abs(statistics).max()
    return float(np.mean(statistics >= statistics[0] - tolerance))


def _covariates(shares: np.ndarray) -> np.ndarray:
    """The centred class shares, or no columns if there are too few images for a regression on them."""
    centred = shares - shares.mean(axis=0)
    images_needed = 2 * np.linalg.matrix_rank(centred, rtol=1e-8) + 4
    return centred if len(shares) >= images_needed else centred[:, :0]


def _residuals(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """What a linear regression on the covariates leaves unexplained."""
    if not covariates.size:
        return values
    coefficients = np.linalg.lstsq(covariates, values, rcond=1e-8)[0]
    return values - covariates @ coefficients


def _defined_rows(side: Side) -> np.ndarray:
    """A row of values and shares for each image. Images with an undefined value are left out."""
    rows = np.hstack(side)
    return subsample(rows[np.isfinite(rows).all(axis=1)], _MAX_IMAGES)


def _pooled(synthetic: Side, real: Side) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides' values, their shares, and a 1 for each synthetic image and a 0 for each real one."""
    synthetic_rows, real_rows = _defined_rows(synthetic), _defined_rows(real)
    num_measures = synthetic[0].shape[1]
    values, shares = np.hsplit(np.vstack([synthetic_rows, real_rows]), [num_measures])
    return values, shares, np.repeat([1.0, 0.0], [len(synthetic_rows), len(real_rows)])


def shift_test(test: Test, synthetic: Side, real: Side, beyond_labels: bool = False) -> float:
    """The p-value, or NaN with too few images to reach `ALPHA`."""
    values, shares, is_synthetic = _pooled(synthetic, real)
    num_images, num_synthetic = len(is_synthetic), int(is_synthetic.sum())
    if min(num_synthetic, num_images - num_synthetic) < 2 or comb(num_images, num_synthetic) < 4 / ALPHA:
        return np.nan
    assignments = np.tile(is_synthetic[:, None], _DRAWS + 1)
    assignments[:, 1:] = np.random.default_rng(0).permuted(assignments[:, 1:], axis=0)
    if beyond_labels:
        # As in a partial correlation, the shares are regressed out of both the values and the assignments.
        covariates = _covariates(shares)
        values = _residuals(values, covariates)
        assignments = _residuals(assignments, covariates)
    return _p_value(test, values, assignments)


def gap_beyond_labels(synthetic: Side, real: Side) -> float:
    """Synthetic minus real in one measure, between images with equal class shares."""
    values, shares, is_synthetic = _pooled(synthetic, real)
    if len(set(is_synthetic)) < 2:
        return np.nan
    contrast = _residuals(is_synthetic - is_synthetic.mean(), _covariates(shares))
    squared_length = contrast @ contrast
    return float(contrast @ values[:, 0] / squared_length) if squared_length > 1e-9 else np.nan
