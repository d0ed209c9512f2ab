"""Semantic scores, read from confusion records."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..errors import UserError, count, format_list
from ..labels import LabelSpace
from ..schema import MetricInfo, Record, RunProtocol, RunWarning
from .confusions import Confusions
from .frequency import frequency_groups
from .hints import file_fault_hints
from .statistic import Pooled, Scores, Scoring, defined_mean, ratio, ratio_of_sums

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
    correct, labelled, predicted = np.moveaxis(counts, -2, 0)
    return ratio(correct, labelled + predicted - correct)


def _scores_from_counts(groups: Mapping[str, list[int]], totals: np.ndarray) -> Scores:
    """From (M, 3, classes) totals. `groups` holds the head, middle and tail classes."""
    correct, labelled, predicted = np.moveaxis(totals, -2, 0)
    iou = class_iou(totals)
    nan_if_unlabelled = np.where(labelled.sum(axis=-1) > 0, 0, np.nan)
    return {
        "miou": defined_mean(iou),
        "miou_absent_as_one": np.nan_to_num(iou, nan=1).mean(axis=-1) + nan_if_unlabelled,
        "miou_absent_as_zero": np.nan_to_num(iou, nan=0).mean(axis=-1) + nan_if_unlabelled,
        "pixel_accuracy": ratio(correct.sum(axis=-1), labelled.sum(axis=-1)),
        **{f"miou_{name}": defined_mean(iou[..., members]) for name, members in groups.items()},
        "class.iou": iou,
        "class.precision": ratio(correct, predicted),
        "class.recall": ratio(correct, labelled),
        "class.dice": ratio(2 * correct, labelled + predicted),
    }


def mean_over_images(name: str, values: np.ndarray) -> Pooled:
    """The mean of one value per image, over the images where it is defined."""
    return ratio_of_sums(name, np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1))


def _absent_classes_warning(absent: Sequence[str]) -> RunWarning:
    verb = "occurs" if len(absent) == 1 else "occur"
    return RunWarning(
        "absent_classes",
        f"The three mIoU conventions differ, as {count(len(absent), 'class')} never {verb} in truth or "
        f"prediction: {format_list(absent, 40)}.",
    )


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    labels = LabelSpace.from_description(protocol["labels"])
    confusions = Confusions.of(records, len(labels))
    counts = confusions.class_counts()  # (images, 3, classes)
    matrix = confusions.pooled()  # The last row and column are the ignored value's.
    support = matrix[:-1].sum(axis=1)
    if not support.any():
        raise UserError(
            f"Every pixel of the {protocol['split']} split is ignored, so there is nothing to score. "
            "Check the masks and dataset.ignore."
        )
    train_pixels = protocol.get("train_pixels")
    groups = frequency_groups(support if train_pixels is None else train_pixels)
    group_of = {member: name for name, members in groups.items() for member in members}
    image_miou = defined_mean(class_iou(counts))
    absent = [name for name, iou in zip(labels.names, class_iou(counts.sum(0)), strict=True) if np.isnan(iou)]
    labelled = counts[:, 1]
    per_class = {
        name: {"support": support[index], "images": np.count_nonzero(labelled[:, index]), "group": group_of[index]}
        for index, name in enumerate(labels.names)
    }
    warnings = file_fault_hints(matrix, labels)
    if absent:
        warnings.append(_absent_classes_warning(absent))
    return Scoring(
        statistics=[
            Pooled(counts, partial(_scores_from_counts, groups)),
            mean_over_images("miou_per_image", image_miou),
        ],
        details={
            "per_class": per_class,
            "absent_classes": absent,
            "frequency_groups": {
                "ranked_by": "scored split" if train_pixels is None else "training split",
                **{name: [labels.names[index] for index in members] for name, members in groups.items()},
            },
            "confusion": matrix[:-1],
            "ignored_pixels": matrix[-1].sum(),
        },
        warnings=warnings,
        headline="miou",
        class_headline="iou",
        image_scores=image_miou.tolist(),
    )
