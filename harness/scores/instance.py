"""Instance scores, read from match records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ..errors import count, format_list
from ..labels import LabelSpace
from ..schema import CLASS, MetricInfo, Record, RunProtocol, RunWarning, metric_part
from .average_precision import IOU_THRESHOLDS, RECALLS, AveragePrecision
from .instance_errors import SIZES, MatchResult, f1_scores
from .matching import ANY_SIZE, FALSE, IGNORED, TRUE, DetectionTable, Pairs, Part, Rules, match
from .statistic import Pooled, Scores, Scoring, Statistic, defined_mean, ratio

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
            "f1_ignoring_unlabelled": "F1 if detections on no label were ignored",
            "ap_ignoring_unlabelled": "AP if detections on no label were ignored",
            "ar_1": "AR, 1 detection an image",
            "ar_10": "AR, 10 detections an image",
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
_CAUTIOUS = 0.15
_AT_50, _AT_75, _AT_90 = 0, 5, 8


def match_result_of(parts: Sequence[Part], protocol: RunProtocol) -> MatchResult:
    return MatchResult(DetectionTable(parts, Rules.of(protocol["metrics"]), len(protocol["labels"]["names"])))


def _read_f1(totals: np.ndarray) -> Scores:
    right, detections, objects, iou, on_no_label = np.moveaxis(totals.sum(axis=-1), -1, 0)
    own = np.moveaxis(totals, -2, 0)
    absent = np.where(own[1] + own[2] > 0, 0, np.nan)
    return {
        **f1_scores(right, detections, objects),
        "matched_iou": ratio(iou, right),
        "instance_miou": ratio(iou, objects),
        "f1_ignoring_unlabelled": f1_scores(right, detections - on_no_label, objects)["f1"],
        **{CLASS + name: values + absent for name, values in f1_scores(*own[:3]).items()},
    }


def _read_ap(name: str, in_full: bool, areas: np.ndarray) -> Scores:
    by_class = {name: areas.mean(axis=-1)}
    if in_full:
        by_class |= {f"{name}50": areas[..., _AT_50], f"{name}75": areas[..., _AT_75]}
    scores = {key: defined_mean(values) for key, values in by_class.items()}
    return scores | {CLASS + key: values for key, values in by_class.items() if in_full}


def _read_ar(name: str, totals: np.ndarray) -> Scores:
    recall = ratio(totals[..., 0, :], totals[..., 1, :] * len(IOU_THRESHOLDS))
    return {name: defined_mean(recall), **({CLASS + name: recall} if name == "ar" else {})}


@dataclass(frozen=True)
class _PrecisionAndRecall:
    """AP and AR as one statistic, for the sake of their harmonic mean."""

    ap: AveragePrecision
    ar: Pooled

    def scores(self, chosen: np.ndarray) -> Scores:
        scores = self.ap.scores(chosen) | self.ar.scores(chosen)
        return scores | {"f1_ap_ar": ratio(2 * scores["ap"] * scores["ar"], scores["ap"] + scores["ar"], 0)}

    def joined(self, other: Self) -> Self:
        return type(self)(self.ap.joined(other.ap), self.ar.joined(other.ar))


class _Sweep:
    """The matchings at COCO's ten IoU thresholds, for one range of sizes."""

    def __init__(self, scenes: DetectionTable, pairs: Pairs, sizes: tuple[float, float] = ANY_SIZE) -> None:
        self.scenes = scenes
        self.outcomes = np.stack([own.outcome for own in match(scenes, pairs, IOU_THRESHOLDS, sizes)])
        self.objects = scenes.tally(scenes.counted(sizes), objects=True)

    def ap(self, name: str, in_full: bool = False, excused: np.ndarray | None = None) -> AveragePrecision:
        outcomes = self.outcomes
        if excused is not None:
            outcomes = np.where(excused & (outcomes == FALSE), np.int8(IGNORED), outcomes)
        return AveragePrecision.of(self.scenes, outcomes, self.objects, partial(_read_ap, name, in_full))

    def ar(self, name: str, cap: float = np.inf) -> Pooled:
        hits = self.scenes.tally(self.scenes.rank < cap, weights=(self.outcomes == TRUE).sum(axis=0))
        return Pooled(np.stack([hits, self.objects], axis=1), partial(_read_ar, name))


def _pr_curves(ap: AveragePrecision, names: Sequence[str]) -> dict[str, Any]:
    curves = {names[label]: own[0] for label, _, own in ap.curves(np.ones((1, len(ap.objects)), bool))}
    means = np.mean(list(curves.values()), axis=0) if curves else np.full((len(IOU_THRESHOLDS), len(RECALLS)), np.nan)
    return {
        "recall": RECALLS.round(2),
        "precision": {f"{IOU_THRESHOLDS[at]:.2f}": means[at].round(4) for at in (_AT_50, _AT_75, _AT_90)},
        "per_class": {name: own[_AT_50].round(4) for name, own in curves.items()},
    }


def _warnings(verdicts: MatchResult, protocol: RunProtocol) -> Iterator[RunWarning]:
    scenes, rules, counts = verdicts.scenes, verdicts.scenes.rules, verdicts.counts()
    scores = f1_scores(*(np.array(counts[key]) for key in ("true_positives", "detections", "objects")))
    objects = scenes.tally(~scenes.crowd, objects=True).sum(axis=0)
    if not counts["objects"]:
        yield RunWarning(
            "no_objects",
            "No image has a labelled object, so AP is undefined and every detection is false. Check the labels.",
        )
    if cut := len(np.unique(scenes.image[~scenes.kept])):
        yield RunWarning(
            "detections_capped",
            f"metrics.max_detections={rules.max_detections} drops {count(int((~scenes.kept).sum()), 'detection')} "
            f"in {count(cut, 'image')}, so crowded scenes are under-scored. The default is no cap.",
        )
    if scores["precision"] - scores["recall"] > _CAUTIOUS:
        yield RunWarning(
            "cautious_model",
            f"The model is cautious: {scores['precision']:.0%} of its detections are right, but it finds only "
            f"{scores['recall']:.0%} of the objects. See recall by size and by density, and try a lower "
            "metrics.score_threshold with segharness rescore.",
        )
    if "outputs" in protocol and not rules.class_agnostic:
        names = protocol["labels"]["names"]
        if unknown := [name for c, name in enumerate(names) if objects[c] and name not in protocol["outputs"]]:
            yield RunWarning(
                "classes_without_output",
                f"The model has no class for {format_list(unknown)}, so all such objects are missed. To ask only "
                "whether objects are found, add metrics.class_agnostic=true.",
            )
    if (floor := protocol.get("model_settings", {}).get("score_floor", 0)) > rules.score_threshold:
        yield RunWarning(
            "score_floor",
            f"The model drops detections that score under {floor:g}, which is above metrics.score_threshold.",
        )
    if len(scenes.score) and not 0 <= scenes.score.min() <= scenes.score.max() <= 1:
        yield RunWarning(
            "score_range",
            f"Scores run from {scenes.score.min():g} to {scenes.score.max():g}, not from 0 to 1. AP holds, but "
            f"F1 counts all that score at least {rules.score_threshold:g}.",
        )
    if empty := int((~scenes.crowd & (scenes.object_area == 0)).sum()):
        yield RunWarning(
            "empty_objects", f"The labels hold {count(empty, 'object')} without a pixel, which no detection can match."
        )
    if (specks := int((scenes.object_area < 3).sum())) > max(len(scenes.crowd) / 4, 10):
        yield RunWarning(
            "tiny_objects", f"{specks:,} labelled objects have under 3 pixels. Were the masks smoothed or resized?"
        )


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    names, ids = protocol["labels"]["names"], [record["id"] for record in records]
    verdicts = match_result_of([metric_part(record, "matches") for record in records], protocol)
    scenes = verdicts.scenes
    whole = _Sweep(scenes, scenes.pairs)
    right, detections = scenes.tally(verdicts.right), scenes.tally(verdicts.detected)
    iou, on_no_label = scenes.tally(verdicts.right, weights=verdicts.iou), scenes.tally(verdicts.on_no_label)
    ap = whole.ap("ap", in_full=True)
    statistics: list[Statistic] = [
        Pooled(np.stack([right, detections, whole.objects, iou, on_no_label], axis=1), _read_f1),
        _PrecisionAndRecall(ap, whole.ar("ar")),
        whole.ap("ap_ignoring_unlabelled", excused=verdicts.on_no_label),
        whole.ar("ar_1", cap=1),
        whole.ar("ar_10", cap=10),
    ]
    for name, sizes in SIZES.items():
        sweep = _Sweep(scenes, scenes.pairs, sizes)
        statistics += [sweep.ap(f"ap_{name}"), sweep.ar(f"ar_{name}")]
    if scenes.rules.box_ap:
        sweep = _Sweep(scenes, scenes.box_pairs())
        statistics += [sweep.ap("box_ap", in_full=True), sweep.ar("box_ar")]
    facts = {"support": whole.objects.sum(0), "images": (whole.objects > 0).sum(0), "detections": detections.sum(0)}
    return Scoring(
        statistics=statistics,
        details={
            "per_class": {name: {key: int(own[c]) for key, own in facts.items()} for c, name in enumerate(names)},
            "counts": verdicts.counts(),
            "false_positives": verdicts.false_positives(),
            "by_size": verdicts.by_size(),
            "by_density": verdicts.by_density(),
            "count_error": verdicts.count_error(ids),
            "f1_curve": verdicts.f1_curve(),
            "pr_curves": _pr_curves(ap, names),
            "review": verdicts.review(ids, names),
        },
        warnings=list(_warnings(verdicts, protocol)),
        headline="f1",
        class_headline="f1",
        costly=_COSTLY,
        image_scores=verdicts.image_f1().tolist(),
    )
