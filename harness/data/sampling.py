"""Which images each training step sees. That depends only on the seed and the step, not on ranks or resuming."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..errors import require_between, require_choice
from .loading import RankBatches


@dataclass(frozen=True)
class Batching:
    size: int
    """Images in one forward pass of one process."""
    accumulation: int
    processes: int

    @property
    def global_size(self) -> int:
        return self.size * self.accumulation * self.processes


@dataclass(frozen=True)
class Sampling:
    rare_classes: bool = False
    temperature: float = 0.1

    def __post_init__(self) -> None:
        require_choice("sampling.rare_classes", self.rare_classes, [False, True])
        require_between("sampling.temperature", self.temperature, 1e-4, 1e4)


@dataclass(frozen=True)
class Draw:
    """One image of a training batch, and how to augment it."""

    index: int
    seed: int
    """Of the sample's augmentation."""
    focus: int | None = None
    """A class that the crop should keep."""


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, images: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(images)


def rare_class_probabilities(amounts: np.ndarray, temperature: float) -> np.ndarray:
    """softmax(-frequency / temperature) over the classes, as in DAFormer (Hoyer et al. 2022). Absent classes get 0."""
    totals = amounts.sum(axis=0)
    frequencies = np.where(totals > 0, totals / totals.sum(), np.inf)
    weights = np.exp((frequencies.min() - frequencies) / temperature)
    return weights / weights.sum()


class TrainingBatches(RankBatches):
    """One rank's batches for some steps.

    Rare-class sampling needs `amounts`, of shape (images, classes): each image's pixels, or objects, of each class.
    """

    def __init__(
        self,
        steps: range,
        images: int,
        batching: Batching,
        rank: int,
        seed: int,
        sampling: Sampling | None = None,
        amounts: np.ndarray | None = None,
    ) -> None:
        self.steps = steps
        self.images = images
        self.batching = batching
        self.rank = rank
        self.seed = seed
        self._class_probabilities: np.ndarray | None = None
        if sampling is not None and sampling.rare_classes:
            assert amounts is not None
            self._class_probabilities = rare_class_probabilities(amounts, sampling.temperature)
            self._images_with_class = [np.flatnonzero(column) for column in amounts.T]

    def __len__(self) -> int:
        return len(self.steps) * self.batching.accumulation

    def __iter__(self) -> Iterator[list[Draw]]:
        size = self.batching.size
        for step in self.steps:
            draws = self._draws(step)[self.rank :: self.batching.processes]
            yield from (draws[start : start + size] for start in range(0, len(draws), size))

    def _draws(self, step: int) -> list[Draw]:
        """The images of one step, for all ranks together."""
        size = self.batching.global_size
        rng = np.random.default_rng([self.seed, 1, step])
        seeds = rng.integers(2**62, size=size).tolist()
        if self._class_probabilities is None:
            # An epoch's leftover images are dropped: alone, one of them would break batch norm.
            epoch, position = divmod(step, self.images // size)
            indices = _shuffled(self.seed, epoch, self.images)[position * size :][:size].tolist()
            return [Draw(index, seed) for index, seed in zip(indices, seeds, strict=True)]
        classes = rng.choice(len(self._class_probabilities), size, p=self._class_probabilities).tolist()
        return [
            Draw(int(rng.choice(self._images_with_class[focus])), seed, focus)
            for focus, seed in zip(classes, seeds, strict=True)
        ]


class EpochBatches(TrainingBatches):
    """The batches of one epoch, and on each further pass those of the next. `steps` are those of the first."""

    def set_epoch(self, epoch: int) -> None:
        """Lightning calls this, so that a resumed fit goes on with the right epoch."""
        self.steps = range(epoch * len(self.steps), (epoch + 1) * len(self.steps))

    def __iter__(self) -> Iterator[list[Draw]]:
        yield from super().__iter__()
        self.set_epoch(self.steps.stop // len(self.steps))
