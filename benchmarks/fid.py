"""FID from the features of 195 real and 2,000 generated images, beside torch-fidelity: `python benchmarks/fid.py`."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

from segharness.scores.distances import fid

RUNS = 3


def features(images: int, shift: float, seed: int) -> np.ndarray:
    """Like Inception's: 2,048 float32 values that are correlated and never negative."""
    mixing = np.random.default_rng(0).normal(size=(256, 2048)) / 16
    return (np.random.default_rng(seed).normal(shift, 1, (images, 256)) @ mixing).clip(0).astype(np.float32)


def peer(generated: np.ndarray, real: np.ndarray) -> float:
    statistics = [fid_features_to_statistics(torch.from_numpy(side)) for side in (generated, real)]
    return fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]


def ours(generated: np.ndarray, real: np.ndarray) -> float:
    return fid(generated.astype(np.float64), real.astype(np.float64))


def timed(work: Callable[..., float], *sets: np.ndarray) -> tuple[float, float]:
    start = time.process_time()
    return work(*sets), time.process_time() - start


def main() -> None:
    sets, ratios = (features(2000, 0.1, 1), features(195, 0, 2)), []
    for _ in range(RUNS):
        (expected, theirs), (found, own) = timed(peer, *sets), timed(ours, *sets)
        if abs(found - expected) > 1e-4 * expected:
            raise SystemExit(f"The scores differ: {found} against torch-fidelity's {expected}.")
        ratios.append(theirs / own)
    print(
        f"FID {found:.4f} against {expected:.4f}, in {own:.2f} s against {theirs:.2f} s of processor time: "
        f"{np.median(ratios):.0f} times as fast as torch-fidelity ({min(ratios):.0f} to {max(ratios):.0f})"
    )


if __name__ == "__main__":
    main()
