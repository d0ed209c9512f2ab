"""COCO's average precision, for M subsets of the images at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from .class_cells import ClassCells
from .matching import IGNORED, TRUE_POSITIVE, DetectionTable
from .ranking import by_class_and_score, starts_group
from .statistic import Scores

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
RECALLS = np.linspace(0, 1, 101)
_CHUNK_CELLS = 2**15
"""Classes, and then subsets, are scored together while their arrays hold about this many numbers and fit a cache."""
_SUBSETS_PER_WORD = 4
"""In most runs, as a count fits 16 bits."""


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

    def part(self, start: int, stop: int) -> "Ranking":
        return Ranking(*(column[..., start:stop] for column in self))


class _RunningCount(NamedTuple):
    """Counts, at each peak, the items from the start of its curve that are in a subset of the images."""

    image: np.ndarray
    """(items,)."""
    start: np.ndarray
    """(curves,): each curve's first item."""
    stop: np.ndarray
    """(peaks,): the item after each peak."""
    longest: int
    """No count is higher."""

    def of(self, chosen: np.ndarray, curve: np.ndarray) -> np.ndarray:
        """(M, peaks), from boolean (M, images) subsets and each peak's curve.

        Several subsets share a 64-bit word, and are counted at once. A running total carries over from one subset's
        bits into the next one's, but the difference of two totals is right again, as each of its counts fits.
        """
        count_type = np.min_scalar_type(self.longest)
        per_word = 8 // count_type.itemsize
        side_by_side = np.zeros((chosen.shape[1], -(-len(chosen) // per_word) * per_word), count_type)
        side_by_side[:, : len(chosen)] = chosen.T
        words = side_by_side.view(np.uint64).T
        so_far = np.zeros((len(words), len(self.image) + 1), np.uint64)
        words.take(self.image, axis=1).cumsum(axis=1, out=so_far[:, 1:])
        counts = so_far.take(self.stop, axis=1)
        counts -= so_far.take(self.start, axis=1).take(curve, axis=1)
        by_word = counts.view(count_type).reshape(len(words), len(curve), per_word)
        return np.ascontiguousarray(by_word.transpose(0, 2, 1)).reshape(len(words) * per_word, -1)[: len(chosen)]


class _Peaks:
    """The points that shape the precision-recall curves: a curve for each IoU threshold and class with a hit.

    Precision rises along a run of true positives, or hits, and then falls. Interpolated precision is the best at any
    higher recall, so only the end of each run matters: its peak. A subset of the images has no other peaks.
    """

    def __init__(self, ranking: Ranking, classes: int) -> None:
        # Positions count along all the thresholds' rankings, one after another.
        length = len(ranking.image)
        hits = np.flatnonzero(ranking.outcomes == TRUE_POSITIVE)
        ignored = np.flatnonzero(ranking.outcomes == IGNORED)
        threshold = hits // length
        place = hits - threshold * length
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

        self.curve = np.arange(len(first_hits)).repeat(np.diff(self.first_peak, append=len(peaks)))  # (peaks,)
        self._hits = self._running_count(ranking.image.take(place), first_hits, peaks + 1)
        self._detections = self._running_count(ranking.image, first_place, place[peaks] + 1)
        self._ignored = self._running_count(ranking.image.take(ignored % length), first_ignored, ignored_before[peaks])
        self.size = max(len(peaks), length)

    def _running_count(self, image: np.ndarray, start: np.ndarray, stop: np.ndarray) -> _RunningCount:
        return _RunningCount(image, start, stop, int((stop - start[self.curve]).max(initial=0)))

    def precision_and_levels(self, chosen: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both are (M, peaks): the precision, and how many of `RECALLS` are reached. `objects` is (M, classes)."""
        hits = self._hits.of(chosen, self.curve).astype(np.float64)
        detections = self._detections.of(chosen, self.curve)
        if self._ignored.longest:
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
        # That is within 1e-13, and five times as fast as the maximum of floats.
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
    def _parts(self) -> list[_Peaks]:
        """The peaks of a few classes at a time."""
        ranking = self.ranking
        class_starts = np.flatnonzero(starts_group(ranking.label))
        hits_before = np.concatenate([[0], (ranking.outcomes == TRUE_POSITIVE).sum(axis=0, dtype=np.int8).cumsum()])
        starts = class_starts[starts_group(hits_before[class_starts] // _CHUNK_CELLS)]
        rankings = (ranking.part(start, stop) for start, stop in pairwise([*starts, len(ranking.label)]))
        parts = (_Peaks(part, self.objects.classes) for part in rankings)
        return [peaks for peaks in parts if len(peaks.curve)]

    def curves(self) -> np.ndarray:
        """(classes, thresholds, 101): all the images' interpolated precision. NaN for a class without objects."""
        objects, all_images = self.objects.totals(), np.ones((1, self.objects.images), bool)
        curves = np.zeros((self.objects.classes, len(self.ranking.outcomes), len(RECALLS)))
        for peaks in self._parts:
            (precision,), (levels,) = peaks.precision_and_levels(all_images, objects)
            highest_level = (peaks.label[peaks.curve], peaks.threshold[peaks.curve], levels.astype(int) - 1)
            np.maximum.at(curves.ravel(), np.ravel_multi_index(highest_level, curves.shape), precision)
        curves[objects[0] == 0] = np.nan
        return np.maximum.accumulate(curves[..., ::-1], axis=-1)[..., ::-1]

    def scores(self, chosen: np.ndarray) -> Scores:
        objects = self.objects.totals_of(chosen)[:, 0]
        ap = np.zeros((*objects.shape, len(self.ranking.outcomes)))
        for peaks in self._parts if len(chosen) else ():
            chunk = max(_CHUNK_CELLS // (peaks.size * _SUBSETS_PER_WORD), 1) * _SUBSETS_PER_WORD
            for start in range(0, len(chosen), chunk):
                rows = slice(start, start + chunk)
                ap[rows, peaks.label, peaks.threshold] = peaks.areas(chosen[rows], objects[rows])
        ap[objects == 0] = np.nan
        return self.read(ap)

    def joined(self, other: Self) -> Self:
        shifted = other.ranking._replace(image=other.ranking.image + self.objects.images)
        both = Ranking(*(np.concatenate(columns, axis=-1) for columns in zip(self.ranking, shifted, strict=True)))
        both = both.select(by_class_and_score(both.label, both.score, both.tie_break))
        return type(self)(both, self.objects.joined(other.objects), self.read)
