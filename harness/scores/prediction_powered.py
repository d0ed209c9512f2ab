"""A ratio over all images, from a model's counts on each and labels on a random few.

This is prediction-powered inference with power tuning (PPI++, Angelopoulos et al. 2023), for a finite set of images.
The ratio in the labels is moved by a weight times the amount by which the model finds the subset untypical.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .statistic import ratio

LEVEL = 0.95
LEAST_LABELLED = 3
"""The jackknife refits the weight without each image, which takes two others."""
FEW_IMAGES = 10
"""A quantity that rests on fewer effective images than this is flagged."""


@dataclass(frozen=True)
class Amounts:
    """Each quantity is the sum of its parts over the sum of its wholes. Both are (images, quantities)."""

    parts: np.ndarray
    wholes: np.ndarray

    def __len__(self) -> int:
        return len(self.parts)

    def of(self, images: np.ndarray) -> "Amounts":
        return Amounts(self.parts[images], self.wholes[images])

    @property
    def pooled(self) -> np.ndarray:
        return ratio(self.parts.sum(0), self.wholes.sum(0))

    @property
    def effective_images(self) -> np.ndarray:
        """Kish's count: n where n images hold equal parts, and near 1 where one image holds most."""
        return np.nan_to_num(ratio(self.parts.sum(0) ** 2, (self.parts**2).sum(0)))


@dataclass(frozen=True)
class Estimated:
    """One entry for each quantity. NaN is undefined."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Correction:
    corrected: Estimated
    labels_alone: Estimated
    weight: np.ndarray
    """How much the model counts, from 0 to 1."""
    few_images: np.ndarray
    """Where the interval covers the truth less often than it says."""


def _sums(values: np.ndarray) -> np.ndarray:
    """The sum over all images, and then over all but each one: (1 + images, quantities)."""
    total = values.sum(0, keepdims=True)
    return np.concatenate([total, total - values])


def _linearised(amounts: Amounts) -> np.ndarray:
    """Each image's first-order effect on the pooled ratio."""
    return np.nan_to_num(ratio(amounts.parts - amounts.pooled * amounts.wholes, amounts.wholes.mean(0)))


def _weights(truth: Amounts, predicted: Amounts) -> np.ndarray:
    """The weight with the least variance, in the rows of `_sums`."""
    true_effect, predicted_effect = _linearised(truth), _linearised(predicted)
    images = _sums(np.ones_like(true_effect))

    def covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _sums(first * second) - _sums(first) * _sums(second) / images

    variance = covariance(predicted_effect, predicted_effect)
    # Where only the image that is left out differs from the rest, rounding is all that remains.
    variance[variance <= 1e-12 * variance[0]] = 0
    return np.nan_to_num(ratio(covariance(true_effect, predicted_effect), variance)).clip(0, 1)


def _half_width(replicates: np.ndarray, population: int) -> np.ndarray:
    """Student's t on the jackknife's standard error, which shrinks to 0 as the subset becomes all images."""
    size = len(replicates)
    variance = (size - 1) * replicates.var(0) * (1 - size / population)
    return special.stdtrit(size - 1, (1 + LEVEL) / 2) * np.sqrt(variance)


def correct(predicted: Amounts, truth: Amounts, labelled: np.ndarray, counts_objects: bool) -> Correction:
    """`truth` is of the rows `labelled` of `predicted`, a simple random sample. The ratios are counts or shares."""
    size, population, on_subset = len(truth), len(predicted), predicted.of(labelled)
    if size == population:
        exact = Estimated(truth.pooled, truth.pooled, truth.pooled)
        return Correction(exact, exact, np.zeros_like(exact.value), np.zeros_like(exact.value, bool))

    from_labels = ratio(_sums(truth.parts), _sums(truth.wholes))
    untypical = np.nan_to_num(ratio(_sums(on_subset.parts), _sums(on_subset.wholes)) - predicted.pooled)
    weights = _weights(truth, on_subset)
    corrected = from_labels - weights * untypical
    labels_width, corrected_width = _half_width(from_labels[1:], population), _half_width(corrected[1:], population)
    # Fitting the weight has a variance of its own, which a model that hardly helps does not repay.
    helps = corrected_width < labels_width

    # What no label shows has no variance, yet may lie in the share of images that a subset of this size can miss.
    missable = (1 - (1 - LEVEL) ** (1 / size)) * (1 - size / population)
    largest = np.nan_to_num(ratio(predicted.parts, predicted.wholes)).max(0)
    unseen_bound = np.where(truth.parts.any(0), 0, missable * largest)
    # Counts can be right in every labelled image, which has no variance either, and one off in each that was missed.
    least_width, most = (missable, np.inf) if counts_objects else (0, 1)

    def estimated(value: np.ndarray, half_width: np.ndarray) -> Estimated:
        half_width = np.maximum(half_width, least_width)
        ends = value, value - half_width, value + np.maximum(half_width, unseen_bound)
        return Estimated(*(end.clip(0, most) for end in ends))

    # A subset that misses the few images with most of a class looks even. The model has seen them all.
    expected = np.where(predicted.parts.any(0), predicted.effective_images * size / population, np.inf)
    effective_images = np.minimum(truth.effective_images, expected)
    return Correction(
        estimated(np.where(helps, corrected[0], from_labels[0]), np.where(helps, corrected_width, labels_width)),
        estimated(from_labels[0], labels_width),
        np.where(helps, weights[0], 0),
        effective_images < FEW_IMAGES,
    )
