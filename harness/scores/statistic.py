"""Scores as functions of which images count. Slices, intervals and paired tests all choose images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from ..schema import MetricInfo, Record, RunProtocol, RunWarning

Scores = dict[str, np.ndarray]
"""For M choices of images: an overall score is (M,), and one whose name starts with `class.` is (M, classes).
An undefined score is NaN."""


class Statistic(Protocol):
    def scores(self, chosen: np.ndarray) -> Scores:
        """Score each row of a boolean (M, images) array."""

    def joined(self, other: Self) -> Self:
        """The same statistic over these images followed by the other's."""


@dataclass(frozen=True)
class Pooled:
    """Scores read from counts that add up over images."""

    counts: np.ndarray
    """(images, ...)."""
    read: Callable[[np.ndarray], Scores]
    """Takes M totals, (M, ...)."""

    def scores(self, chosen: np.ndarray) -> Scores:
        # Sums of whole numbers are exact in float64 up to 2^53, so their order cannot matter.
        return self.read(np.tensordot(chosen.astype(np.float64), self.counts, axes=1))

    def joined(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.counts, other.counts]), self.read)


@dataclass
class Scoring:
    """All that one task, or one further metric, reads from a run's records."""

    statistics: list[Statistic]
    details: dict[str, Any] = field(default_factory=dict)
    """Further top-level keys of results.json. A task that cannot be resampled has no statistics, and gives its own
    `metrics` and `intervals` here."""
    warnings: list[RunWarning] = field(default_factory=list)
    headline: str | None = None
    image_scores: Sequence[float] = ()
    """A score for each image, by which the worst and the best are picked. NaN where there is none."""
    class_headline: str | None = None
    """The score of a class that is undefined if the class never occurs."""
    costly: frozenset[str] = frozenset()
    """Minor scores that take long to read, and so are resampled less."""
    metric_info: dict[str, MetricInfo] = field(default_factory=dict)
    """The declared facts of the scores, which `read_records` fills in."""

    def add(self, other: "Scoring") -> None:
        self.statistics += other.statistics
        self.details |= other.details
        self.warnings += other.warnings
        self.costly |= other.costly
        if self.headline is None:
            self.headline, self.class_headline = other.headline, other.class_headline
            self.image_scores = other.image_scores


Scorer = Callable[[Sequence[Record], RunProtocol], Scoring]


def ratio(above: np.ndarray, below: np.ndarray, empty: float = np.nan) -> np.ndarray:
    shape = np.broadcast_shapes(np.shape(above), np.shape(below))
    return np.divide(above, below, out=np.full(shape, empty, np.float64), where=below != 0)


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis of what is not NaN."""
    return ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))
