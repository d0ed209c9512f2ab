"""Distances between two sets of feature vectors, each an (images, dimensions) float64 array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# torch-fidelity's defaults.
SUBSETS, SUBSET_SIZE, SEED, NEIGHBOURS = 100, 1000, 2020, 3
MOST_IN_KERNEL = 4000
"""The most images of a set whose kernel matrix is held whole: 128 MB."""
_EQUAL_DRAWS = 5


def _covariance_factor(features: np.ndarray) -> np.ndarray:
    """An F with F'F equal to the covariance, and no more rows than columns."""
    centred = (features - features.mean(axis=0)) / np.sqrt(len(features) - 1)
    if len(centred) <= centred.shape[1]:
        return centred
    values, vectors = np.linalg.eigh(centred.T @ centred)
    return (vectors * np.sqrt(values.clip(0))).T


def fid(first: np.ndarray, second: np.ndarray) -> float:
    """The Fréchet distance.

    The trace of sqrt(F'F G'G) is the sum of the singular values of FG', a matrix that is small when a set is.
    """
    f, g = _covariance_factor(first), _covariance_factor(second)
    between_means = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return max(float(between_means + np.vdot(f, f) + np.vdot(g, g) - 2 * np.linalg.svdvals(f @ g.T).sum()), 0.0)


def kid_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """KID's cubic kernel. An image is not compared with itself, so a set's own diagonal is 0."""
    base = first @ second.T / first.shape[1] + 1
    if first is second:
        np.fill_diagonal(base, 0)
    return base * base * base


def _subset_sums(first: np.ndarray, second: np.ndarray, in_first: np.ndarray, in_second: np.ndarray) -> np.ndarray:
    """(subsets,): the kernel's sum over each pair of subsets, which are given as (subsets, size) indices."""
    subsets, size = in_first.shape
    # Where the subsets overlap much, the whole kernel is cheaper than one for each pair.
    if len(first) * len(second) <= min(subsets * size * size, MOST_IN_KERNEL**2):
        first_members, second_members = np.zeros((subsets, len(first))), np.zeros((subsets, len(second)))
        np.put_along_axis(first_members, in_first, 1, axis=1)
        np.put_along_axis(second_members, in_second, 1, axis=1)
        return (first_members @ kid_kernel(first, second) * second_members).sum(axis=1)
    sums = []
    for first_indices, second_indices in zip(in_first, in_second, strict=True):
        first_subset = first[first_indices]
        second_subset = first_subset if first is second else second[second_indices]
        sums.append(kid_kernel(first_subset, second_subset).sum())
    return np.array(sums)


def kid_subsets(
    generated: np.ndarray, real: np.ndarray, subsets: int = SUBSETS, size: int = SUBSET_SIZE, seed: int = SEED
) -> np.ndarray:
    """The unbiased squared MMD of each subset, drawn as torch-fidelity draws them. KID is their mean."""
    size = min(size, len(generated), len(real))
    random = np.random.RandomState(seed)
    # `kernel` goes by identity, and a set that is scored against itself must still count as two sets.
    real = real.view()
    draws = [[random.choice(len(side), size, replace=False) for side in (generated, real)] for _ in range(subsets)]
    in_generated, in_real = np.array(draws).transpose(1, 0, 2)  # Each is (subsets, size).
    within_generated = _subset_sums(generated, generated, in_generated, in_generated)
    within_real = _subset_sums(real, real, in_real, in_real)
    across = _subset_sums(generated, real, in_generated, in_real)
    return (within_generated + within_real) / (size * (size - 1)) - 2 * across / size**2


def subsample(features: np.ndarray, most: int) -> np.ndarray:
    """All the rows, or a seeded random sample of `most` of them."""
    if len(features) <= most:
        return features
    return features[np.random.default_rng(0).permutation(len(features))[:most]]


def kid_standard_error(generated: np.ndarray, real: np.ndarray, by_subset: np.ndarray) -> float:
    """How far KID would move with other images: a jackknife over each set, plus the noise of the subsets.

    The spread of the subsets alone will not do: it is 0 when each holds a whole small set.
    """
    if min(len(generated), len(real)) < 3:
        return np.nan
    generated, real = subsample(generated, MOST_IN_KERNEL).view(), subsample(real, MOST_IN_KERNEL).view()
    across = kid_kernel(generated, real)
    variance = by_subset.var() / len(by_subset)
    for features, mean_across in [(generated, across.mean(axis=1)), (real, across.mean(axis=0))]:
        n = len(features)
        # KID without each image, up to a constant.
        left_out = 2 * (mean_across - kid_kernel(features, features).sum(axis=1) / (n - 2)) / (n - 1)
        variance += (n - 1) * left_out.var()
    return float(np.sqrt(variance))


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T


def _squared_radii(features: np.ndarray) -> np.ndarray:
    """Each image's squared distance to its k-th nearest neighbour in its own set."""
    return np.partition(_squared_distances(features, features), NEIGHBOURS)[:, NEIGHBOURS]


def precision_recall(generated: np.ndarray, real: np.ndarray) -> tuple[float, float]:
    """The share of generated images within a real one's k-NN radius, and the reverse (Kynkäänniemi et al. 2019)."""
    if min(len(generated), len(real)) <= NEIGHBOURS:
        return np.nan, np.nan
    centre = real.mean(axis=0)
    generated, real = subsample(generated, MOST_IN_KERNEL) - centre, subsample(real, MOST_IN_KERNEL) - centre
    generated_radii, real_radii = _squared_radii(generated), _squared_radii(real)
    across = _squared_distances(generated, real)  # (generated, real)
    precision = (across <= real_radii).any(axis=1).mean()
    recall = (generated_radii >= across.T).any(axis=1).mean()
    return float(precision), float(recall)


class EqualDraw(NamedTuple):
    """Three sets of one size. The first two are each scored against the third."""

    generated: np.ndarray
    real: np.ndarray
    reference: np.ndarray
    """Real images that are not in `real`."""


def equal_draws(generated: np.ndarray, real: np.ndarray) -> list[EqualDraw]:
    """A few seeded draws of sets of one size, or none if there are too few images.

    FID, precision and recall depend on the number of images, so only sets of one size can be compared.
    """
    size = min(len(real) // 2, len(generated), SUBSET_SIZE)
    if size < 2:
        return []
    random = np.random.default_rng(0)
    draws = []
    for _ in range(_EQUAL_DRAWS):
        real_order = random.permutation(len(real))
        generated_order = random.permutation(len(generated))
        draws.append(
            EqualDraw(generated[generated_order[:size]], real[real_order[:size]], real[real_order[size : 2 * size]])
        )
    return draws


def yardstick(generated: np.ndarray, real: np.ndarray) -> dict[str, object] | None:
    """The scores of `real` against real images, beside those of `generated` ones. None below 4 real images."""
    draws = equal_draws(generated, real)
    if not draws:
        return None
    return {
        "images": len(draws[0].generated),
        "generated": _mean_scores([(draw.generated, draw.reference) for draw in draws]),
        "real": _mean_scores([(draw.real, draw.reference) for draw in draws]),
    }


def _mean_scores(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """The mean FID, KID, precision and recall of some (features, reference) pairs."""
    rows = []
    for features, reference in pairs:
        kid = kid_subsets(features, reference, subsets=1)[0]
        rows.append([fid(features, reference), kid, *precision_recall(features, reference)])
    return dict(zip(("fid", "kid", "precision", "recall"), np.mean(rows, axis=0).tolist(), strict=True))
