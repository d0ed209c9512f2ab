"""The further scores of Cityscapes (Cordts et al. 2016): IoU over categories of classes, and instance-level IoU.

iIoU weighs an object's pixels by its class's average size over its own, so that a far car counts like a near one. False
positives are not weighted, and crowds add no true positives or false negatives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NotRequired, TypedDict, cast

import numpy as np

from ..class_maps import before_renaming
from ..labels import LabelSpace
from ..schema import MetricInfo, Record, RunProtocol, RunWarning, metric_part
from .confusions import Confusions
from .semantic import class_iou
from .statistic import Pooled, Scores, Scoring, defined_mean

METRICS = {
    "iiou": MetricInfo("iIoU", prominence="secondary"),
    "category_miou": MetricInfo("category mIoU", prominence="secondary"),
    "category_iiou": MetricInfo("category iIoU", prominence="secondary"),
    "class.iiou": MetricInfo("iIoU"),
}


class CategoryProtocol(RunProtocol):
    class_categories: dict[str, list[str]]
    """The classes of each."""
    average_sizes: NotRequired[dict[str, float]]
    """In pixels, of each class that has objects."""


class ObjectHitsRecord(TypedDict):
    objects: list[list[int]]
    """Each one's class, its pixels, and those of them that are predicted as its class and as its category."""
    category_false_positives: dict[str, int]
    """Pixels of other categories that are predicted as an ignored label which counts for this one."""


class CategoryScores(TypedDict):
    iou: float | None
    iiou: NotRequired[float | None]


def category_of_each_class(labels: LabelSpace, categories: Mapping[str, Sequence[str]]) -> np.ndarray:
    """(classes + 1,). The ignored index, and any class without a category, get the index after the last category."""
    index_of = {name: index for index, names in enumerate(categories.values()) for name in names}
    return np.array([index_of.get(name, len(categories)) for name in [*labels.names, ""]], np.int64)


def _mean_iou(key: str, totals: np.ndarray) -> Scores:
    return {key: defined_mean(class_iou(totals))}


def _class_iiou(in_mean: list[int], totals: np.ndarray) -> Scores:
    iiou = class_iou(totals)
    return {"iiou": defined_mean(iiou.take(in_mean, axis=-1)), "class.iiou": iiou}


def _weighted_counts(counts: np.ndarray, has_objects: Sequence[bool], hits: Sequence[np.ndarray]) -> np.ndarray:
    """(images, 3, groups) counts for iIoU, from the plain ones. Groups without objects get zeros, and so no score.

    `hits` are each object's image, its group, its weighted size and its weighted hits.
    """
    image, group, size, right = hits
    weighted = np.zeros_like(counts)
    np.add.at(weighted[:, 0], (image, group), right)
    np.add.at(weighted[:, 1], (image, group), size)
    false_positives = counts[:, 2] - counts[:, 0]
    weighted[:, 2] = weighted[:, 0] + false_positives
    return weighted * np.array(has_objects)


def _instance_level_counts(
    records: Sequence[Record],
    protocol: CategoryProtocol,
    labels: LabelSpace,
    by_class: np.ndarray,
    by_category: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    categories, sizes = protocol["class_categories"], protocol["average_sizes"]
    parts: list[ObjectHitsRecord] = [metric_part(record, "object_hits") for record in records]
    image = np.repeat(np.arange(len(parts)), [len(part["objects"]) for part in parts])
    objects = np.array([row for part in parts for row in part["objects"]], np.int64).reshape(-1, 4)
    classes, pixels, in_class, in_category = objects.T
    size = np.array([sizes.get(name, 0) for name in labels.names])[classes]
    category = category_of_each_class(labels, categories)[classes]
    by_category = by_category.copy()
    by_category[:, 2] += [[part["category_false_positives"].get(name, 0) for name in categories] for part in parts]
    return (
        _weighted_counts(
            by_class, [name in sizes for name in labels.names], (image, classes, size, in_class / pixels * size)
        ),
        _weighted_counts(
            by_category,
            [sizes.keys() >= set(names) for names in categories.values()],
            (image, category, size, in_category / pixels * size),
        ),
    )


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    protocol = cast(CategoryProtocol, protocol)
    labels, categories = before_renaming(LabelSpace.from_description(protocol["labels"])), protocol["class_categories"]
    if labels is None:
        text = "The category scores and iIoU are left out, as dataset.class_map merges or ignores classes."
        return Scoring([], warnings=[RunWarning("scores_left_out", text)])
    confusions, category_of = Confusions.of(records, len(labels)), category_of_each_class(labels, categories)
    truth, predicted = category_of[confusions.truth], category_of[confusions.predicted]
    by_category = replace(confusions, classes=len(categories), truth=truth, predicted=predicted).class_counts().dense()
    statistics = [Pooled(by_category, partial(_mean_iou, "category_miou"))]
    columns = {"iou": by_category}
    if "average_sizes" in protocol:
        by_class, columns["iiou"] = _instance_level_counts(
            records, protocol, labels, confusions.class_counts().dense(), by_category
        )
        statistics.append(Pooled(by_class, partial(_class_iiou, labels.in_mean)))
        statistics.append(Pooled(columns["iiou"], partial(_mean_iou, "category_iiou")))
    scores = {key: class_iou(counts.sum(axis=0)) for key, counts in columns.items()}
    per_category = {name: {key: scores[key][index] for key in scores} for index, name in enumerate(categories)}
    return Scoring(list(statistics), {"per_category": per_category})
