"""COCO's greedy matching, over the sparse overlaps of all images at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError, require_between, require_choice, require_whole
from .class_cells import ClassCells, Entries
from .match_record import MaskColumns, MatchRecord
from .ranking import by_class_and_score, stable_order, starts_group
from .statistic import ratio

FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = 0, 1, 2
"""The outcomes of a detection."""
ANY_SIZE = (-np.inf, np.inf)
_BOX_CHUNK = 256
"""This many detections' boxes are compared with an image's objects at a time."""
_MAX_CANDIDATES = 64
"""With more candidate objects per detection, a vectorised round of matching settles too few to be worth it."""


@dataclass(frozen=True)
class MatchSettings:
    """The settings of the matching, which are the `metrics.*` keys of an instance run."""

    score_threshold: float = 0.5
    iou_threshold: float = 0.5
    max_detections: int | None = None
    """For each image and class."""
    box_ap: bool = False
    class_agnostic: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.score_threshold, str):
            raise UserError(
                f"metrics.score_threshold={self.score_threshold} must be a number from 0 to 1. segharness evaluate "
                "and train also take val, which chooses it on the validation split."
            )
        require_between("metrics.score_threshold", self.score_threshold, 0, 1)
        require_between("metrics.iou_threshold", self.iou_threshold, 0.001, 1)
        if self.max_detections is not None:
            require_whole("metrics.max_detections", self.max_detections)
        require_choice("metrics.box_ap", self.box_ap, [False, True])
        require_choice("metrics.class_agnostic", self.class_agnostic, [False, True])

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "MatchSettings":
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})


class Pairs(NamedTuple):
    """Overlapping (detection, object) pairs, as indices into a `DetectionTable`. Each array is (pairs,)."""

    detection: np.ndarray
    object: np.ndarray
    iou: np.ndarray
    """With a crowd, the share of the detection that lies in it."""

    def select(self, index: np.ndarray) -> "Pairs":
        return Pairs(*(column[index] for column in self))


def _flatten(lists: Iterable[Sequence[Any]], dtype: type) -> np.ndarray:
    return np.fromiter(chain.from_iterable(lists), dtype)


class DetectionTable:
    """The objects, detections and overlaps of some images, each as flat arrays in the records' order."""

    def __init__(self, records: Sequence[MatchRecord], rules: MatchSettings, classes: int) -> None:
        self.records, self.rules = records, rules
        self.images, self.classes = len(records), classes

        # Each is (objects,).
        objects = [record["objects"] for record in records]
        self.object_image, self.object_label, self.object_area = self._image_label_area(objects)
        self.crowd = _flatten((columns["crowd"] for columns in objects), bool)
        self.object_size = _flatten((columns.get("size", columns["area"]) for columns in objects), float)

        # Each is (detections,).
        detections = [record["detections"] for record in records]
        self.image, self.label, self.area = self._image_label_area(detections)
        self.score = _flatten((columns["score"] for columns in detections), float)

        # Each is (images + 1,): where each image's rows begin, and where the last one's end.
        self.first_object = np.searchsorted(self.object_image, np.arange(self.images + 1))
        self.first_detection = np.searchsorted(self.image, np.arange(self.images + 1))

        # Each is (pairs,).
        overlaps = [record["overlaps"] for record in records]
        pair_image = np.arange(self.images).repeat([len(columns["pixels"]) for columns in overlaps])
        self.intersection = _flatten((columns["pixels"] for columns in overlaps), int)
        detection = _flatten((columns["detection"] for columns in overlaps), int) + self.first_detection[pair_image]
        obj = _flatten((columns["object"] for columns in overlaps), int) + self.first_object[pair_image]
        self.pairs = self._pairs(detection, obj, self.intersection, self.area, self.object_area)

    def _image_label_area(self, per_image: Sequence[MaskColumns]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        image = np.arange(self.images).repeat([len(columns["label"]) for columns in per_image])
        label = _flatten((columns["label"] for columns in per_image), int)
        area = _flatten((columns["area"] for columns in per_image), int)
        if self.rules.class_agnostic:
            label = np.zeros_like(label)
        return image, label, area

    def _pairs(
        self, detection: np.ndarray, obj: np.ndarray, intersection: np.ndarray, area: np.ndarray, obj_area: np.ndarray
    ) -> Pairs:
        union = np.where(self.crowd[obj], area[detection], area[detection] + obj_area[obj] - intersection)
        return Pairs(detection, obj, ratio(intersection, union, empty=0))

    def box_pairs(self) -> Pairs:
        """The pairs whose boxes overlap, with their box IoU."""
        detection_boxes = _boxes(record["detections"] for record in self.records)
        object_boxes = _boxes(record["objects"] for record in self.records)
        chunks = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        for image in range(self.images):
            object_start, object_stop = self.first_object[image : image + 2]
            detection_start, detection_stop = self.first_detection[image : image + 2]
            for start in range(detection_start, detection_stop, _BOX_CHUNK):
                stop = min(start + _BOX_CHUNK, detection_stop)
                areas = _box_intersections(detection_boxes[start:stop], object_boxes[object_start:object_stop])
                rows, columns = areas.nonzero()
                chunks.append((rows + start, columns + object_start, areas[rows, columns]))
        detection, obj, intersection = map(np.concatenate, zip(*chunks, strict=True))
        return self._pairs(detection, obj, intersection, detection_boxes[:, 2:].prod(1), object_boxes[:, 2:].prod(1))

    def same_class(self, pairs: Pairs) -> np.ndarray:
        """Whether each pair's detection and object have the same label."""
        return self.label[pairs.detection] == self.object_label[pairs.object]

    @cached_property
    def tie_break(self) -> np.ndarray:
        """The rank of each detection's image among the image ids. It orders equal scores, as in pycocotools."""
        # Whole-number ids sort before strings.
        ids = [(isinstance(record["image_id"], str), record["image_id"]) for record in self.records]
        images_by_id = sorted(range(len(ids)), key=ids.__getitem__)
        return np.argsort(images_by_id)[self.image]

    @cached_property
    def order(self) -> np.ndarray:
        """The detections' indices, sorted by class and then by falling score."""
        return by_class_and_score(self.label, self.score, self.tie_break)

    @cached_property
    def rank(self) -> np.ndarray:
        """Each detection's place, by falling score, among those of its image and class."""
        groups = self.image * self.classes + self.label
        order = self.order[stable_order(self.image[self.order])]
        positions = np.arange(len(groups))
        group_starts = np.maximum.accumulate(positions * starts_group(groups[order]))
        rank = np.empty_like(order)
        rank[order] = positions - group_starts
        return rank

    @cached_property
    def kept(self) -> np.ndarray:
        """Whether each detection is within `max_detections`."""
        cap = np.inf if self.rules.max_detections is None else self.rules.max_detections
        return self.rank < cap

    @cached_property
    def confident(self) -> np.ndarray:
        """Whether each detection is kept and reaches the score threshold."""
        return self.kept & (self.score >= self.rules.score_threshold)

    def counted_objects(self, sizes: tuple[float, float] = ANY_SIZE) -> np.ndarray:
        """Whether each object has to be found. As in COCO, both ends of the range of sizes belong to it."""
        return ~self.crowd & (self.object_size >= sizes[0]) & (self.object_size <= sizes[1])

    def detection_entries(self, selected: np.ndarray, weights: np.ndarray | None = None) -> Entries:
        """The selected detections, for `count_by_class` to count or to add up their weights."""
        indices = np.flatnonzero(selected)
        return Entries(self.image[indices], self.label[indices], None if weights is None else weights[indices])

    def object_entries(self, selected: np.ndarray) -> Entries:
        return Entries(self.object_image[selected], self.object_label[selected])

    def count_by_class(self, *columns: Entries) -> ClassCells:
        return ClassCells.summed(self.images, self.classes, columns)


def _boxes(per_image: Iterable[MaskColumns]) -> np.ndarray:
    """(boxes, 4): x, y, width and height."""
    return _flatten((box for columns in per_image for box in columns["box"]), float).reshape(-1, 4)


def _box_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) areas that (N, 4) boxes share with (M, 4) boxes."""
    first = first[:, None]
    top_left = np.maximum(first[..., :2], second[:, :2])
    bottom_right = np.minimum(first[..., :2] + first[..., 2:], second[:, :2] + second[:, 2:])
    return (bottom_right - top_left).clip(0).prod(axis=-1)


class Matching(NamedTuple):
    outcomes: np.ndarray
    """int8 (thresholds, detections): FALSE_POSITIVE, TRUE_POSITIVE or IGNORED."""
    pairs: Pairs
    matched: np.ndarray
    """Boolean (thresholds, pairs)."""


def match(
    table: DetectionTable, pairs: Pairs, thresholds: Sequence[float], sizes: tuple[float, float] = ANY_SIZE
) -> Matching:
    """The matching at each IoU threshold. Objects outside `sizes`, and detections on them, are ignored."""
    counted = table.counted_objects(sizes)
    min_ious = np.minimum(thresholds, 1 - 1e-10)
    pairs = pairs.select(np.flatnonzero(pairs.iou >= min_ious.min()))
    pairs = pairs.select(np.flatnonzero(table.same_class(pairs) & table.kept[pairs.detection]))
    # Most pairs share neither side with another, and so match wherever their IoU is enough.
    matched = pairs.iou >= min_ious[:, None]
    contested = np.flatnonzero(_is_repeated(pairs.detection) | _is_repeated(pairs.object))
    # A detection prefers an object that counts, then the higher IoU, then the later object.
    rivals = pairs.select(contested)
    contested = contested[np.lexsort((-rivals.object, -rivals.iou, ~counted[rivals.object], rivals.detection))]

    in_size_range = table.kept & (table.area >= sizes[0]) & (table.area <= sizes[1])
    outcomes = np.tile(np.where(in_size_range, np.int8(FALSE_POSITIVE), np.int8(IGNORED)), (len(min_ious), 1))
    outcome_if_matched = np.where(counted[pairs.object], np.int8(TRUE_POSITIVE), np.int8(IGNORED))
    for is_matched, outcome in zip(matched, outcomes, strict=True):
        candidates = contested[is_matched[contested]]
        is_matched[candidates] = False
        is_matched[_match_in_rounds(table, pairs, candidates)] = True
        winners = np.flatnonzero(is_matched)
        outcome[pairs.detection[winners]] = outcome_if_matched[winners]
    return Matching(outcomes, pairs, matched)


def _is_repeated(indices: np.ndarray) -> np.ndarray:
    return np.bincount(indices)[indices] > 1


def _match_in_rounds(table: DetectionTable, pairs: Pairs, candidates: np.ndarray) -> np.ndarray:
    """The result of greedy matching, found in a few vectorised rounds. It and `candidates` are indices into `pairs`.

    `candidates` are sorted by detection and then by preference. In each round, a detection gets its first choice unless
    one with a higher score might still want it. A crowd takes any number of detections.
    """
    accepted = [candidates[:0]]
    detection_matched = np.zeros(len(table.image), bool)
    object_taken = np.zeros(len(table.crowd), bool)
    best_rank = np.empty(len(table.crowd), int)  # Of the detections that want each object.
    while len(candidates):
        detection, obj = pairs.detection[candidates], pairs.object[candidates]
        is_first_choice = starts_group(detection)
        if len(candidates) > _MAX_CANDIDATES * np.count_nonzero(is_first_choice):
            accepted.append(_match_one_by_one(table, pairs, candidates))
            break
        rank, crowd = table.rank[detection], table.crowd[obj]
        best_rank[obj] = len(table.image)
        np.minimum.at(best_rank, obj, rank)
        winners = np.flatnonzero(is_first_choice & (crowd | (best_rank[obj] == rank)))
        accepted.append(candidates[winners])
        detection_matched[detection[winners]] = True
        object_taken[obj[winners]] = ~crowd[winners]
        candidates = candidates[~(detection_matched[detection] | object_taken[obj])]
    return np.concatenate(accepted)


def _match_one_by_one(table: DetectionTable, pairs: Pairs, candidates: np.ndarray) -> np.ndarray:
    """Plain greedy matching, for thousands of detections that want the same objects and would take a round each."""
    detection = pairs.detection[candidates]
    starts = np.flatnonzero(starts_group(detection))
    candidates_by_detection = np.split(candidates, starts[1:])
    object_free = np.ones(len(table.crowd), bool)
    accepted = []
    for index in np.argsort(table.rank[detection[starts]]):
        choices = candidates_by_detection[index]
        available = choices[object_free[pairs.object[choices]]]
        if len(available):
            accepted.append(available[0])
            obj = pairs.object[available[0]]
            object_free[obj] = table.crowd[obj]
    return np.array(accepted, int)
