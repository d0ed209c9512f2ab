"""FID beside torch-fidelity."""

from functools import partial

import numpy as np
import torch

from benchmarks.race import race
from segharness.scores.distances import fid


def features(images: int, shift: float, seed: int) -> np.ndarray:
    """Like Inception's: 2,048 float32 values that are correlated and never negative."""
    mixing = np.random.default_rng(0).normal(size=(256, 2048)) / 16
    return (np.random.default_rng(seed).normal(shift, 1, (images, 256)) @ mixing).clip(0).astype(np.float32)


def peer(generated: np.ndarray, real: np.ndarray) -> float:
    from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

    statistics = [fid_features_to_statistics(torch.from_numpy(side)) for side in (generated, real)]
    return fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]


def ours(generated: np.ndarray, real: np.ndarray) -> float:
    return fid(generated.astype(np.float64), real.astype(np.float64))


def from_features(rounds: int) -> None:
    sets = features(2000, 0.1, 1), features(195, 0, 2)
    import torch_fidelity  # noqa: F401  Neither side pays for an import.

    runners = {"segharness": partial(ours, *sets), "torch-fidelity": partial(peer, *sets)}
    race("FID from the features of 195 real and 2,000 generated images", runners, rounds, 1e-4 * ours(*sets))
