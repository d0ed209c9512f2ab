"""Semantic scores, read from confusion records."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..errors import UserError, count, format_list
from ..labels import LabelSpace, name_key
from ..schema import MetricInfo, Record, RunProtocol, RunWarning
from .class_cells import ClassCells
from .class_pooled import ClassPooled, OverClasses, WithinImages
from .confusions import Confusions
from .frequency import frequency_groups
from .hints import file_fault_hints
from .statistic import ImageClassScores, Pooled, Scores, Scoring, ratio, ratio_of_sums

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


def class_mask(labels: LabelSpace, members: Sequence[int] | None = None) -> np.ndarray:
    """Boolean (classes,): the `members`, which by default are the classes that a mean takes."""
    return np.isin(np.arange(len(labels)), labels.in_mean if members is None else members)


def image_miou(counts: ClassCells, labels: LabelSpace) -> np.ndarray:
    """(images,): the mIoU of each image alone."""
    return WithinImages(counts).mean(class_iou(counts.values), class_mask(labels))


def _scores_from_counts(
    in_mean: np.ndarray, subsets: Mapping[str, np.ndarray], counts: np.ndarray, over: OverClasses
) -> Scores:
    """`subsets` holds the classes of each further mIoU, such as the tail's."""
    correct, labelled, predicted = np.moveaxis(counts, -2, 0)
    iou, recall, dice = class_iou(counts), ratio(correct, labelled), ratio(2 * correct, labelled + predicted)
    iou_or_zero, occurs = np.fmax(iou, 0), ~np.isnan(iou)
    iou_sum, occurring, classes = over.sum(iou_or_zero, in_mean), over.sum(occurs, in_mean), in_mean.sum()
    pixels = over.sum(labelled)
    nan_if_unlabelled = np.where(pixels > 0, 0, np.nan)
    return {
        "miou": ratio(iou_sum, occurring),
        "miou_absent_as_one": (iou_sum + (classes - occurring)) / classes + nan_if_unlabelled,
        "miou_absent_as_zero": iou_sum / classes + nan_if_unlabelled,
        "pixel_accuracy": ratio(over.sum(correct), pixels),
        "mean_accuracy": over.mean(recall, in_mean),
        "mean_dice": over.mean(dice, in_mean),
        "fw_iou": ratio(over.sum(iou_or_zero * labelled, in_mean), over.sum(labelled, in_mean)),
        **{key: ratio(over.sum(iou_or_zero, members), over.sum(occurs, members)) for key, members in subsets.items()},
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
    counts = confusions.class_counts()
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
    subsets = {f"miou_{name}": class_mask(labels, members) for name, members in groups.items()}
    subsets |= {key: class_mask(labels, members) for key, (_, members) in _further_means(labels).items()}
    image_scores = image_miou(counts, labels)
    absent = [name for name, iou in zip(labels.names, class_iou(counts.totals()), strict=True) if np.isnan(iou)]
    labelled = counts.where(counts.values[1] > 0)
    correct_pixels, labelled_pixels, _ = labelled.values
    images = np.bincount(labelled.label, minlength=len(labels)).tolist()
    per_class = {
        name: {"support": support[index], "images": images[index], "group": group_of[index]}
        for index, name in enumerate(labels.names)
    }
    warnings = file_fault_hints(matrix, labels)
    if absent_from_mean := [name for name in absent if name not in labels.exclude_from_mean]:
        warnings.append(_absent_classes_warning(absent_from_mean))
    return Scoring(
        statistics=[
            ClassPooled(counts, partial(_scores_from_counts, class_mask(labels), subsets)),
            mean_over_images("miou_per_image", image_scores),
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
        image_scores=image_scores.tolist(),
        # IoU would count false positives, which grow with the image's other classes. Each is also another's miss.
        image_class_scores=ImageClassScores("recall", labelled.holding(correct_pixels / labelled_pixels)),
    )
