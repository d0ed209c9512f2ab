"""COCO's average precision, for many choices of images at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from .matching import IGNORED, TRUE, DetectionTable
from .statistic import Scores

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
RECALLS = np.linspace(0, 1, 101)
_CHUNK_CELLS = 2**19


class Ranking(NamedTuple):
    """Detections, with what became of them."""

    image: np.ndarray
    label: np.ndarray
    score: np.ndarray
    tie: np.ndarray
    """Among equal scores, the lower goes first."""
    outcomes: np.ndarray
    """(thresholds, detections)."""

    def at(self, where: np.ndarray) -> "Ranking":
        return Ranking(*(column.take(where, axis=-1) for column in self))


def _hits_needed(objects: np.ndarray) -> np.ndarray:
    """The fewest hits that reach each recall, (M, 101), with the rounding of `hits / objects`."""
    total = np.maximum(objects, 1)[:, None]
    hits = np.ceil(RECALLS * total)
    hits -= (hits - 1) / total >= RECALLS
    hits += hits / total < RECALLS
    return np.maximum(hits, 1).astype(np.int64)


def _curves(present: np.ndarray, outcomes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Precision at each recall, (M, thresholds, 101), from one class's boolean (M, detections)."""
    needed, rows = _hits_needed(objects), np.arange(len(present))[:, None]
    seen = present.cumsum(axis=1, dtype=np.int32)
    curves = np.zeros((len(present), len(outcomes), len(RECALLS)))
    for threshold, outcome in enumerate(outcomes):
        # Precision rises only at a hit, so the curve needs no other place.
        at, ignored = np.flatnonzero(outcome == TRUE), np.flatnonzero(outcome == IGNORED)
        if not len(at):
            continue
        hits, counted = present.take(at, axis=1).cumsum(axis=1, dtype=np.int32), seen.take(at, axis=1)
        if len(ignored):
            skipped = np.zeros((len(present), len(ignored) + 1), np.int32)
            present.take(ignored, axis=1).cumsum(axis=1, out=skipped[:, 1:])
            counted -= skipped.take(np.searchsorted(ignored, at), axis=1)
        # Each row ends in a zero, where the recalls that it never reaches land.
        width = len(at) + 1
        precision = np.zeros((len(present), width))
        np.divide(hits, np.maximum(counted, 1), out=precision[:, :-1])
        offsets = (rows * (width + 1)).astype(np.int32)
        places = np.searchsorted((hits + offsets).ravel(), (np.minimum(needed, width) + offsets).astype(np.int32))
        best = np.maximum.reduceat(precision.ravel(), (places + rows).ravel()).reshape(needed.shape)
        curves[:, threshold] = np.maximum.accumulate(best[:, ::-1], axis=1)[:, ::-1]
    return curves


@dataclass(frozen=True)
class AveragePrecision:
    ranking: Ranking
    """Sorted by class, and then as the curve takes them."""
    objects: np.ndarray
    """(images, classes)."""
    read: Callable[[np.ndarray], Scores]
    """Takes the AP of (M, classes, thresholds), which is NaN for a class without objects."""

    @classmethod
    def of(
        cls, scenes: DetectionTable, outcomes: np.ndarray, objects: np.ndarray, read: Callable[[np.ndarray], Scores]
    ) -> Self:
        ranking = Ranking(scenes.image, scenes.label, scenes.score, scenes.tie, outcomes)
        relevant = (outcomes != IGNORED).any(axis=0)
        return cls(ranking.at(scenes.order[relevant[scenes.order]]), objects, read)

    @cached_property
    def _classes(self) -> list[tuple[int, Ranking]]:
        edges = np.searchsorted(self.ranking.label, np.arange(self.objects.shape[1] + 1))
        spans = enumerate(pairwise(edges))
        return [(c, self.ranking.at(np.arange(*span))) for c, span in spans if self.objects[:, c].any()]

    def curves(self, chosen: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Each class that has objects, some rows of `chosen`, and their curves."""
        objects = chosen.astype(np.float64) @ self.objects
        for label, own in self._classes:
            step = max(_CHUNK_CELLS // max(len(own.image), 1000), 1)
            for rows in (slice(start, start + step) for start in range(0, len(chosen), step)):
                curves = _curves(chosen[rows].take(own.image, axis=1), own.outcomes, objects[rows, label])
                curves[objects[rows, label] == 0] = np.nan
                yield label, rows, curves

    def scores(self, chosen: np.ndarray) -> Scores:
        areas = np.full((len(chosen), self.objects.shape[1], len(self.ranking.outcomes)), np.nan)
        for label, rows, curves in self.curves(chosen):
            areas[rows, label] = curves.mean(axis=-1)
        return self.read(areas)

    def joined(self, other: Self) -> Self:
        shifted = other.ranking._replace(image=other.ranking.image + len(self.objects))
        both = Ranking(*(np.concatenate(columns, axis=-1) for columns in zip(self.ranking, shifted, strict=True)))
        both = both.at(np.lexsort((both.tie, -both.score, both.label)))
        return type(self)(both, np.concatenate([self.objects, other.objects]), self.read)
