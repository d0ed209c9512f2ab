"""Which images each step sees. It rests on the seed and the step alone, so it survives a resume on any ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .budget import Batching
from .settings import Sampling


@dataclass(frozen=True)
class Draw:
    index: int
    seed: int
    """Of the sample's augmentation."""
    focus: int | None = None
    """A class that the crop should keep."""


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, images: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(images)


def rare_class_odds(amounts: np.ndarray, temperature: float) -> np.ndarray:
    """A softmax of minus each class's share, as in DAFormer (Hoyer et al. 2022). Absent classes get 0."""
    totals = amounts.sum(axis=0)
    shares = np.where(totals > 0, totals / totals.sum(), np.inf)
    odds = np.exp((shares.min() - shares) / temperature)
    return odds / odds.sum()


@dataclass(frozen=True)
class Steps:
    """A batch sampler: one rank's batches for some steps."""

    steps: range
    batching: Batching
    rank: int
    seed: int
    amounts: np.ndarray
    """(images, classes): each image's pixels, or objects, of each class."""
    sampling: Sampling

    def __len__(self) -> int:
        return len(self.steps) * self.batching.accumulation

    def __iter__(self) -> Iterator[list[Draw]]:
        batching = self.batching
        odds = rare_class_odds(self.amounts, self.sampling.temperature) if self.sampling.rare_classes else None
        for step in self.steps:
            own = self._draws(step, odds)[self.rank :: batching.processes]
            yield from (own[start : start + batching.size] for start in range(0, len(own), batching.size))

    def _draws(self, step: int, odds: np.ndarray | None) -> list[Draw]:
        size, images = self.batching.global_size, len(self.amounts)
        random = np.random.default_rng([self.seed, 1, step])
        seeds = random.integers(2**62, size=size).tolist()
        if odds is None:
            # An epoch's leftover images are dropped: alone, one of them would break batch norm.
            epoch, position = divmod(step, images // size)
            indices = _shuffled(self.seed, epoch, images)[position * size :][:size].tolist()
            return [Draw(index, seed) for index, seed in zip(indices, seeds, strict=True)]
        classes = random.choice(len(odds), size, p=odds).tolist()
        return [
            Draw(int(random.choice(np.flatnonzero(self.amounts[:, focus]))), seed, focus)
            for focus, seed in zip(classes, seeds, strict=True)
        ]
