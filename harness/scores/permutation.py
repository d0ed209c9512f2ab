"""The paired permutation test: each image's two predictions are swapped with probability 1/2."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ..schema import CLASS
from .class_cells import DENSE_CELLS, ClassCells, Entries
from .class_pooled import AlongLastAxis, ClassPooled
from .statistic import BATCH_CELLS, Pooled, Scores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DENSE_SHARE = 0.1
"""A count that differs in this share of the images is quicker to multiply with its zeros than without."""
_Gains = tuple[np.ndarray, "np.ndarray | csr_array"]
"""Flat positions in a total, with their (positions, images) counts: the other run's minus the baseline's."""


@dataclass(frozen=True)
class SwapBatch:
    """M draws, as (units, M) arrays that are 1 where a unit's two predictions are swapped."""

    swapped: np.ndarray

    @cached_property
    def float32(self) -> np.ndarray:
        return self.swapped.astype(np.float32)

    @cached_property
    def float64(self) -> np.ndarray:
        return self.swapped.astype(np.float64)


class Swaps(NamedTuple):
    """What swapping does to two runs' differences. A unit is an image, or a block of them."""

    units: int
    differences_after: Callable[[SwapBatch], Scores]
    has_class: np.ndarray | None = None
    """Boolean (classes,), if the class scores leave out the classes that neither run has a count of."""


@dataclass(frozen=True)
class SwappableCounts:
    """Two runs' pooled counts. Swapping an image's predictions moves counts from one run's total to the other's."""

    read: Callable[[np.ndarray], Scores]
    baseline_total: np.ndarray
    other_total: np.ndarray
    gains: Sequence[_Gains]
    """Many counts, such as those of the truth, are the same in both runs, and are left out."""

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
        labels = np.flatnonzero(has_class)
        before, after = baseline.counts.of_images(members), other.counts.of_images(members)
        cells = _difference(before, after)
        column, cell = np.nonzero(cells.values)
        position = column * len(labels) + (has_class.cumsum() - 1)[cells.label[cell]]
        return cls(
            lambda totals: baseline.read(totals, AlongLastAxis(labels)),
            before.totals()[:, labels],
            after.totals()[:, labels],
            list(_gain_matrices(position, cells.image[cell], cells.values[column, cell], cells.images)),
        )

    def scores_after(self, batch: SwapBatch) -> tuple[Scores, Scores]:
        """The baseline's scores and the other's, for each draw."""
        moved = np.zeros((batch.swapped.shape[1], self.baseline_total.size))
        for positions, gains in self.gains:
            moved[:, positions] = (gains @ (batch.float32 if gains.dtype == np.float32 else batch.float64)).T
        moved = moved.reshape(len(moved), *self.baseline_total.shape)
        return self.read(self.baseline_total + moved), self.read(self.other_total - moved)


def _gain_matrices(position: np.ndarray, image: np.ndarray, gain: np.ndarray, images: int) -> Iterator[_Gains]:
    """From the gains that are not 0. Each position goes into the kind of matrix that is quickest and exact."""
    differing_images = np.bincount(position)
    # Sums of whole numbers are exact in float32 up to 2^24.
    is_small = (np.bincount(position, np.abs(gain)) < 2**24) & (np.bincount(position, gain != np.rint(gain)) == 0)
    is_dense = (differing_images >= _DENSE_SHARE * images) | (len(differing_images) * images <= DENSE_CELLS)
    for small, dense in product([True, False], repeat=2):
        is_of_kind = (differing_images > 0) & (is_small == small) & (is_dense == dense)
        if not len(positions := np.flatnonzero(is_of_kind)):
            continue
        kept, shape = is_of_kind[position], (len(positions), images)
        values = gain[kept].astype(np.float32 if small else np.float64)
        indices = (is_of_kind.cumsum() - 1)[position[kept]], image[kept]
        if dense:
            matrix = np.zeros(shape, values.dtype)
            matrix[indices] = values
            yield positions, matrix
        else:
            from scipy.sparse import csr_array

            yield positions, csr_array((values, indices), shape)


def _difference(before: ClassCells, after: ClassCells) -> ClassCells:
    image, label = np.concatenate([before.image, after.image]), np.concatenate([before.label, after.label])
    columns = np.concatenate([-before.values, after.values], axis=1)
    return ClassCells.summed(before.images, before.classes, [Entries(image, label, column) for column in columns])


def p_values(tests: Sequence[Swaps], draws: int) -> list[Scores]:
    """The two-sided p-values of each test. They are exact where `draws` are enough to try every swap, else seeded.

    Tests with equally many units get the same swaps, so those are drawn once.
    """
    observed = [_sizes(test, SwapBatch(np.zeros((test.units, 1), bool))) for test in tests]
    # The observed assignment counts as one permutation.
    as_extreme = [{name: np.ones(rows.shape[1:]) for name, rows in sizes.items()} for sizes in observed]
    tried = dict.fromkeys((test.units for test in tests), 1)
    for units in tried:
        for batch in _swap_batches(units, draws):
            tried[units] += batch.swapped.shape[1]
            for test, sizes, counts in zip(tests, observed, as_extreme, strict=True):
                if test.units == units:
                    for name, rows in _sizes(test, batch).items():
                        # NaN is never smaller, so a swap that leaves the score undefined counts against the difference.
                        counts[name] += len(rows) - (rows < sizes[name] - 1e-12).sum(axis=0)
    return [
        {name: _p_value(test, name, sizes[name][0], counts[name] / tried[test.units]) for name in sizes}
        for test, sizes, counts in zip(tests, observed, as_extreme, strict=True)
    ]


def _sizes(test: Swaps, batch: SwapBatch) -> Scores:
    return {name: np.abs(rows) for name, rows in test.differences_after(batch).items()}


def _p_value(test: Swaps, name: str, observed: np.ndarray, share_as_extreme: np.ndarray) -> np.ndarray:
    p_value = np.where(np.isnan(observed), np.nan, share_as_extreme)
    if test.has_class is None or not name.startswith(CLASS):
        return p_value
    of_all_classes = np.full(len(test.has_class), np.nan)
    of_all_classes[test.has_class] = p_value
    return of_all_classes


def _swap_batches(units: int, draws: int) -> Iterator[SwapBatch]:
    """The observed assignment, with no swap, is left to the caller."""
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
        yield SwapBatch(np.ascontiguousarray(swaps.T))
