"""COCO's average precision, for M subsets of the images at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .class_cells import ClassCells
from .matching import IGNORED, TRUE_POSITIVE, DetectionTable, starts_group
from .statistic import Scores

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
RECALLS = np.linspace(0, 1, 101)
_CHUNK_CELLS = 2**16
"""Subsets are scored together while their arrays hold about this many numbers, and so fit a core's cache."""


class Ranking(NamedTuple):
    """Detections and their outcomes. Each array is (detections,), apart from `outcomes`."""

    image: np.ndarray
    label: np.ndarray
    score: np.ndarray
    tie_break: np.ndarray
    """Among equal scores, the lower goes first."""
    outcomes: np.ndarray
    """(thresholds, detections)."""

    def select(self, indices: np.ndarray) -> "Ranking":
        return Ranking(*(column.take(indices, axis=-1) for column in self))


class _RunningCount(NamedTuple):
    """Counts, at each peak, the items from the start of its curve that are in a subset of the images."""

    image: np.ndarray
    """(items,)."""
    start: np.ndarray
    """(curves,): each curve's first item."""
    stop: np.ndarray
    """(peaks,): the item after each peak."""

    def of(self, chosen: np.ndarray, curve: np.ndarray) -> np.ndarray:
        """int32 (M, peaks), from int32 (M, images) subsets and each peak's curve."""
        so_far = np.zeros((len(chosen), len(self.image) + 1), np.int32)
        chosen.take(self.image, axis=1).cumsum(axis=1, dtype=np.int32, out=so_far[:, 1:])
        counts = so_far.take(self.stop, axis=1)
        counts -= so_far.take(self.start, axis=1).take(curve, axis=1)
        return counts


class _Peaks:
    """The points that shape the precision-recall curves: a curve for each IoU threshold and class with a hit.

    Precision rises along a run of true positives, or hits, and then falls. Interpolated precision is the best at any
    higher recall, so only the end of each run matters: its peak. A subset of the images has no other peaks.
    """

    def __init__(self, ranking: Ranking, classes: int) -> None:
        # Positions count along all the thresholds' rankings, one after another.
        length = max(len(ranking.image), 1)
        hits = np.flatnonzero(ranking.outcomes == TRUE_POSITIVE)
        ignored = np.flatnonzero(ranking.outcomes == IGNORED)
        threshold, place = np.divmod(hits, length)
        label = ranking.label.take(place)
        ignored_before = np.searchsorted(ignored, hits)
        false_before = hits - np.arange(len(hits)) - ignored_before
        starts_curve = starts_group(threshold * classes + label)
        # A run ends where the next one starts. The very first hit starts one, and so stands in for the very end.
        peaks = np.flatnonzero(np.roll(starts_curve | starts_group(false_before), -1))
        first_hits = np.flatnonzero(starts_curve)

        # Each is (curves,).
        self.threshold, self.label = threshold[first_hits], label[first_hits]
        self.first_peak = np.searchsorted(peaks, first_hits)
        first_place = np.searchsorted(ranking.label, self.label)
        first_ignored = np.searchsorted(ignored, self.threshold * length + first_place)

        self.curve = starts_curve.cumsum()[peaks] - 1  # (peaks,)
        self._hits = _RunningCount(ranking.image.take(place), first_hits, peaks + 1)
        self._detections = _RunningCount(ranking.image, first_place, place[peaks] + 1)
        self._ignored = _RunningCount(ranking.image.take(ignored % length), first_ignored, ignored_before[peaks])
        self.cells_per_subset = max(len(hits), length, len(ignored))

    def precision_and_levels(self, chosen: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both are (M, peaks): the precision, and how many of `RECALLS` are reached. `objects` is (M, classes)."""
        chosen = chosen.astype(np.int32)
        hits = self._hits.of(chosen, self.curve).astype(np.float64)
        detections = self._detections.of(chosen, self.curve)
        if len(self._ignored.image):
            detections -= self._ignored.of(chosen, self.curve)
        recall = hits / np.maximum(objects, 1).take(self.label, axis=1).take(self.curve, axis=1)
        # All levels below the nearest are reached. The product is that level as `RECALLS` has it, rounding included.
        levels = np.rint(recall * (len(RECALLS) - 1))
        levels += levels * RECALLS[1] <= recall
        hits /= np.maximum(detections, 1, out=detections)
        return hits, levels

    @cached_property
    def _fraction_bits(self) -> int:
        return 62 - len(self.label).bit_length()

    @cached_property
    def _curve_bits(self) -> np.ndarray:
        return (len(self.label) - 1 - self.curve) << (self._fraction_bits + 1)

    def areas(self, chosen: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """(M, curves): the mean of the interpolated precision over `RECALLS`."""
        precision, levels = self.precision_and_levels(chosen, objects)
        # As fixed-point numbers under their curve's number, all the curves take one running maximum from the end.
        # That is within 1e-14 up to 3,000 classes, and five times as fast as the maximum of floats.
        one = 2**self._fraction_bits
        precision *= one
        best = precision.astype(np.int64)
        best |= self._curve_bits
        np.maximum.accumulate(best[:, ::-1], axis=1, out=best[:, ::-1])
        best &= 2 * one - 1
        new_levels = precision  # Its memory is free to take, and in the cache.
        np.subtract(levels[:, 1:], levels[:, :-1], out=new_levels[:, 1:])
        new_levels[:, self.first_peak] = levels[:, self.first_peak]
        new_levels *= best
        return np.add.reduceat(new_levels, self.first_peak, axis=1) / (one * float(len(RECALLS)))


@dataclass(frozen=True)
class AveragePrecision:
    """AP as a `Statistic`. It is no sum over images, so each subset's curves are computed afresh."""

    ranking: Ranking
    """Sorted by class, and then by falling score."""
    objects: ClassCells
    """One column: the number of objects."""
    read: Callable[[np.ndarray], Scores]
    """Takes the AP of (M, classes, thresholds), which is NaN for a class without objects."""

    @classmethod
    def of(
        cls, table: DetectionTable, outcomes: np.ndarray, objects: ClassCells, read: Callable[[np.ndarray], Scores]
    ) -> Self:
        ranking = Ranking(table.image, table.label, table.score, table.tie_break, outcomes)
        ever_counted = (outcomes != IGNORED).any(axis=0)
        return cls(ranking.select(table.order[ever_counted[table.order]]), objects, read)

    @cached_property
    def _peaks(self) -> _Peaks:
        return _Peaks(self.ranking, self.objects.classes)

    def curves(self) -> np.ndarray:
        """(classes, thresholds, 101): all the images' interpolated precision. NaN for a class without objects."""
        peaks, objects = self._peaks, self.objects.totals()
        (precision,), (levels,) = peaks.precision_and_levels(np.ones((1, self.objects.images), bool), objects)
        curves = np.zeros((self.objects.classes, len(self.ranking.outcomes), len(RECALLS)))
        highest_level = (peaks.label[peaks.curve], peaks.threshold[peaks.curve], levels.astype(int) - 1)
        np.maximum.at(curves, highest_level, precision)
        curves[objects[0] == 0] = np.nan
        return np.maximum.accumulate(curves[..., ::-1], axis=-1)[..., ::-1]

    def scores(self, chosen: np.ndarray) -> Scores:
        objects = self.objects.totals_of(chosen)[:, 0]
        ap = np.zeros((*objects.shape, len(self.ranking.outcomes)))
        if len(chosen) and len((peaks := self._peaks).label):
            chunk = max(_CHUNK_CELLS // peaks.cells_per_subset, 1)
            for start in range(0, len(chosen), chunk):
                rows = slice(start, start + chunk)
                ap[rows, peaks.label, peaks.threshold] = peaks.areas(chosen[rows], objects[rows])
        ap[objects == 0] = np.nan
        return self.read(ap)

    def joined(self, other: Self) -> Self:
        shifted = other.ranking._replace(image=other.ranking.image + self.objects.images)
        both = Ranking(*(np.concatenate(columns, axis=-1) for columns in zip(self.ranking, shifted, strict=True)))
        both = both.select(np.lexsort((both.tie_break, -both.score, both.label)))
        return type(self)(both, self.objects.joined(other.objects), self.read)
