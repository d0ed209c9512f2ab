"""The tables of an instance run."""

from collections.abc import Iterator
from typing import Any, TypedDict

from ...errors import count
from ...render.formatting import percent, score_text
from ...render.table import Cell, Score, Table
from ...schema import MetricInfo, Results
from ..tables import class_name, class_score, class_score_label, few_images_note

_FALSE_POSITIVE_KINDS = {
    "duplicate": "duplicate",
    "poor_outline": "poor outline",
    "wrong_class": "wrong class",
    "no_label": "on background",
}


class Counts(TypedDict):
    objects: int
    detections: int
    true_positives: int
    false_positives: int
    missed: int


# The functional form, since `class` is a keyword.
ReviewedDetection = TypedDict(
    "ReviewedDetection", {"id": str, "detection": int, "class": str, "score": float, "box": list[float]}
)


class Review(TypedDict):
    """Confident detections that touch no label."""

    total: int
    detections: list[ReviewedDetection]


class BestF1(TypedDict):
    threshold: float
    f1: float
    precision: float
    recall: float
    tuned_on: str


class F1Curve(TypedDict):
    thresholds: list[float]
    f1: list[float | None]
    precision: list[float | None]
    recall: list[float | None]
    best: BestF1 | None


class PrecisionRecallCurves(TypedDict):
    recall: list[float]
    precision: dict[str, list[float | None]]
    """The mean over the classes, by mask IoU threshold."""
    per_class: dict[str, list[float | None]]
    """At mask IoU 0.50."""


class InstanceResults(Results):
    counts: Counts
    false_positives: dict[str, int]
    by_size: dict[str, dict[str, Any]]
    by_density: dict[str, dict[str, Any]]
    count_error: dict[str, Any]
    f1_curve: F1Curve
    pr_curves: PrecisionRecallCurves
    review: Review


def class_table(results: InstanceResults, brief: bool = False) -> Table:
    """`brief` fits a terminal."""
    if brief:
        columns = ["support", "f1", "precision", "recall", "ap"]
        with_interval = ["f1"]
    else:
        columns = ["f1", "ap", "precision", "recall", "ap50", "support", "detections"]
        with_interval = ["f1", "ap"]
    count_labels = {"support": "objects", "detections": "detections"}
    rows = []
    for name, scores in results["per_class"].items():
        if not scores["support"] and not scores["detections"]:
            continue
        cells: list[Cell] = [class_name(name, scores)]
        for key in columns:
            cells.append(scores[key] if key in count_labels else class_score(scores, key, key in with_interval))
        rows.append(cells)
    header = ["class", *(count_labels.get(key) or class_score_label(results, key) for key in columns)]
    return Table(header, rows, note=few_images_note(results), bar=1 + columns.index("f1"))


def size_table(results: InstanceResults) -> Table:
    rows = [
        (
            size,
            scores["objects"],
            Score.of(scores, "precision"),
            Score.of(scores, "recall"),
            Score.of(results, f"ap_{size}"),
        )
        for size, scores in results["by_size"].items()
    ]
    source = "the area in the annotations" if results["protocol"].get("object_size") == "file" else "its mask's area"
    note = f"Small is under 32 x 32 pixels, and large from 96 x 96. An object's size is {source}."
    return Table(["size", "objects", "precision", "recall", "AP"], rows, note=note)


def density_table(results: InstanceResults) -> Table:
    rows = [
        (density, scores["images"], Score.of(scores, "precision"), Score.of(scores, "recall"))
        for density, scores in results["by_density"].items()
    ]
    return Table(["objects per image", "images", "precision", "recall"], rows)


def error_table(results: InstanceResults) -> Table:
    false_positives = results["false_positives"]
    errors = {
        "missed: an object that no detection matches": results["counts"]["missed"],
        "on background: a detection that overlaps no labelled object": false_positives["no_label"],
        "poor outline: it overlaps an object too little": false_positives["poor_outline"],
        "wrong class: it matches an object of another class": false_positives["wrong_class"],
        "duplicate: its object was already found": false_positives["duplicate"],
    }
    total = sum(errors.values())
    rows = [(kind, number, Score(number / total if total else None)) for kind, number in errors.items()]
    return Table(["error", "count", "% of errors"], rows, bar=2)


def findings(results: InstanceResults) -> Iterator[str]:
    """Sentences for the terminal on the counts, the kinds of false positive and the best threshold."""
    counts, metrics, error = results["counts"], results["metrics"], results["count_error"]
    bias = score_text(MetricInfo(unit="", digits=1), error["mean"], signed=True)
    yield (
        f"Found {counts['true_positives']:,} of {count(counts['objects'], 'object')}. The count per image has a mean "
        f"absolute error of {error['mean_absolute']:.1f} and a bias of {bias}."
    )
    if counts["false_positives"]:
        kinds = [f"{number:,} {_FALSE_POSITIVE_KINDS[kind]}" for kind, number in results["false_positives"].items()]
        yield f"{count(counts['false_positives'], 'false positive')}: {', '.join(kinds)}."
    if results["review"]["total"]:
        yield (
            f"If those on background were ignored, F1 would be {percent(metrics['f1_ignoring_unlabelled'])} and AP "
            f"{percent(metrics['ap_ignoring_unlabelled'])}. They may be unlabelled objects: results.json lists them "
            "under `review`."
        )
    if best := results["f1_curve"]["best"]:
        split = results["protocol"]["split"]
        if split == "val":
            caveat = "That F1 is optimistic here, but the threshold is the one to use on the test split."
        else:
            caveat = f"That threshold is tuned on the scored split ({split}), so this F1 is optimistic."
        yield f"The best F1 is {percent(best['f1'])}, at a score threshold of {best['threshold']}. {caveat}"
