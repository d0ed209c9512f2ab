"""What went wrong in an instance run: kinds of false positive, sizes, densities, counts and thresholds."""

from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .intervals import intervals
from .matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, DetectionTable, match
from .statistic import Pooled, Scores, ratio

SIZES = {"small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, 1e10)}
_FALSE_POSITIVE_KINDS = ("duplicate", "poor_outline", "wrong_class", "no_label")
_DENSITY_EDGES = (0, 10, 50, 100, 200)
"""In objects per image."""
_MIN_TOUCH = 0.1
"""Two masks touch if they share this much of the smaller one. In a dense scene, every mask grazes a neighbour."""
_MAX_REVIEWED = 1000


def f1_scores(true_positives: Any, detections: Any, objects: Any) -> dict[str, np.ndarray]:
    """F1, precision and recall from counts of any one shape. Each is 0 where its denominator is."""
    return {
        "f1": ratio(2 * true_positives, detections + objects, empty=0),
        "precision": ratio(true_positives, detections, empty=0),
        "recall": ratio(true_positives, objects, empty=0),
    }


def _read_precision_recall(totals: np.ndarray) -> Scores:
    true_positives, detections, recalled, objects = np.moveaxis(totals, -1, 0)
    return {"precision": ratio(true_positives, detections), "recall": ratio(recalled, objects)}


def _short_threshold(score: float, scores: np.ndarray) -> float:
    """`score` rounded down to the fewest digits, at least 3, that let no more of `scores` pass."""
    next_lower = scores[scores < score].max(initial=-np.inf)
    floors = (float(Context(digits, ROUND_FLOOR).create_decimal(repr(score))) for digits in range(3, 18))
    return next(floor for floor in floors if floor > next_lower)


class MatchResult:
    """The matching at the IoU threshold of F1.

    Detections are matched by falling score, so dropping the weaker ones changes no other's outcome,
    and this one matching serves every score threshold.
    """

    def __init__(self, table: DetectionTable) -> None:
        self.table = table
        (self.outcome,), pairs, (is_matched,) = match(table, table.pairs, [table.rules.iou_threshold])
        matched = pairs.select(is_matched)
        # Each is (detections,).
        self.true_positive = table.confident & (self.outcome == TRUE_POSITIVE)
        self.false_positive = table.confident & (self.outcome == FALSE_POSITIVE)
        self.counted = self.true_positive | self.false_positive
        self.iou = np.zeros(len(self.outcome))
        self.iou[matched.detection] = matched.iou
        # (objects,): whether a true positive matches it.
        self.recalled = np.zeros(len(table.crowd), bool)
        self.recalled[matched.object[self.true_positive[matched.detection]]] = True

    def _in_any_pair(self, selected_pairs: np.ndarray) -> np.ndarray:
        """Whether each detection is in one of the selected pairs of the table."""
        return np.bincount(self.table.pairs.detection[selected_pairs], minlength=len(self.outcome)) > 0

    @cached_property
    def on_no_label(self) -> np.ndarray:
        """Whether each detection is a confident false positive that touches no object of any class."""
        table, pairs = self.table, self.table.pairs
        smaller_area = np.minimum(table.area[pairs.detection], table.object_area[pairs.object])
        touches_an_object = self._in_any_pair(table.intersection >= _MIN_TOUCH * smaller_area)
        return self.false_positive & (table.area > 0) & ~touches_an_object

    @cached_property
    def status(self) -> np.ndarray:
        """For each detection, the name of the first case that applies to it."""
        table = self.table
        enough_iou = table.pairs.iou >= table.rules.iou_threshold
        same_class = table.same_class(table.pairs)
        cases = {
            "unconfident": ~table.confident,
            "correct": self.true_positive,
            "in_crowd": self.outcome == IGNORED,
            "duplicate": self._in_any_pair(enough_iou & same_class),
            "wrong_class": self._in_any_pair(enough_iou & ~same_class),
            "no_label": self.on_no_label,
            "poor_outline": np.ones_like(self.true_positive),
        }
        first_case = np.argmax(list(cases.values()), axis=0)
        return np.array(list(cases), object)[first_case]

    def statuses(self) -> dict[str, list[str]]:
        """The status of each object and each detection, by which an example's picture is coloured."""
        objects = np.select([self.table.crowd, self.recalled], ["crowd", "found"], "missed")
        return {"truth_status": objects.tolist(), "prediction_status": self.status.tolist()}

    def _detections_per_image(self, selected: np.ndarray) -> np.ndarray:
        return np.bincount(self.table.image[selected], minlength=self.table.images)

    def _objects_per_image(self, selected: np.ndarray) -> np.ndarray:
        return np.bincount(self.table.object_image[selected], minlength=self.table.images)

    def per_image(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The numbers of true positives, detections and objects, each (images,)."""
        return (
            self._detections_per_image(self.true_positive),
            self._detections_per_image(self.counted),
            self._objects_per_image(~self.table.crowd),
        )

    def image_f1(self) -> np.ndarray:
        """NaN for an image with neither objects nor detections."""
        true_positives, detections, objects = self.per_image()
        return ratio(2 * true_positives, detections + objects)

    def counts(self) -> dict[str, int]:
        true_positives, detections, objects = (int(column.sum()) for column in self.per_image())
        return {
            "objects": objects,
            "crowds": int(self.table.crowd.sum()),
            "detections": detections,
            "true_positives": true_positives,
            "false_positives": detections - true_positives,
            "missed": objects - true_positives,
        }

    def false_positives(self) -> dict[str, int]:
        """The number of false positives of each kind."""
        status = self.status[self.false_positive]
        return {kind: int((status == kind).sum()) for kind in _FALSE_POSITIVE_KINDS}

    def _precision_recall(
        self, objects: np.ndarray, detections: np.ndarray, images: np.ndarray | None = None
    ) -> dict[str, Any]:
        """Precision and recall among the selected objects and detections.

        The intervals resample `images`, which by default are those that hold any of them.
        """
        columns = [
            self._detections_per_image(detections & self.true_positive),
            self._detections_per_image(detections & self.counted),
            self._objects_per_image(objects & self.recalled),
            self._objects_per_image(objects & ~self.table.crowd),
        ]
        counts = np.stack(columns, axis=1)  # (images, 4)
        if images is None:
            images = counts.max(axis=1) > 0
        totals = counts.sum(axis=0)
        _, detection_count, _, object_count = totals
        return {
            "objects": int(object_count),
            "detections": int(detection_count),
            **{name: float(value) for name, value in _read_precision_recall(totals).items()},
            "intervals": intervals([Pooled(counts, _read_precision_recall)], images).overall(["precision", "recall"]),
        }

    def by_size(self) -> dict[str, Any]:
        """Recall goes by the objects' sizes, and precision by the detections'."""
        edges = [low for low, _ in SIZES.values()][1:]
        object_bins = np.digitize(self.table.object_size, edges)
        detection_bins = np.digitize(self.table.area, edges)
        return {
            name: self._precision_recall(object_bins == index, detection_bins == index)
            for index, name in enumerate(SIZES)
        }

    def by_density(self) -> dict[str, Any]:
        """Precision and recall by the number of objects in the image. A range without images is left out."""
        _, _, objects = self.per_image()
        image_bins = np.digitize(objects, _DENSITY_EDGES[1:])
        names = [f"{low} to {high - 1}" for low, high in pairwise(_DENSITY_EDGES)]
        names.append(f"{_DENSITY_EDGES[-1]} or more")
        rows = {}
        for index, name in enumerate(names):
            images = image_bins == index
            if images.any():
                scores = self._precision_recall(images[self.table.object_image], images[self.table.image], images)
                rows[name] = {"images": int(images.sum()), **scores}
        return rows

    def count_error(self, ids: Sequence[str]) -> dict[str, Any]:
        """How far each image's number of detections is from its number of objects."""
        _, detections, objects = self.per_image()
        errors = detections - objects
        return {
            "mean_absolute": float(np.abs(errors).mean()),
            "mean": float(errors.mean()),
            "relative": float(ratio(np.abs(errors).sum(), objects.sum())),
            "per_image": dict(zip(ids, np.stack([objects, detections], axis=1).tolist(), strict=True)),
        }

    def f1_curve(self) -> dict[str, Any]:
        """F1, precision and recall at score thresholds from 0 to 1, and the threshold with the best F1."""
        hit_scores = np.sort(self.table.score[self.outcome == TRUE_POSITIVE])
        counted_scores = np.sort(self.table.score[self.outcome != IGNORED])
        objects = (~self.table.crowd).sum()

        def scores_at(thresholds: np.ndarray) -> dict[str, np.ndarray]:
            true_positives = len(hit_scores) - np.searchsorted(hit_scores, thresholds)
            detections = len(counted_scores) - np.searchsorted(counted_scores, thresholds)
            return f1_scores(true_positives, detections, objects)

        best = None
        if len(hit_scores):
            # F1 rises only at a true positive, so its peak lies at the score of one.
            at_hits = scores_at(hit_scores)
            peak = int(at_hits["f1"].argmax())
            best = {
                "threshold": _short_threshold(float(hit_scores[peak]), counted_scores),
                **{name: float(values[peak]) for name, values in at_hits.items()},
                "tuned_on": "the scored split",
            }
        grid = np.arange(101) / 100
        curves = {name: values.round(6) for name, values in scores_at(grid).items()}
        return {"thresholds": grid, **curves, "best": best}

    def review(self, ids: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        """The highest-scoring detections that touch no label, and so may be objects that the labels miss."""
        table = self.table
        unlabelled = np.flatnonzero(self.on_no_label)
        by_falling_score = unlabelled[np.argsort(-table.score[unlabelled], kind="stable")]
        detections = []
        for index in by_falling_score[:_MAX_REVIEWED]:
            image = int(table.image[index])
            index_in_image = int(index - table.first_detection[image])
            box = table.records[image]["detections"]["box"][index_in_image]
            detections.append(
                {
                    "id": ids[image],
                    "detection": index_in_image,
                    "class": names[table.label[index]],
                    "score": float(table.score[index]),
                    "box": [round(coordinate, 1) for coordinate in box],
                }
            )
        return {"total": len(unlabelled), "detections": detections}
