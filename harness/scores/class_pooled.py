"""Scores read from each class's counts, such as mIoU and F1, at a cost that follows the classes in each image.

A reader gets counts along a last axis of cells. It works on each cell alone, and adds up over the classes only through
the `OverClasses` that it is given. So one reader serves subsets of the images, single images and leave-outs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..schema import CLASS
from .class_cells import ClassCells
from .statistic import Scores, ratio


class OverClasses:
    """Adds up values of cells. `members` is a boolean (classes,) array, and by default all the classes."""

    def sum(self, values: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        raise NotImplementedError

    def mean(self, scores: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        """The mean of the scores that are not NaN, for a score that is never negative."""
        return ratio(self.sum(np.fmax(scores, 0), members), self.sum(~np.isnan(scores), members))


@dataclass(frozen=True)
class AlongLastAxis(OverClasses):
    """The cells are the classes in `labels`."""

    labels: np.ndarray

    def sum(self, values: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        if members is not None and not members.all():
            values = values.compress(members[self.labels], axis=-1)
        return values.sum(axis=-1, dtype=np.float64)


@dataclass(frozen=True)
class WithinImages(OverClasses):
    """Each image gets the sum of its own cells."""

    cells: ClassCells

    def sum(self, values: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        if members is not None and not members.all():
            values = values * members.take(self.cells.label)
        return self.cells.sum_by_image(values)


@dataclass(frozen=True)
class _WithoutEachImage(OverClasses):
    """The values are those of the classes' totals, and then those of each cell's class without the cell's image.

    Each image gets the sum over all the classes without it, which differs from the whole sum only in its own cells.
    """

    cells: ClassCells

    def changes(self, values: np.ndarray) -> np.ndarray:
        """(cells,): how far the value of each cell's class moves."""
        return np.subtract(values[self.cells.classes :], values.take(self.cells.label), dtype=np.float64)

    def sum(self, values: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        whole = AlongLastAxis(np.arange(self.cells.classes)).sum(values[: self.cells.classes], members)
        remaining = whole + WithinImages(self.cells).sum(self.changes(values), members)
        # Where one image carries the whole sum, nothing must remain but 0, as a ratio may divide by it.
        return np.where(np.abs(remaining) > 1e-14 * np.abs(whole), remaining, 0)


ClassReader = Callable[[np.ndarray, OverClasses], Scores]
"""Takes (..., columns, cells) counts. A cell whose counts are all 0 adds nothing to a sum, and its scores are NaN."""


@dataclass(frozen=True)
class ClassPooled:
    """A `Statistic` of counts by class that add up over images."""

    counts: ClassCells
    read: ClassReader

    def scores(self, chosen: np.ndarray) -> Scores:
        return self._read_totals(self.counts.totals_of(chosen))

    def joined(self, other: Self) -> Self:
        return type(self)(self.counts.joined(other.counts), self.read)

    def _read_totals(self, totals: np.ndarray) -> Scores:
        return self.read(totals, AlongLastAxis(np.arange(self.counts.classes)))

    def of_each_image(self) -> Scores:
        """An overall score is (images,), and a class score is (cells,)."""
        return self.read(self.counts.values, WithinImages(self.counts))

    def without_each_image(self) -> tuple[Scores, dict[str, np.ndarray | ClassCells]]:
        """The scores of all the images, as one row, and how far each score moves when an image is left out."""
        totals, over = self.counts.totals(), _WithoutEachImage(self.counts)
        whole = self._read_totals(totals[None])
        remaining = totals.take(self.counts.label, axis=1) - self.counts.values
        left_out = self.read(np.concatenate([totals, remaining], axis=1), over)
        return whole, {
            name: self.counts.holding(over.changes(values)) if name.startswith(CLASS) else values - whole[name]
            for name, values in left_out.items()
        }
