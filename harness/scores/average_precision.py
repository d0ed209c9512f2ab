"""COCO's average precision, for M subsets of the images at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from .matching import IGNORED, TRUE_POSITIVE, DetectionTable
from .statistic import Scores

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
RECALLS = np.linspace(0, 1, 101)
_CHUNK_CELLS = 2**19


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


def _hits_needed(objects: np.ndarray) -> np.ndarray:
    """(M, 101): the fewest true positives that reach each recall, given (M,) numbers of objects."""
    total = np.maximum(objects, 1)[:, None]
    hits = np.ceil(RECALLS * total)
    # The product may round differently from `hits / objects`, which defines recall, so correct by one either way.
    hits -= (hits - 1) / total >= RECALLS
    hits += hits / total < RECALLS
    return np.maximum(hits, 1).astype(np.int64)


def _precision_curves(included: np.ndarray, outcomes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """(M, thresholds, 101): one class's interpolated precision at each recall.

    `included` is boolean (M, detections), by falling score. `outcomes` is (thresholds, detections), `objects` (M,).
    """
    subsets = len(included)
    hits_needed = _hits_needed(objects)
    detections_so_far = included.cumsum(axis=1, dtype=np.int32)
    curves = np.zeros((subsets, len(outcomes), len(RECALLS)))
    for threshold, outcome in enumerate(outcomes):
        # Precision rises only at a true positive, a hit, so it is computed only there.
        hit_positions = np.flatnonzero(outcome == TRUE_POSITIVE)
        ignored_positions = np.flatnonzero(outcome == IGNORED)
        if not len(hit_positions):
            continue
        # Both are (M, hits), and count up to and including each hit.
        hits = included.take(hit_positions, axis=1).cumsum(axis=1, dtype=np.int32)
        detections = detections_so_far.take(hit_positions, axis=1)
        if len(ignored_positions):
            ignored_so_far = np.zeros((subsets, len(ignored_positions) + 1), np.int32)
            included.take(ignored_positions, axis=1).cumsum(axis=1, out=ignored_so_far[:, 1:])
            detections -= ignored_so_far.take(np.searchsorted(ignored_positions, hit_positions), axis=1)
        curves[:, threshold] = _interpolated_precision(hits, detections, hits_needed)
    return curves


def _interpolated_precision(hits: np.ndarray, detections: np.ndarray, hits_needed: np.ndarray) -> np.ndarray:
    """(M, 101): the best precision at each recall or any higher one, from (M, hits) running counts."""
    rows = np.arange(len(hits))[:, None]
    # Each row ends in an extra zero, which is the precision of the recalls that it never reaches.
    width = hits.shape[1] + 1
    precision = np.zeros((len(hits), width))
    np.divide(hits, np.maximum(detections, 1), out=precision[:, :-1])
    # The offsets put the rows one after another in ascending order, so that one search serves them all.
    offsets = (rows * (width + 1)).astype(np.int32)
    targets = (np.minimum(hits_needed, width) + offsets).astype(np.int32)
    # Adding `rows` steps over the extra zeros, which `hits` lacks.
    reached_at = np.searchsorted((hits + offsets).ravel(), targets) + rows
    best_until_next_recall = np.maximum.reduceat(precision.ravel(), reached_at.ravel()).reshape(hits_needed.shape)
    return np.maximum.accumulate(best_until_next_recall[:, ::-1], axis=1)[:, ::-1]


@dataclass(frozen=True)
class AveragePrecision:
    """AP as a `Statistic`. It is no sum over images, so each subset's curves are computed afresh."""

    ranking: Ranking
    """Sorted by class, and then by falling score."""
    objects: np.ndarray
    """(images, classes)."""
    read: Callable[[np.ndarray], Scores]
    """Takes the AP of (M, classes, thresholds), which is NaN for a class without objects."""

    @classmethod
    def of(
        cls, table: DetectionTable, outcomes: np.ndarray, objects: np.ndarray, read: Callable[[np.ndarray], Scores]
    ) -> Self:
        ranking = Ranking(table.image, table.label, table.score, table.tie_break, outcomes)
        ever_counted = (outcomes != IGNORED).any(axis=0)
        return cls(ranking.select(table.order[ever_counted[table.order]]), objects, read)

    @cached_property
    def _class_rankings(self) -> dict[int, Ranking]:
        """The detections of each class that has objects."""
        edges = np.searchsorted(self.ranking.label, np.arange(self.objects.shape[1] + 1))
        return {
            label: self.ranking.select(np.arange(start, stop))
            for label, (start, stop) in enumerate(pairwise(edges))
            if self.objects[:, label].any()
        }

    def curves(self, chosen: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Yield a class that has objects, a chunk of the rows of `chosen`, and their (rows, thresholds, 101) curves."""
        objects = chosen.astype(np.float64) @ self.objects  # (M, classes)
        for label, ranking in self._class_rankings.items():
            chunk = max(_CHUNK_CELLS // max(len(ranking.image), 1000), 1)
            for start in range(0, len(chosen), chunk):
                rows = slice(start, start + chunk)
                included = chosen[rows].take(ranking.image, axis=1)
                curves = _precision_curves(included, ranking.outcomes, objects[rows, label])
                curves[objects[rows, label] == 0] = np.nan
                yield label, rows, curves

    def scores(self, chosen: np.ndarray) -> Scores:
        classes, thresholds = self.objects.shape[1], len(self.ranking.outcomes)
        ap = np.full((len(chosen), classes, thresholds), np.nan)
        for label, rows, curves in self.curves(chosen):
            ap[rows, label] = curves.mean(axis=-1)
        return self.read(ap)

    def joined(self, other: Self) -> Self:
        shifted = other.ranking._replace(image=other.ranking.image + len(self.objects))
        both = Ranking(*(np.concatenate(columns, axis=-1) for columns in zip(self.ranking, shifted, strict=True)))
        both = both.select(np.lexsort((both.tie_break, -both.score, both.label)))
        return type(self)(both, np.concatenate([self.objects, other.objects]), self.read)
