"""Numbers for each image and class. An image holds few of a thousand classes, so only those take memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csc_array

DENSE_CELLS = 2**19
"""A matrix of up to this many numbers is multiplied in full. That takes less time than importing scipy.sparse."""
_TABLE_PER_KEY = 16
"""Keys are numbered through a table of all possible ones while it has at most this many entries for each key."""


class Entries(NamedTuple):
    """Numbers that are to be summed by image and class. Each array is (entries,)."""

    image: np.ndarray
    label: np.ndarray
    weight: np.ndarray | None = None
    """Without one, the entries are counted."""


def _distinct(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(keys, return_inverse=True)` for keys below `key_count`, without sorting where they are dense."""
    if key_count > _TABLE_PER_KEY * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.zeros(key_count, bool)
    is_used[keys] = True
    distinct = np.flatnonzero(is_used)
    position_of_key = np.empty(key_count, np.intp)
    position_of_key[distinct] = np.arange(len(distinct))
    return distinct, position_of_key.take(keys)


@dataclass(frozen=True)
class ClassCells:
    """A sparse (images, columns, classes) array. A cell is a class in an image, and holds a number for each column."""

    images: int
    classes: int
    image: np.ndarray
    label: np.ndarray
    """Both are (cells,), sorted by image and then by class."""
    values: np.ndarray
    """float64 (columns, cells)."""

    @classmethod
    def summed(cls, images: int, classes: int, columns: Sequence[Entries]) -> Self:
        keys = [entries.image * classes + entries.label for entries in columns]
        cells, cell_of_entry = _distinct(np.concatenate(keys), images * classes)
        by_column = np.split(cell_of_entry, np.cumsum([len(column_keys) for column_keys in keys[:-1]], dtype=int))
        values = np.empty((len(columns), len(cells)))
        for column, entries in enumerate(columns):
            values[column] = np.bincount(by_column[column], entries.weight, len(cells))
        image, label = np.divmod(cells, classes)
        return cls(images, classes, image, label, values)

    @classmethod
    def of_scores(cls, scores: np.ndarray) -> Self:
        """One column, with a cell for each of (images, classes) scores that is not NaN."""
        image, label = np.nonzero(~np.isnan(scores))
        return cls(len(scores), scores.shape[1], image, label, scores[None, image, label])

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.images, len(self.values), self.classes

    def dense(self) -> np.ndarray:
        array = np.zeros(self.shape)
        array[self.image, :, self.label] = self.values.T
        return array

    def entries(self, column: int, factor: float = 1) -> Entries:
        return Entries(self.image, self.label, factor * self.values[column])

    def holding(self, values: np.ndarray) -> Self:
        """The same cells with one column of other values."""
        return replace(self, values=values[None])

    def where(self, kept: np.ndarray) -> Self:
        """The cells that a boolean array selects."""
        cells = np.flatnonzero(kept)
        return replace(self, image=self.image[cells], label=self.label[cells], values=self.values.take(cells, axis=1))

    def of_images(self, members: np.ndarray) -> Self:
        """The images that a boolean array selects, numbered anew."""
        if members.all():
            return self
        kept = self.where(members.take(self.image))
        return replace(kept, images=int(members.sum()), image=(members.cumsum() - 1).take(kept.image))

    def by_unit(self, units: np.ndarray) -> Self:
        """Each unit's sums in place of its images. `units` numbers the images' units from 0."""
        unit = units.take(self.image)
        columns = [Entries(unit, self.label, column) for column in self.values]
        return self.summed(int(units.max()) + 1, self.classes, columns)

    def joined(self, other: Self) -> Self:
        """These images followed by the other's."""
        return replace(
            self,
            images=self.images + other.images,
            image=np.concatenate([self.image, other.image + self.images]),
            label=np.concatenate([self.label, other.label]),
            values=np.concatenate([self.values, other.values], axis=1),
        )

    def sum_by_class(self, values: np.ndarray) -> np.ndarray:
        """(classes,), from a value for each cell."""
        return np.bincount(self.label, values, self.classes).astype(np.float64, copy=False)

    def sum_by_image(self, values: np.ndarray) -> np.ndarray:
        """(images,), from a value for each cell."""
        return np.bincount(self.image, values, self.images).astype(np.float64, copy=False)

    def totals(self) -> np.ndarray:
        """(columns, classes): the sums over all the images."""
        return np.stack([self.sum_by_class(column) for column in self.values])

    def totals_of(self, chosen: np.ndarray) -> np.ndarray:
        """(M, columns, classes): the sums over each row of a boolean (M, images) array."""
        totals = np.empty((len(chosen), len(self.values), self.classes))
        if len(chosen):
            weights = np.ascontiguousarray(chosen.T, np.float64)
            for column, matrix in enumerate(self._matrices):
                totals[:, column] = (matrix @ weights).T
        return totals

    @cached_property
    def _matrices(self) -> "Sequence[np.ndarray | csc_array]":
        """Each column as a (classes, images) matrix."""
        if self.images * self.classes <= DENSE_CELLS:
            matrices = np.zeros((len(self.values), self.classes, self.images))
            matrices[:, self.label, self.image] = self.values
            return list(matrices)
        from scipy.sparse import csc_array

        starts = np.searchsorted(self.image, np.arange(self.images + 1))
        return [csc_array((column, self.label, starts), (self.classes, self.images)) for column in self.values]
