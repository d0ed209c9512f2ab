"""Distances between two sets of feature vectors, each an (images, dimensions) float64 array."""

import numpy as np

# torch-fidelity's defaults.
SUBSETS, SUBSET_SIZE, SEED, NEIGHBOURS = 100, 1000, 2020, 3
MOST_IN_KERNEL = 4000
"""The most images of a set whose kernel matrix is held whole: 128 MB."""
_HALVINGS = 5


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


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """KID's cubic kernel. An image is not compared with itself, so a set's own diagonal is 0."""
    base = first @ second.T / first.shape[1] + 1
    if first is second:
        np.fill_diagonal(base, 0)
    return base * base * base


def _subset_sums(first: np.ndarray, second: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The kernel's sum within each pair of subsets. Where these overlap much, it is computed only once."""
    if len(first) * len(second) <= min(rows.size * rows.shape[1], MOST_IN_KERNEL**2):
        in_first, in_second = np.zeros((len(rows), len(first))), np.zeros((len(rows), len(second)))
        np.put_along_axis(in_first, rows, 1, axis=1)
        np.put_along_axis(in_second, columns, 1, axis=1)
        return (in_first @ kernel(first, second) * in_second).sum(axis=1)
    sums = []
    for row, column in zip(rows, columns, strict=True):
        part = first[row]
        sums.append(kernel(part, part if first is second else second[column]).sum())
    return np.array(sums)


def kid_subsets(
    generated: np.ndarray, real: np.ndarray, subsets: int = SUBSETS, size: int = SUBSET_SIZE, seed: int = SEED
) -> np.ndarray:
    """The unbiased squared MMD of each subset, drawn as torch-fidelity draws them. KID is their mean."""
    size, random = min(size, len(generated), len(real)), np.random.RandomState(seed)
    real = real.view()  # A set against itself is still two sets.
    draws = [[random.choice(len(side), size, replace=False) for side in (generated, real)] for _ in range(subsets)]
    ours, theirs = np.array(draws).transpose(1, 0, 2)
    within = _subset_sums(generated, generated, ours, ours) + _subset_sums(real, real, theirs, theirs)
    return within / (size * (size - 1)) - 2 * _subset_sums(generated, real, ours, theirs) / size**2


def at_most(features: np.ndarray, most: int) -> np.ndarray:
    if len(features) <= most:
        return features
    return features[np.random.default_rng(0).permutation(len(features))[:most]]


def kid_standard_error(generated: np.ndarray, real: np.ndarray, by_subset: np.ndarray) -> float:
    """How far KID would move with other images: a jackknife over each set, plus the noise of the subsets.

    The spread of the subsets alone will not do: it is 0 when each holds a whole small set.
    """
    if min(len(generated), len(real)) < 3:
        return np.nan
    sides = [at_most(side, MOST_IN_KERNEL).view() for side in (generated, real)]
    across, variance = kernel(*sides), by_subset.var() / len(by_subset)
    for side, to_other in zip(sides, (across.mean(axis=1), across.mean(axis=0)), strict=True):
        n = len(side)
        left_out = 2 * (to_other - kernel(side, side).sum(axis=1) / (n - 2)) / (n - 1)
        variance += (n - 1) * left_out.var()
    return float(np.sqrt(variance))


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T


def precision_recall(generated: np.ndarray, real: np.ndarray) -> tuple[float, float]:
    """The share of generated images among the real ones' neighbours, and the reverse (Kynkäänniemi et al. 2019)."""
    if min(len(generated), len(real)) <= NEIGHBOURS:
        return np.nan, np.nan
    centre = real.mean(axis=0)
    generated, real = (at_most(side, MOST_IN_KERNEL) - centre for side in (generated, real))
    own, theirs = (np.partition(_squared_distances(s, s), NEIGHBOURS)[:, NEIGHBOURS] for s in (generated, real))
    across = _squared_distances(generated, real)
    return float((across <= theirs).any(axis=1).mean()), float((own >= across.T).any(axis=1).mean())


def equal_draws(generated: np.ndarray, real: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A few draws of three sets of one size: generated images, other real ones, and real ones to hold both against.

    FID, precision and recall depend on the number of images, so only sets of one size can be compared.
    """
    size, random = min(len(real) // 2, len(generated), SUBSET_SIZE), np.random.default_rng(0)
    draws = []
    for _ in range(_HALVINGS if size >= 2 else 0):
        order = random.permutation(len(real))
        chosen = generated[random.permutation(len(generated))[:size]]
        draws.append((chosen, real[order[:size]], real[order[size : 2 * size]]))
    return draws


def yardstick(generated: np.ndarray, real: np.ndarray) -> dict[str, object] | None:
    """The scores of `real` against real images, beside those of `generated` ones. None below 4 real images."""

    def scores(first: np.ndarray, second: np.ndarray) -> list[float]:
        return [fid(first, second), kid_subsets(first, second, subsets=1)[0], *precision_recall(first, second)]

    if not (draws := equal_draws(generated, real)):
        return None
    means = {
        side: np.mean([scores(draw[index], draw[2]) for draw in draws], axis=0).tolist()
        for index, side in enumerate(("generated", "real"))
    }
    keys = ("fid", "kid", "precision", "recall")
    return {"images": len(draws[0][0]), **{side: dict(zip(keys, own, strict=True)) for side, own in means.items()}}
