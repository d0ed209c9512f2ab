"""COCO's greedy matching, over the sparse overlaps of all images at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..errors import require_between, require_choice, require_whole
from .statistic import ratio

Part = Mapping[str, Any]
"""The `matches` of one record."""

FALSE, TRUE, IGNORED = 0, 1, 2
"""What becomes of a detection."""
ANY_SIZE = (-np.inf, np.inf)
_BOX_ROWS = 256
_CROWDED = 64
"""Candidates for each detection, past which a round settles too little to be worth it."""


@dataclass(frozen=True)
class Rules:
    """The `metrics.*` keys."""

    score_threshold: float = 0.5
    iou_threshold: float = 0.5
    max_detections: int | None = None
    """For each image and class."""
    box_ap: bool = False
    class_agnostic: bool = False

    def __post_init__(self) -> None:
        require_between("metrics.score_threshold", self.score_threshold, 0, 1)
        require_between("metrics.iou_threshold", self.iou_threshold, 0.001, 1)
        if self.max_detections is not None:
            require_whole("metrics.max_detections", self.max_detections)
        require_choice("metrics.box_ap", self.box_ap, [False, True])
        require_choice("metrics.class_agnostic", self.class_agnostic, [False, True])

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Rules":
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})


class Pairs(NamedTuple):
    detection: np.ndarray
    object: np.ndarray
    iou: np.ndarray
    """With a crowd, the share of the detection that lies in it."""

    def at(self, where: np.ndarray) -> "Pairs":
        return Pairs(*(column[where] for column in self))


def _joined(lists: Iterable[Sequence[Any]], dtype: type) -> np.ndarray:
    return np.fromiter(chain.from_iterable(lists), dtype)


def _starts_group(keys: np.ndarray) -> np.ndarray:
    return np.diff(keys, prepend=-1) != 0


class DetectionTable:
    """The objects, detections and overlaps of some images, each as flat arrays in the records' order."""

    def __init__(self, parts: Sequence[Part], rules: Rules, classes: int) -> None:
        self.parts, self.rules, self.images, self.classes = parts, rules, len(parts), classes
        objects, found, shared = ([part[key] for part in parts] for key in ("objects", "detections", "overlaps"))
        self.object_image, self.object_label, self.object_area = self._basics(objects)
        self.crowd = _joined((own["crowd"] for own in objects), bool)
        self.object_size = _joined((own.get("size", own["area"]) for own in objects), float)
        self.image, self.label, self.area = self._basics(found)
        self.score = _joined((own["score"] for own in found), float)
        self.first_object = np.searchsorted(self.object_image, np.arange(self.images + 1))
        self.first_detection = np.searchsorted(self.image, np.arange(self.images + 1))
        image = np.arange(self.images).repeat([len(own["pixels"]) for own in shared])
        self.shared = _joined((own["pixels"] for own in shared), int)
        detection = _joined((own["detection"] for own in shared), int) + self.first_detection[image]
        other = _joined((own["object"] for own in shared), int) + self.first_object[image]
        self.pairs = self._pairs(detection, other, self.shared, self.area, self.object_area)

    def _basics(self, sides: Sequence[Part]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        image = np.arange(self.images).repeat([len(own["label"]) for own in sides])
        label, area = (_joined((own[key] for own in sides), int) for key in ("label", "area"))
        return image, np.zeros_like(label) if self.rules.class_agnostic else label, area

    def _pairs(
        self, detection: np.ndarray, other: np.ndarray, shared: np.ndarray, area: np.ndarray, other_area: np.ndarray
    ) -> Pairs:
        union = np.where(self.crowd[other], area[detection], area[detection] + other_area[other] - shared)
        return Pairs(detection, other, ratio(shared, union, 0))

    def box_pairs(self) -> Pairs:
        found, objects = (
            _joined((box for part in self.parts for box in part[key]["box"]), float).reshape(-1, 4)
            for key in ("detections", "objects")
        )
        pieces = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        for image in range(self.images):
            start, stop = self.first_object[image : image + 2]
            for first in range(self.first_detection[image], self.first_detection[image + 1], _BOX_ROWS):
                own = found[first : min(first + _BOX_ROWS, self.first_detection[image + 1]), None]
                other = objects[start:stop]
                far = np.minimum(own[..., :2] + own[..., 2:], other[:, :2] + other[:, 2:])
                shared = (far - np.maximum(own[..., :2], other[:, :2])).clip(0).prod(axis=-1)
                rows, columns = shared.nonzero()
                pieces.append((rows + first, columns + start, shared[rows, columns]))
        detection, other, shared = map(np.concatenate, zip(*pieces, strict=True))
        return self._pairs(detection, other, shared, found[:, 2:].prod(1), objects[:, 2:].prod(1))

    @cached_property
    def tie(self) -> np.ndarray:
        """The place of each detection's image among the image ids. It settles equal scores, as in pycocotools."""
        ids = [(isinstance(part["image_id"], str), part["image_id"]) for part in self.parts]
        return np.argsort(sorted(range(len(ids)), key=ids.__getitem__))[self.image]

    @cached_property
    def order(self) -> np.ndarray:
        """The detections by class and falling score."""
        return np.lexsort((self.tie, -self.score, self.label))

    @cached_property
    def rank(self) -> np.ndarray:
        """Each detection's place, by falling score, among those of its image and class."""
        groups = self.image * self.classes + self.label
        order, places = self.order[np.argsort(groups[self.order], kind="stable")], np.arange(len(groups))
        rank = np.empty_like(order)
        rank[order] = places - np.maximum.accumulate(places * _starts_group(groups[order]))
        return rank

    @cached_property
    def kept(self) -> np.ndarray:
        """Whether a detection is within the cap."""
        return self.rank < (self.rules.max_detections or np.inf)

    @cached_property
    def confident(self) -> np.ndarray:
        return self.kept & (self.score >= self.rules.score_threshold)

    def counted(self, sizes: tuple[float, float] = ANY_SIZE) -> np.ndarray:
        """Whether an object has to be found. As in COCO, both ends of the range belong to it."""
        return ~self.crowd & (self.object_size >= sizes[0]) & (self.object_size <= sizes[1])

    def tally(self, where: np.ndarray, objects: bool = False, weights: np.ndarray | None = None) -> np.ndarray:
        """Count some detections, or some objects, by (image, class)."""
        image, label = (self.object_image, self.object_label) if objects else (self.image, self.label)
        cells = (image * self.classes + label)[where]
        summed = np.bincount(cells, None if weights is None else weights[where], self.images * self.classes)
        return summed.reshape(self.images, self.classes)


class Matching(NamedTuple):
    outcome: np.ndarray
    """FALSE, TRUE or IGNORED for each detection."""
    pairs: Pairs


def match(
    scenes: DetectionTable, pairs: Pairs, thresholds: Sequence[float], sizes: tuple[float, float] = ANY_SIZE
) -> list[Matching]:
    """One matching for each IoU threshold. Objects outside `sizes`, and detections on them, are ignored."""
    counted = scenes.counted(sizes)
    floors = np.minimum(thresholds, 1 - 1e-10)
    alike = scenes.label[pairs.detection] == scenes.object_label[pairs.object]
    pairs = pairs.at(alike & scenes.kept[pairs.detection] & (pairs.iou >= floors.min()))
    # A detection prefers an object that counts, then the higher IoU, then the later object.
    pairs = pairs.at(np.lexsort((-pairs.object, -pairs.iou, ~counted[pairs.object], pairs.detection)))
    inside = scenes.kept & (scenes.area >= sizes[0]) & (scenes.area <= sizes[1])
    unmatched = np.where(inside, FALSE, IGNORED).astype(np.int8)
    matchings = []
    for floor in floors:
        won = pairs.at(_greedy(scenes, pairs, np.flatnonzero(pairs.iou >= floor)))
        outcome = unmatched.copy()
        outcome[won.detection] = np.where(counted[won.object], TRUE, IGNORED)
        matchings.append(Matching(outcome, won))
    return matchings


def _greedy(scenes: DetectionTable, pairs: Pairs, open_pairs: np.ndarray) -> np.ndarray:
    """The pairs that taking the detections one by one would make, found in a few rounds.

    In each round, a detection gets its first choice unless a stronger one might still want it.
    """
    won = [open_pairs[:0]]
    matched, taken = np.zeros(len(scenes.image), bool), np.zeros(len(scenes.crowd), bool)
    strongest = np.empty(len(taken), int)
    while len(open_pairs):
        detection, other = pairs.detection[open_pairs], pairs.object[open_pairs]
        if len(open_pairs) > _CROWDED * np.count_nonzero(_starts_group(detection)):
            won.append(_one_by_one(scenes, pairs, open_pairs))
            break
        rank, crowd = scenes.rank[detection], scenes.crowd[other]
        strongest[other] = len(matched)
        np.minimum.at(strongest, other, rank)
        wins = np.flatnonzero(_starts_group(detection) & (crowd | (strongest[other] == rank)))
        won.append(open_pairs[wins])
        matched[detection[wins]], taken[other[wins]] = True, ~crowd[wins]
        open_pairs = open_pairs[~(matched[detection] | taken[other])]
    return np.concatenate(won)


def _one_by_one(scenes: DetectionTable, pairs: Pairs, open_pairs: np.ndarray) -> np.ndarray:
    """Thousands of detections that all want the same objects would take a round each."""
    detection = pairs.detection[open_pairs]
    starts = np.flatnonzero(_starts_group(detection))
    choices = np.split(open_pairs, starts[1:])
    won, free = [], np.ones(len(scenes.crowd), bool)
    for index in np.argsort(scenes.rank[detection[starts]]):
        available = choices[index][free[pairs.object[choices[index]]]]
        if len(available):
            won.append(available[0])
            chosen = pairs.object[available[0]]
            free[chosen] = scenes.crowd[chosen]
    return np.array(won, int)
