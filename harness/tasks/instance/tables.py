"""The terminal's tables for an instance run."""

from collections.abc import Iterator

from rich.console import RenderableType

from ...errors import count
from ...render.formatting import metric_name, percent
from ...render.table import Score, Table
from ...render.terminal import Results, terminal_score_table, terminal_slice_tables
from ..tables import class_name, few_note

_MAIN = ("precision", "recall", "ap", "ap50", "ap75", "ar", "matched_iou", "instance_miou", "box_ap")
_FALSE_KINDS = {
    "duplicate": "duplicate",
    "poor_outline": "poor outline",
    "wrong_class": "wrong class",
    "no_label": "touching no label",
}


def class_table(results: Results) -> Table:
    plain = ("precision", "recall", "ap")
    rows = [
        (class_name(name, own), own["support"], Score.of(own, "f1"), *(Score(own[key]) for key in plain))
        for name, own in results["per_class"].items()
        if own["support"] or own["detections"]
    ]
    return Table(["class", "objects", "F1", *map(metric_name, plain)], rows, note=few_note(results), bar=2)


def size_table(results: Results) -> Table:
    rows = [
        (name, own["objects"], Score.of(own, "precision"), Score.of(own, "recall"), Score.of(results, f"ap_{name}"))
        for name, own in results["by_size"].items()
    ]
    source = "the area in the annotations" if results["protocol"].get("object_size") == "file" else "its mask's area"
    note = f"Small is under 32 x 32 pixels, and large from 96 x 96. An object's size is {source}."
    return Table(["size", "objects", "precision", "recall", "AP"], rows, note=note)


def density_table(results: Results) -> Table:
    rows = [
        (name, own["images"], Score.of(own, "precision"), Score.of(own, "recall"))
        for name, own in results["by_density"].items()
    ]
    return Table(["objects an image", "images", "precision", "recall"], rows)


def findings(results: Results) -> Iterator[str]:
    """What the scores leave unsaid, in sentences."""
    counts, metrics, error = results["counts"], results["metrics"], results["count_error"]
    yield (
        f"Found {counts['true_positives']:,} of {count(counts['objects'], 'object')}. The count is off by "
        f"{error['mean_absolute']:.1f} an image, with a bias of {error['mean']:+.1f}."
    )
    if counts["false_positives"]:
        kinds = (f"{number:,} {_FALSE_KINDS[kind]}" for kind, number in results["false_positives"].items())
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


def sections(results: Results) -> Iterator[RenderableType | Table]:
    if len(results["per_class"]) > 1:
        yield class_table(results)
    yield size_table(results)
    yield density_table(results)
    yield from terminal_slice_tables(results, ["f1", "precision", "recall", "ap"])
    built_in = ("f1", "ap_", "ar_", "box_", *_MAIN)
    extra = [key for key in results["metrics"] if not key.startswith(built_in)]
    yield terminal_score_table(results, [*(key for key in _MAIN if key in results["metrics"]), *extra])
    yield "\n".join(findings(results))
