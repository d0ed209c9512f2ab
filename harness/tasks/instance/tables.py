"""The tables of an instance run."""

from collections.abc import Iterator
from typing import Any, TypedDict

from ...errors import count
from ...render.formatting import percent
from ...render.table import Cell, Score, Table
from ...schema import Results
from ..tables import class_name, class_score_label, few_images_note

_FALSE_POSITIVE_KINDS = {
    "duplicate": "duplicate",
    "poor_outline": "poor outline",
    "wrong_class": "wrong class",
    "no_label": "touching no label",
}


class Counts(TypedDict):
    objects: int
    detections: int
    true_positives: int
    false_positives: int
    missed: int


class Review(TypedDict):
    """Confident detections that touch no label."""

    total: int
    detections: list[dict[str, Any]]


class InstanceResults(Results):
    counts: Counts
    false_positives: dict[str, int]
    by_size: dict[str, dict[str, Any]]
    by_density: dict[str, dict[str, Any]]
    count_error: dict[str, Any]
    f1_curve: dict[str, Any]
    pr_curves: dict[str, Any]
    review: Review


def class_table(results: InstanceResults, brief: bool = False) -> Table:
    """`brief` fits a terminal."""
    columns = ["support", "f1", "precision", "recall", "ap"]
    with_interval = ["f1"]
    if not brief:
        columns = ["f1", "ap", "precision", "recall", "ap50", "support", "detections"]
        with_interval = ["f1", "ap"]
    count_labels = {"support": "objects", "detections": "detections"}
    rows = []
    for name, entry in results["per_class"].items():
        if entry["support"] or entry["detections"]:
            cells: list[Cell] = [
                entry[key]
                if key in count_labels
                else Score.of(entry, key, over="intervals" if key in with_interval else "")
                for key in columns
            ]
            rows.append([class_name(name, entry), *cells])
    header = ["class", *(count_labels.get(key) or class_score_label(results, key) for key in columns)]
    return Table(header, rows, note=few_images_note(results), bar=1 + columns.index("f1"))


def size_table(results: InstanceResults) -> Table:
    rows = [
        (
            size,
            entry["objects"],
            Score.of(entry, "precision"),
            Score.of(entry, "recall"),
            Score.of(results, f"ap_{size}"),
        )
        for size, entry in results["by_size"].items()
    ]
    source = "the area in the annotations" if results["protocol"].get("object_size") == "file" else "its mask's area"
    note = f"Small is under 32 x 32 pixels, and large from 96 x 96. An object's size is {source}."
    return Table(["size", "objects", "precision", "recall", "AP"], rows, note=note)


def density_table(results: InstanceResults) -> Table:
    rows = [
        (density, entry["images"], Score.of(entry, "precision"), Score.of(entry, "recall"))
        for density, entry in results["by_density"].items()
    ]
    return Table(["objects an image", "images", "precision", "recall"], rows)


def findings(results: InstanceResults) -> Iterator[str]:
    """What the scores leave unsaid, in sentences."""
    counts, metrics, error = results["counts"], results["metrics"], results["count_error"]
    yield (
        f"Found {counts['true_positives']:,} of {count(counts['objects'], 'object')}. The count is off by "
        f"{error['mean_absolute']:.1f} an image, with a bias of {error['mean']:+.1f}."
    )
    if counts["false_positives"]:
        kinds = [f"{number:,} {_FALSE_POSITIVE_KINDS[kind]}" for kind, number in results["false_positives"].items()]
        yield f"{count(counts['false_positives'], 'false positive')}: {', '.join(kinds)}."
    if results["review"]["total"]:
        yield (
            f"If those touching no label were ignored, F1 would be {percent(metrics['f1_ignoring_unlabelled'])} "
            f"and AP {percent(metrics['ap_ignoring_unlabelled'])}. They may be objects that the labels miss: "
            "results.json lists them under `review`."
        )
    if best := results["f1_curve"]["best"]:
        yield (
            f"The best F1 is {percent(best['f1'])}, at a score threshold of {best['threshold']}. "
            f"That is tuned on the test set (the {results['protocol']['split']} split), so it is optimistic."
        )
