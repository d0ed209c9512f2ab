"""The sparse confusion matrices of a run's images, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..schema import Record, metric_part
from .class_cells import ClassCells, Entries


@dataclass(frozen=True)
class Confusions:
    """Each array has one item for each cell that is not zero. The index `classes` stands for the ignored value."""

    images: int
    classes: int
    image: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    pixels: np.ndarray

    @classmethod
    def of(cls, records: Sequence[Record], classes: int) -> "Confusions":
        return cls.of_cells([metric_part(record, "confusion") for record in records], classes)

    @classmethod
    def of_cells(cls, matrices: Sequence[Sequence[Sequence[int]]], classes: int) -> "Confusions":
        """Each image's matrix is a list of its cells that are not 0: truth, prediction and count."""
        cells = np.fromiter(chain.from_iterable(chain.from_iterable(matrices)), np.int64).reshape(-1, 3)
        image = np.repeat(np.arange(len(matrices)), [len(matrix) for matrix in matrices])
        return cls(len(matrices), classes, image, *cells.T)

    @property
    def scored(self) -> np.ndarray:
        """Whether each cell's truth is a class, and not the ignored value."""
        return self.truth < self.classes

    def pooled(self) -> np.ndarray:
        """The int64 (classes + 1, classes + 1) matrix of the whole split."""
        matrix = np.zeros((self.classes + 1, self.classes + 1), np.int64)
        np.add.at(matrix, (self.truth, self.predicted), self.pixels)
        return matrix

    def by_image(self, cells: np.ndarray) -> np.ndarray:
        """(images,): the scored pixels in the cells that a boolean array selects."""
        return np.bincount(self.image, self.pixels * (cells & self.scored), self.images)

    def class_counts(self) -> ClassCells:
        """Three columns: the scored pixels that are correct, that are labelled, and that are predicted."""
        scored = self.scored
        columns = [
            (self.truth, scored & (self.truth == self.predicted)),
            (self.truth, scored),
            (self.predicted, scored & (self.predicted < self.classes)),
        ]
        entries = [Entries(self.image[cells], label[cells], self.pixels[cells]) for label, cells in columns]
        return ClassCells.summed(self.images, self.classes, entries)
