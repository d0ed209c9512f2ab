"""Scores as functions of a subset of the images. Slices, intervals and paired tests all score many subsets.

Throughout this package, M is the number of subsets, and `chosen` is their boolean (M, images) array.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from ..schema import MetricInfo, Record, RunProtocol, RunWarning
from .class_cells import ClassCells

BATCH_CELLS = 2_000_000
"""Many subsets of the images are scored in (M, images) batches of about this many cells."""
Scores = dict[str, np.ndarray]
"""For M subsets of the images: an overall score is (M,), and one whose name starts with `class.` is (M, classes).
An undefined score is NaN."""


class Statistic(Protocol):
    def scores(self, chosen: np.ndarray) -> Scores:
        """Score each row of a boolean (M, images) array."""

    def joined(self, other: Self) -> Self:
        """The same statistic over these images followed by the other's."""


@dataclass(frozen=True)
class Pooled:
    """Scores read from counts that add up over images. `ClassPooled` is its sparse form, for counts by class."""

    counts: np.ndarray
    """(images, ...)."""
    read: Callable[[np.ndarray], Scores]
    """Takes M totals, (M, ...)."""

    def scores(self, chosen: np.ndarray) -> Scores:
        # Sums of whole numbers are exact in float64 up to 2^53, so their order cannot matter.
        return self.read(np.tensordot(chosen.astype(np.float64), self.counts, axes=1))

    def joined(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.counts, other.counts]), self.read)


@dataclass(frozen=True)
class ImageClassScores:
    """A score of each class in each image, which depends little on the image's other classes."""

    label: str
    cells: ClassCells
    """One column, for the classes that each image has a label of."""


@dataclass
class Scoring:
    """All that one task, or one further metric, reads from a run's records."""

    statistics: list[Statistic]
    details: dict[str, Any] = field(default_factory=dict)
    """Further top-level keys of results.json. A task that cannot be resampled has no statistics, and gives its own
    `metrics` and `intervals` here. Except for `per_class`, a value may be a function, which `compare` never calls."""
    warnings: list[RunWarning] = field(default_factory=list)
    headline: str | None = None
    image_scores: Sequence[float] = ()
    """A score for each image, by which the worst and the best are picked. NaN where there is none."""
    class_headline: str | None = None
    """The key of a per-class score that is undefined for a class that never occurs."""
    costly: frozenset[str] = frozenset()
    """Minor scores that take long to read, and so are resampled less."""
    metric_info: dict[str, MetricInfo] = field(default_factory=dict)
    """The scores' labels, units and directions, which `build_scoring` fills in."""
    image_class_scores: ImageClassScores | None = None
    """What conditions are tested on."""

    def add(self, other: "Scoring") -> None:
        self.statistics += other.statistics
        self.details |= other.details
        self.warnings += other.warnings
        self.costly |= other.costly
        if self.headline is None:
            self.headline, self.class_headline = other.headline, other.class_headline
            self.image_scores, self.image_class_scores = other.image_scores, other.image_class_scores


Scorer = Callable[[Sequence[Record], RunProtocol], Scoring]


def ratio(numerator: np.ndarray, denominator: np.ndarray, empty: float = np.nan) -> np.ndarray:
    """The float64 quotient, which is `empty` where the denominator is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient = np.asarray(np.divide(numerator, denominator, dtype=np.float64))
    np.copyto(quotient, empty, where=denominator == 0)
    return quotient


def ratio_of_sums(name: str, counts: np.ndarray) -> Pooled:
    """The score that divides the sum of the first column of (images, 2) counts by the sum of the second."""
    return Pooled(counts, partial(_read_ratio, name))


def _read_ratio(name: str, totals: np.ndarray) -> Scores:
    return {name: ratio(totals[..., 0], totals[..., 1])}


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis of what is not NaN."""
    return ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))
