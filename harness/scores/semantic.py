"""Semantic scores, read from confusion records."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..errors import UserError, count, format_list
from ..labels import LabelSpace
from ..schema import MetricInfo, Record, RunProtocol, RunWarning
from .confusions import Confusions
from .frequency import frequency_groups
from .hints import suspicions
from .statistic import Pooled, Scores, Scoring, defined_mean, ratio

METRICS = {
    "miou": MetricInfo("mIoU", prominence="primary"),
    "miou_absent_as_one": MetricInfo("mIoU, absent classes as 1"),
    "miou_absent_as_zero": MetricInfo("mIoU, absent classes as 0"),
    "pixel_accuracy": MetricInfo(prominence="primary"),
    "miou_head": MetricInfo("mIoU, head classes"),
    "miou_middle": MetricInfo("mIoU, middle classes"),
    "miou_tail": MetricInfo("mIoU, tail classes", prominence="primary"),
    "miou_per_image": MetricInfo("mIoU, averaged per image"),
    "class.iou": MetricInfo("IoU", prominence="primary"),
    "class.dice": MetricInfo("Dice"),
}


def class_iou(counts: np.ndarray) -> np.ndarray:
    """From (..., 3, classes) counts. NaN for a class in neither truth nor prediction."""
    right, labelled, predicted = np.moveaxis(counts, -2, 0)
    return ratio(right, labelled + predicted - right)


def _read(groups: Mapping[str, list[int]], totals: np.ndarray) -> Scores:
    right, labelled, predicted = np.moveaxis(totals, -2, 0)
    iou = class_iou(totals)
    nothing = np.where(labelled.sum(axis=-1) > 0, 0, np.nan)
    return {
        "miou": defined_mean(iou),
        "miou_absent_as_one": np.nan_to_num(iou, nan=1).mean(axis=-1) + nothing,
        "miou_absent_as_zero": np.nan_to_num(iou, nan=0).mean(axis=-1) + nothing,
        "pixel_accuracy": ratio(right.sum(axis=-1), labelled.sum(axis=-1)),
        **{f"miou_{name}": defined_mean(iou[..., members]) for name, members in groups.items()},
        "class.iou": iou,
        "class.precision": ratio(right, predicted),
        "class.recall": ratio(right, labelled),
        "class.dice": ratio(2 * right, labelled + predicted),
    }


def mean_over_images(name: str, values: np.ndarray) -> Pooled:
    """The mean of one value an image, over the images where it is defined."""
    counts = np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)
    return Pooled(counts, lambda totals: {name: ratio(totals[..., 0], totals[..., 1])})


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    labels = LabelSpace.from_description(protocol["labels"])
    confusions = Confusions.of(records, len(labels))
    counts, matrix = confusions.class_counts(), confusions.pooled()
    support = matrix[:-1].sum(axis=1)
    if not support.any():
        raise UserError(
            f"Every pixel of the {protocol['split']} split is ignored, so there is nothing to score. "
            "Check the masks and dataset.ignore."
        )
    training = protocol.get("train_pixels")
    groups = frequency_groups(support if training is None else training)
    group_of = {member: name for name, members in groups.items() for member in members}
    image_miou = defined_mean(class_iou(counts))
    absent = [name for name, iou in zip(labels.names, class_iou(counts.sum(0)), strict=True) if np.isnan(iou)]
    per_class = {
        name: {"support": support[c], "images": np.count_nonzero(counts[:, 1, c]), "group": group_of[c]}
        for c, name in enumerate(labels.names)
    }
    warnings = suspicions(matrix, labels)
    if absent:
        verb = "occurs" if len(absent) == 1 else "occur"
        text = (
            f"The three mIoU conventions differ, as {count(len(absent), 'class')} never {verb} in truth or "
            f"prediction: {format_list(absent, 40)}."
        )
        warnings.append(RunWarning("absent_classes", text))
    return Scoring(
        statistics=[Pooled(counts, partial(_read, groups)), mean_over_images("miou_per_image", image_miou)],
        details={
            "per_class": per_class,
            "absent_classes": absent,
            "frequency_groups": {
                "ranked_by": "scored split" if training is None else "training split",
                **{name: [labels.names[c] for c in members] for name, members in groups.items()},
            },
            "confusion": matrix[:-1],
            "ignored_pixels": matrix[-1].sum(),
        },
        warnings=warnings,
        headline="miou",
        class_headline="iou",
        image_scores=image_miou.tolist(),
    )
