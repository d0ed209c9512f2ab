"""Instance scores, read from match records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ..labels import LabelSpace
from ..schema import CLASS, MetricInfo, Record, RunProtocol, metric_part
from .average_precision import IOU_THRESHOLDS, RECALLS, AveragePrecision
from .class_pooled import ClassPooled, OverClasses
from .instance_errors import SIZES, MatchResult, f1_scores
from .instance_warnings import instance_warnings
from .match_record import MatchRecord
from .matching import ANY_SIZE, FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, DetectionTable, MatchSettings, Pairs, match
from .statistic import ImageClassScores, Scores, Scoring, Statistic, defined_mean, ratio

ANY_OBJECT = LabelSpace.of(["object"])
"""The classes of a class-agnostic run."""
METRICS = {
    "f1": MetricInfo("F1", prominence="primary"),
    "precision": MetricInfo(prominence="primary"),
    "recall": MetricInfo(prominence="primary"),
    "ap": MetricInfo("AP", prominence="primary"),
    "ap50": MetricInfo("AP50", prominence="secondary"),
    "ap75": MetricInfo("AP75", prominence="secondary"),
    "ar": MetricInfo("AR"),
    "matched_iou": MetricInfo("mask IoU of matches"),
    "instance_miou": MetricInfo("mask IoU, misses as 0"),
    "box_ap": MetricInfo("box AP"),
    **{
        key: MetricInfo(label, prominence="detail")
        for key, label in {
            "f1_ap_ar": "harmonic mean of AP and AR",
            "f1_ignoring_unlabelled": "F1, ignoring detections on background",
            "ap_ignoring_unlabelled": "AP, ignoring detections on background",
            "ar_1": "AR, 1 detection per image",
            "ar_10": "AR, 10 detections per image",
            **{f"ap_{size}": f"AP, {size} objects" for size in SIZES},
            **{f"ar_{size}": f"AR, {size} objects" for size in SIZES},
            "box_ap50": "box AP50",
            "box_ap75": "box AP75",
            "box_ar": "box AR",
        }.items()
    },
    "class.f1": MetricInfo("F1", prominence="primary"),
    "class.ap": MetricInfo("AP", prominence="primary"),
    "class.ap50": MetricInfo("AP50"),
}
_COSTLY = frozenset({"ap_ignoring_unlabelled", *(f"ap_{size}" for size in SIZES)})
"""Each takes as long as AP itself."""
_AT_50, _AT_75, _AT_90 = 0, 5, 8
"""Indices into `IOU_THRESHOLDS`."""


def match_result_of(records: Sequence[MatchRecord], protocol: RunProtocol) -> MatchResult:
    rules, classes = MatchSettings.of(protocol["metrics"]), len(protocol["labels"]["names"])
    return MatchResult(DetectionTable(records, rules, classes))


def _f1_statistic(result: MatchResult) -> ClassPooled:
    table = result.table
    counts = table.count_by_class(
        table.detection_entries(result.true_positive),
        table.detection_entries(result.counted),
        table.object_entries(table.counted_objects()),
        table.detection_entries(result.true_positive, weights=result.iou),
        table.detection_entries(result.on_no_label),
    )
    return ClassPooled(counts, _read_f1)


def _image_class_f1(f1: ClassPooled) -> ImageClassScores:
    labelled = f1.counts.where(f1.counts.values[2] > 0)
    true_positives, detections, objects, _, _ = labelled.values
    return ImageClassScores("F1", labelled.holding(f1_scores(true_positives, detections, objects)["f1"]))


def _read_f1(counts: np.ndarray, over: OverClasses) -> Scores:
    """From the columns of `_f1_statistic`."""
    columns = np.moveaxis(counts, -2, 0)
    true_positives, detections, objects, iou_sum, on_no_label = map(over.sum, columns)
    class_true_positives, class_detections, class_objects, _, _ = columns
    class_scores = f1_scores(class_true_positives, class_detections, class_objects)
    nan_if_absent = np.where(class_detections + class_objects > 0, 0, np.nan)
    return {
        **f1_scores(true_positives, detections, objects),
        "matched_iou": ratio(iou_sum, true_positives),
        "instance_miou": ratio(iou_sum, objects),
        "f1_ignoring_unlabelled": f1_scores(true_positives, detections - on_no_label, objects)["f1"],
        **{CLASS + name: values + nan_if_absent for name, values in class_scores.items()},
    }


def _read_ap(name: str, detailed: bool, ap: np.ndarray) -> Scores:
    """From the AP of (M, classes, thresholds). `detailed` adds AP50, AP75 and each class's scores."""
    by_class = {name: ap.mean(axis=-1)}
    if detailed:
        by_class |= {f"{name}50": ap[..., _AT_50], f"{name}75": ap[..., _AT_75]}
    scores = {key: defined_mean(values) for key, values in by_class.items()}
    if detailed:
        scores |= {CLASS + key: values for key, values in by_class.items()}
    return scores


def _read_ar(name: str, counts: np.ndarray, over: OverClasses) -> Scores:
    """From two columns: the true positives, summed over the IoU thresholds, and the objects."""
    true_positives, objects = np.moveaxis(counts, -2, 0)
    recall = ratio(true_positives, objects * len(IOU_THRESHOLDS))
    scores = {name: over.mean(recall)}
    if name == "ar":
        scores[CLASS + name] = recall
    return scores


@dataclass(frozen=True)
class _PrecisionAndRecall:
    """AP and AR as one statistic, for the sake of their harmonic mean."""

    ap: AveragePrecision
    ar: ClassPooled

    def scores(self, chosen: np.ndarray) -> Scores:
        scores = self.ap.scores(chosen) | self.ar.scores(chosen)
        ap, ar = scores["ap"], scores["ar"]
        return scores | {"f1_ap_ar": ratio(2 * ap * ar, ap + ar, empty=0)}

    def joined(self, other: Self) -> Self:
        return type(self)(self.ap.joined(other.ap), self.ar.joined(other.ar))


class _CocoMatchings:
    """The matchings at COCO's ten IoU thresholds, for one range of sizes."""

    def __init__(self, table: DetectionTable, pairs: Pairs, sizes: tuple[float, float] = ANY_SIZE) -> None:
        self.table = table
        self.outcomes = match(table, pairs, IOU_THRESHOLDS, sizes).outcomes  # (thresholds, detections)
        self.objects = table.object_entries(table.counted_objects(sizes))

    def ap(self, name: str, detailed: bool = False, ignore_if_false: np.ndarray | None = None) -> AveragePrecision:
        """`ignore_if_false` selects detections that never count as false positives."""
        outcomes = self.outcomes
        if ignore_if_false is not None:
            outcomes = np.where(ignore_if_false & (outcomes == FALSE_POSITIVE), np.int8(IGNORED), outcomes)
        objects = self.table.count_by_class(self.objects)
        return AveragePrecision.of(self.table, outcomes, objects, partial(_read_ap, name, detailed))

    def ar(self, name: str, max_detections: float = np.inf) -> ClassPooled:
        table = self.table
        thresholds_met = (self.outcomes == TRUE_POSITIVE).sum(axis=0, dtype=np.int8)
        true_positives = table.detection_entries((thresholds_met > 0) & (table.rank < max_detections), thresholds_met)
        return ClassPooled(table.count_by_class(true_positives, self.objects), partial(_read_ar, name))


def _pr_curves(ap: AveragePrecision, names: Sequence[str]) -> dict[str, Any]:
    """The precision-recall curves of the whole split: the mean over the classes, and each class's at IoU 0.5."""
    # Each is (thresholds, 101).
    by_class = {name: curves for name, curves in zip(names, ap.curves(), strict=True) if not np.isnan(curves[0, 0])}
    if by_class:
        means = np.mean(list(by_class.values()), axis=0)
    else:
        means = np.full((len(IOU_THRESHOLDS), len(RECALLS)), np.nan)
    return {
        "recall": RECALLS.round(2),
        "precision": {f"{IOU_THRESHOLDS[index]:.2f}": means[index].round(4) for index in (_AT_50, _AT_75, _AT_90)},
        "per_class": {name: curves[_AT_50].round(4) for name, curves in by_class.items()},
    }


def _class_counts(f1: ClassPooled, names: Sequence[str]) -> dict[str, dict[str, int]]:
    _, detections, support, _, _ = f1.counts.totals()
    images = f1.counts.sum_by_class(f1.counts.values[2] > 0)
    return {
        name: {"support": int(support[label]), "images": int(images[label]), "detections": int(detections[label])}
        for label, name in enumerate(names)
    }


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    names = protocol["labels"]["names"]
    ids = [record["id"] for record in records]
    result = match_result_of([metric_part(record, "matches") for record in records], protocol)
    table = result.table
    all_sizes = _CocoMatchings(table, table.pairs)
    ap = all_sizes.ap("ap", detailed=True)
    f1 = _f1_statistic(result)
    statistics: list[Statistic] = [
        f1,
        _PrecisionAndRecall(ap, all_sizes.ar("ar")),
        all_sizes.ap("ap_ignoring_unlabelled", ignore_if_false=result.on_no_label),
        all_sizes.ar("ar_1", max_detections=1),
        all_sizes.ar("ar_10", max_detections=10),
    ]
    for name, sizes in SIZES.items():
        of_size = _CocoMatchings(table, table.pairs, sizes)
        statistics += [of_size.ap(f"ap_{name}"), of_size.ar(f"ar_{name}")]
    if table.rules.box_ap:
        boxes = _CocoMatchings(table, table.box_pairs())
        statistics += [boxes.ap("box_ap", detailed=True), boxes.ar("box_ar")]
    return Scoring(
        statistics=statistics,
        details={
            "per_class": _class_counts(f1, names),
            "counts": result.counts,
            "false_positives": result.false_positives,
            "by_size": result.by_size,
            "by_density": result.by_density,
            "count_error": partial(result.count_error, ids),
            "f1_curve": result.f1_curve,
            "pr_curves": partial(_pr_curves, ap, names),
            "review": partial(result.review, ids, names),
        },
        warnings=instance_warnings(result, protocol),
        headline="f1",
        class_headline="f1",
        costly=_COSTLY,
        image_scores=result.image_f1().tolist(),
        image_class_scores=_image_class_f1(f1),
    )
