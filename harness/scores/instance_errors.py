"""What went wrong in an instance run: kinds of false positive, sizes, densities, counts and thresholds."""

from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .intervals import intervals
from .matching import FALSE, IGNORED, TRUE, DetectionTable, match
from .statistic import Pooled, Scores, ratio

SIZES = {"small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, 1e10)}
FALSE_KINDS = ("duplicate", "poor_outline", "wrong_class", "no_label")
_DENSITIES = (0, 10, 50, 100, 200)
_TOUCH = 0.1
"""The share of the smaller mask that two must have in common. In a dense bed, every mask grazes a neighbour."""
_MOST_REVIEWED = 1000


def f1_scores(right: Any, detections: Any, objects: Any) -> dict[str, np.ndarray]:
    return {
        "f1": ratio(2 * right, detections + objects, 0),
        "precision": ratio(right, detections, 0),
        "recall": ratio(right, objects, 0),
    }


def _read_share(totals: np.ndarray) -> Scores:
    right, detections, found, objects = np.moveaxis(totals, -1, 0)
    return {"precision": ratio(right, detections), "recall": ratio(found, objects)}


def _short_threshold(score: float, scores: np.ndarray) -> float:
    """A number that is quick to type, and keeps the same scores as `score` does."""
    below = scores[scores < score].max(initial=-np.inf)
    floors = (float(Context(digits, ROUND_FLOOR).create_decimal(repr(score))) for digits in range(3, 18))
    return next(floor for floor in floors if floor > below)


class MatchResult:
    """The matching at the IoU threshold of F1.

    Detections are matched by falling score, so dropping the weaker ones changes no other's outcome,
    and this one matching serves every score threshold.
    """

    def __init__(self, scenes: DetectionTable) -> None:
        self.scenes = scenes
        self.outcome, self.pairs = match(scenes, scenes.pairs, [scenes.rules.iou_threshold])[0]
        self.right = scenes.confident & (self.outcome == TRUE)
        self.wrong = scenes.confident & (self.outcome == FALSE)
        self.detected = self.right | self.wrong
        self.iou = np.zeros(len(self.outcome))
        self.iou[self.pairs.detection] = self.pairs.iou
        self.found = np.zeros(len(scenes.crowd), bool)
        self.found[self.pairs.object[self.right[self.pairs.detection]]] = True

    def _in_a_pair(self, which: np.ndarray) -> np.ndarray:
        return np.bincount(self.scenes.pairs.detection[which], minlength=len(self.outcome)) > 0

    @cached_property
    def on_no_label(self) -> np.ndarray:
        """The confident false positives that touch no object of any class."""
        scenes, pairs = self.scenes, self.scenes.pairs
        smaller = np.minimum(scenes.area[pairs.detection], scenes.object_area[pairs.object])
        return self.wrong & (scenes.area > 0) & ~self._in_a_pair(scenes.shared >= _TOUCH * smaller)

    @cached_property
    def status(self) -> np.ndarray:
        """One word for each detection."""
        scenes, pairs = self.scenes, self.scenes.pairs
        fits = pairs.iou >= scenes.rules.iou_threshold
        alike = scenes.label[pairs.detection] == scenes.object_label[pairs.object]
        cases = {
            "unconfident": ~scenes.confident,
            "correct": self.right,
            "in_crowd": self.outcome == IGNORED,
            "duplicate": self._in_a_pair(fits & alike),
            "wrong_class": self._in_a_pair(fits & ~alike),
            "no_label": self.on_no_label,
            "poor_outline": np.ones_like(self.right),
        }
        return np.array(list(cases), object)[np.argmax(list(cases.values()), axis=0)]

    def statuses(self) -> dict[str, list[str]]:
        """For an example's two id maps."""
        objects = np.select([self.scenes.crowd, self.found], ["crowd", "found"], "missed")
        return {"truth_status": objects.tolist(), "prediction_status": self.status.tolist()}

    def per_image(self) -> list[np.ndarray]:
        """True positives, detections and objects."""
        scenes = self.scenes
        sides = [scenes.image[self.right], scenes.image[self.detected], scenes.object_image[~scenes.crowd]]
        return [np.bincount(images, minlength=scenes.images) for images in sides]

    def image_f1(self) -> np.ndarray:
        right, detections, objects = self.per_image()
        return ratio(2 * right, detections + objects)

    def counts(self) -> dict[str, int]:
        right, detections, objects = (int(column.sum()) for column in self.per_image())
        return {
            "objects": objects,
            "crowds": int(self.scenes.crowd.sum()),
            "detections": detections,
            "true_positives": right,
            "false_positives": detections - right,
            "missed": objects - right,
        }

    def false_positives(self) -> dict[str, int]:
        status = self.status[self.wrong]
        return {kind: int((status == kind).sum()) for kind in FALSE_KINDS}

    def _share(self, objects: np.ndarray, detections: np.ndarray, images: np.ndarray | None = None) -> dict[str, Any]:
        """Precision and recall among some objects and detections. `images` are those that an interval varies."""
        scenes = self.scenes
        sides = [scenes.image[detections & own] for own in (self.right, self.detected)]
        sides += [scenes.object_image[objects & own] for own in (self.found, ~scenes.crowd)]
        counts = np.stack([np.bincount(own, minlength=scenes.images) for own in sides], axis=1)
        totals, members = counts.sum(axis=0), counts.max(axis=1) > 0 if images is None else images
        return {
            "objects": int(totals[3]),
            "detections": int(totals[1]),
            **{name: float(value) for name, value in _read_share(totals).items()},
            "intervals": intervals([Pooled(counts, _read_share)], members).overall(["precision", "recall"]),
        }

    def by_size(self) -> dict[str, Any]:
        """Recall goes by the objects' sizes, and precision by the detections'."""
        edges = [low for low, _ in SIZES.values()][1:]
        objects, detections = np.digitize(self.scenes.object_size, edges), np.digitize(self.scenes.area, edges)
        return {name: self._share(objects == index, detections == index) for index, name in enumerate(SIZES)}

    def by_density(self) -> dict[str, Any]:
        scenes, bins = self.scenes, np.digitize(self.per_image()[2], _DENSITIES[1:])
        names = [*(f"{low} to {high - 1}" for low, high in pairwise(_DENSITIES)), f"{_DENSITIES[-1]} or more"]
        return {
            name: {"images": int(own.sum()), **self._share(own[scenes.object_image], own[scenes.image], own)}
            for index, name in enumerate(names)
            if (own := bins == index).any()
        }

    def count_error(self, ids: Sequence[str]) -> dict[str, Any]:
        _, detections, objects = self.per_image()
        errors = detections - objects
        return {
            "mean_absolute": float(np.abs(errors).mean()),
            "mean": float(errors.mean()),
            "relative": float(ratio(np.abs(errors).sum(), objects.sum())),
            "per_image": dict(zip(ids, np.stack([objects, detections], axis=1).tolist(), strict=True)),
        }

    def f1_curve(self) -> dict[str, Any]:
        scores = self.scenes.score
        right, counted = np.sort(scores[self.outcome == TRUE]), np.sort(scores[self.outcome != IGNORED])

        def at(thresholds: np.ndarray) -> dict[str, np.ndarray]:
            above = [len(own) - np.searchsorted(own, thresholds) for own in (right, counted)]
            return f1_scores(above[0], above[1], (~self.scenes.crowd).sum())

        grid, best = np.arange(101) / 100, None
        if len(right):
            # F1 rises only at a hit, so its peak lies at the score of one.
            exact = at(right)
            peak = int(exact["f1"].argmax())
            peaks = {name: float(values[peak]) for name, values in exact.items()}
            best = {"threshold": _short_threshold(float(right[peak]), counted), **peaks, "tuned_on": "the scored split"}
        return {"thresholds": grid, **{name: values.round(6) for name, values in at(grid).items()}, "best": best}

    def review(self, ids: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        scenes, all_of_them = self.scenes, np.flatnonzero(self.on_no_label)
        listed = all_of_them[np.argsort(-scenes.score[all_of_them], kind="stable")[:_MOST_REVIEWED]]
        images = scenes.image[listed]
        columns = (images, listed - scenes.first_detection[images], scenes.label[listed], scenes.score[listed])
        detections = [
            {
                "id": ids[image],
                "detection": number,
                "class": names[label],
                "score": score,
                "box": [round(side, 1) for side in scenes.parts[image]["detections"]["box"][number]],
            }
            for image, number, label, score in zip(*(column.tolist() for column in columns), strict=True)
        ]
        return {"total": len(all_of_them), "detections": detections}
