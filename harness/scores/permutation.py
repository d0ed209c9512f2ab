"""The paired permutation test: each image's two predictions are swapped with probability 1/2."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ..schema import CLASS
from .class_cells import ClassCells, Entries
from .class_pooled import AlongLastAxis, ClassPooled
from .statistic import BATCH_CELLS, Pooled, Scores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DENSE_SHARE = 0.1
"""A count that differs in this share of the images is quicker to multiply with its zeros than without."""


class Swaps(NamedTuple):
    """What swapping does to two runs' differences. A unit is an image, or a block of them."""

    units: int
    differences_after: Callable[[np.ndarray], Scores]
    """For each row of an (M, units) array, which is 1 where the predictions are swapped."""
    has_class: np.ndarray | None = None
    """Boolean (classes,), if the class scores leave out the classes that neither run has a count of."""


@dataclass(frozen=True)
class SwappableCounts:
    """Two runs' pooled counts. Swapping an image's predictions moves counts from one run's total to the other's."""

    read: Callable[[np.ndarray], Scores]
    baseline_total: np.ndarray
    other_total: np.ndarray
    gains: "Sequence[tuple[np.ndarray, np.ndarray | csr_array]]"
    """Flat positions in a total, with their (positions, images) counts: the other's minus the baseline's.
    Many counts, such as those of the truth, are the same in both runs, and are left out."""

    @classmethod
    def of_pooled(cls, baseline: Pooled, other: Pooled, members: np.ndarray) -> Self:
        baseline_counts, other_counts = baseline.counts[members], other.counts[members]
        gains = np.subtract(other_counts, baseline_counts, dtype=np.float64).reshape(len(other_counts), -1)
        differing = np.flatnonzero(gains.any(axis=0))
        totals = baseline_counts.sum(axis=0), other_counts.sum(axis=0)
        return cls(baseline.read, *totals, [(differing, gains[:, differing].T)])

    @classmethod
    def of_classes(cls, baseline: ClassPooled, other: ClassPooled, members: np.ndarray, has_class: np.ndarray) -> Self:
        """The totals hold only the classes that `has_class` selects."""
        from scipy.sparse import csr_array

        labels = np.flatnonzero(has_class)
        before, after = baseline.counts.of_images(members), other.counts.of_images(members)
        cells = _difference(before, after)
        column, cell = np.nonzero(cells.values)
        position = column * len(labels) + (has_class.cumsum() - 1)[cells.label[cell]]
        shape = (len(cells.values) * len(labels), cells.images)
        gains = csr_array((cells.values[column, cell], (position, cells.image[cell])), shape)
        share = np.diff(gains.indptr) / cells.images
        common, rare = np.flatnonzero(share >= _DENSE_SHARE), np.flatnonzero((share > 0) & (share < _DENSE_SHARE))
        return cls(
            lambda totals: baseline.read(totals, AlongLastAxis(labels)),
            before.totals()[:, labels],
            after.totals()[:, labels],
            [(common, gains[common].toarray()), (rare, gains[rare])],
        )

    def scores_after(self, swaps: np.ndarray) -> tuple[Scores, Scores]:
        """The baseline's scores and the other's, for each row of (M, images) swaps."""
        moved = np.zeros((len(swaps), self.baseline_total.size))
        for positions, gains in self.gains:
            moved[:, positions] = (gains @ swaps.T).T
        moved = moved.reshape(len(swaps), *self.baseline_total.shape)
        return self.read(self.baseline_total + moved), self.read(self.other_total - moved)


def _difference(before: ClassCells, after: ClassCells) -> ClassCells:
    image, label = np.concatenate([before.image, after.image]), np.concatenate([before.label, after.label])
    columns = np.concatenate([-before.values, after.values], axis=1)
    return ClassCells.summed(before.images, before.classes, [Entries(image, label, column) for column in columns])


def p_values(tests: Sequence[Swaps], draws: int) -> list[Scores]:
    """The two-sided p-values of each test. They are exact where `draws` are enough to try every swap, else seeded.

    Tests with equally many units get the same swaps, so those are drawn once.
    """
    observed = [_sizes(test, np.zeros((1, test.units))) for test in tests]
    # The observed assignment counts as one permutation.
    as_extreme = [{name: np.ones(rows.shape[1:]) for name, rows in sizes.items()} for sizes in observed]
    tried = dict.fromkeys((test.units for test in tests), 1)
    for units in tried:
        for swaps in _swap_batches(units, draws):
            tried[units] += len(swaps)
            for test, sizes, counts in zip(tests, observed, as_extreme, strict=True):
                if test.units == units:
                    for name, rows in _sizes(test, swaps).items():
                        # NaN is never smaller, so a swap that leaves the score undefined counts against the difference.
                        counts[name] += len(rows) - (rows < sizes[name] - 1e-12).sum(axis=0)
    return [
        {name: _p_value(test, name, sizes[name][0], counts[name] / tried[test.units]) for name in sizes}
        for test, sizes, counts in zip(tests, observed, as_extreme, strict=True)
    ]


def _sizes(test: Swaps, swaps: np.ndarray) -> Scores:
    return {name: np.abs(rows) for name, rows in test.differences_after(swaps).items()}


def _p_value(test: Swaps, name: str, observed: np.ndarray, share_as_extreme: np.ndarray) -> np.ndarray:
    p_value = np.where(np.isnan(observed), np.nan, share_as_extreme)
    if test.has_class is None or not name.startswith(CLASS):
        return p_value
    of_all_classes = np.full(len(test.has_class), np.nan)
    of_all_classes[test.has_class] = p_value
    return of_all_classes


def _swap_batches(units: int, draws: int) -> Iterator[np.ndarray]:
    """float64 (M, units) batches of swaps. The observed assignment, with no swap, is left to the caller."""
    exact = units <= draws.bit_length()
    # Swapping every unit only changes the sign, so the exact test keeps the last one in place.
    total = 2 ** (units - 1) - 1 if exact else draws
    batch_size = int(np.clip(BATCH_CELLS // units, 1, 500))
    random = np.random.default_rng(0)
    for start in range(0, total, batch_size):
        stop = min(start + batch_size, total)
        if exact:
            bit_patterns = np.arange(start, stop) + 1
            swaps = (bit_patterns[:, None] >> np.arange(units)) & 1
        else:
            swaps = random.integers(0, 2, (stop - start, units), bool)
        # A sparse product reads each unit's swaps as one row.
        yield np.asfortranarray(swaps).astype(np.float64)
