"""The sparse confusion matrices of a run's images, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schema import Record, metric_part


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
        cells = np.array([cell for matrix in matrices for cell in matrix], np.int64).reshape(-1, 3)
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

    def class_counts(self) -> np.ndarray:
        """(images, 3, classes): the scored pixels that are correct, that are labelled, and that are predicted."""
        counts = np.zeros((self.images, 3, self.classes + 1))
        pixels = self.pixels * self.scored
        np.add.at(counts[:, 0], (self.image, self.truth), pixels * (self.truth == self.predicted))
        np.add.at(counts[:, 1], (self.image, self.truth), pixels)
        np.add.at(counts[:, 2], (self.image, self.predicted), pixels)
        return counts[..., :-1].copy()
