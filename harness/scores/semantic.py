"""Semantic scores, read from confusion records."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..errors import UserError, count, format_list
from ..labels import LabelSpace, name_key
from ..schema import MetricInfo, Record, RunProtocol, RunWarning
from .confusions import Confusions
from .frequency import frequency_groups
from .hints import file_fault_hints
from .statistic import ImageClassScores, Pooled, Scores, Scoring, defined_mean, ratio, ratio_of_sums

METRICS = {
    "miou": MetricInfo("mIoU", prominence="primary"),
    "miou_absent_as_one": MetricInfo("mIoU, absent classes as 1"),
    "miou_absent_as_zero": MetricInfo("mIoU, absent classes as 0"),
    "pixel_accuracy": MetricInfo(prominence="primary"),
    "mean_accuracy": MetricInfo(),
    "mean_dice": MetricInfo("mean Dice"),
    "fw_iou": MetricInfo("frequency-weighted IoU"),
    "miou_head": MetricInfo("mIoU, head classes"),
    "miou_middle": MetricInfo("mIoU, middle classes"),
    "miou_tail": MetricInfo("mIoU, tail classes", prominence="primary"),
    "miou_per_image": MetricInfo("mIoU, averaged per image"),
    "class.iou": MetricInfo("IoU", prominence="primary"),
    "class.dice": MetricInfo("Dice"),
}
EXCLUDED = "no mean"
"""In place of head, middle or tail, for a class of `exclude_from_mean`."""


def _further_means(labels: LabelSpace) -> dict[str, tuple[str, list[int]]]:
    """The label and the classes of each mIoU that takes other classes than the headline."""
    means = {}
    if labels.exclude_from_mean:
        means["miou_all_classes"] = (f"mIoU, all {len(labels)} classes", list(range(len(labels))))
    without = labels.second_mean_without
    if members := [index for index in labels.in_mean if without and labels.names[index] not in without]:
        key = name_key(f"miou without {' '.join(without)}").replace(" ", "_")
        means[key] = (f"mIoU without {format_list(without)}", members)
    return means


def metric_info(protocol: RunProtocol) -> dict[str, MetricInfo]:
    means = _further_means(LabelSpace.from_description(protocol["labels"]))
    further = {key: MetricInfo(label, prominence="primary") for key, (label, _) in means.items()}
    return {"miou": METRICS["miou"], **further, **METRICS}


def class_iou(counts: np.ndarray) -> np.ndarray:
    """From (..., 3, classes) counts. NaN for a class in neither truth nor prediction."""
    correct, labelled, predicted = np.moveaxis(counts, -2, 0)
    return ratio(correct, labelled + predicted - correct)


def _scores_from_counts(in_mean: list[int], subsets: Mapping[str, list[int]], totals: np.ndarray) -> Scores:
    """From (M, 3, classes) totals. `subsets` holds the classes of each further mIoU, such as the tail's."""
    correct, labelled, predicted = np.moveaxis(totals, -2, 0)
    iou, recall, dice = class_iou(totals), ratio(correct, labelled), ratio(2 * correct, labelled + predicted)
    # `take` keeps the rows contiguous, and with that the order in which floats are added.
    averaged_iou, pixels = iou.take(in_mean, axis=-1), labelled.take(in_mean, axis=-1)
    nan_if_unlabelled = np.where(labelled.sum(axis=-1) > 0, 0, np.nan)
    return {
        "miou": defined_mean(averaged_iou),
        "miou_absent_as_one": np.nan_to_num(averaged_iou, nan=1).mean(axis=-1) + nan_if_unlabelled,
        "miou_absent_as_zero": np.nan_to_num(averaged_iou, nan=0).mean(axis=-1) + nan_if_unlabelled,
        "pixel_accuracy": ratio(correct.sum(axis=-1), labelled.sum(axis=-1)),
        "mean_accuracy": defined_mean(recall.take(in_mean, axis=-1)),
        "mean_dice": defined_mean(dice.take(in_mean, axis=-1)),
        "fw_iou": ratio(np.nansum(averaged_iou * pixels, axis=-1), pixels.sum(axis=-1)),
        **{key: defined_mean(iou[..., members]) for key, members in subsets.items()},
        "class.iou": iou,
        "class.precision": ratio(correct, predicted),
        "class.recall": recall,
        "class.dice": dice,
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
    if train_pixels is not None and len(train_pixels) != len(labels):
        train_pixels = None  # A dataset counted them for its own classes, which a class map has changed.
    in_mean = labels.in_mean
    ranked = frequency_groups(np.take(support if train_pixels is None else train_pixels, in_mean))
    groups = {name: [in_mean[position] for position in positions] for name, positions in ranked.items()}
    group_of = dict.fromkeys(range(len(labels)), EXCLUDED)
    group_of |= {member: name for name, members in groups.items() for member in members}
    subsets = {f"miou_{name}": members for name, members in groups.items()}
    subsets |= {key: members for key, (_, members) in _further_means(labels).items()}
    image_miou = defined_mean(class_iou(counts).take(in_mean, axis=-1))
    absent = [name for name, iou in zip(labels.names, class_iou(counts.sum(0)), strict=True) if np.isnan(iou)]
    labelled = counts[:, 1]
    per_class = {
        name: {"support": support[index], "images": np.count_nonzero(labelled[:, index]), "group": group_of[index]}
        for index, name in enumerate(labels.names)
    }
    warnings = file_fault_hints(matrix, labels)
    if absent_from_mean := [name for name in absent if name not in labels.exclude_from_mean]:
        warnings.append(_absent_classes_warning(absent_from_mean))
    return Scoring(
        statistics=[
            Pooled(counts, partial(_scores_from_counts, in_mean, subsets)),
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
        # IoU would count false positives, which grow with the image's other classes. Each is also another's miss.
        image_class_scores=ImageClassScores("recall", ratio(counts[:, 0], labelled)),
    )
