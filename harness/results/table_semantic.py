"""The terminal's tables for a semantic run."""

from collections.abc import Iterator

from rich.console import RenderableType

from .table import Results, make_table, score_table, slice_tables
from .wording import metric_name, percent

_CLASS_COLUMNS = ("iou", "precision", "recall", "dice")


def _classes(results: Results) -> Iterator[RenderableType]:
    absent = set(results.get("absent_classes", ()))
    rows = [
        (name, own["group"], *(percent(own[key]) for key in _CLASS_COLUMNS), f"{own['support']:,}")
        for name, own in results["per_class"].items()
        if name not in absent
    ]
    yield make_table(["class", "group", *map(metric_name, _CLASS_COLUMNS), "pixels"], rows, left=2)
    yield f"Head, middle and tail are thirds by pixels in the {results['frequency_groups']['ranked_by']}."


def _cover(results: Results) -> Iterator[RenderableType]:
    if "cover" in results:
        rows = [
            (kind, *map(percent, own.values()), percent(results["metrics"][f"{kind}_cover_error_per_image"]))
            for kind, own in results["cover"].items()
        ]
        yield make_table(["coral cover", "truth", "predicted", "difference", "error per image"], rows)


def sections(results: Results) -> Iterator[RenderableType]:
    yield from _classes(results)
    yield from slice_tables(results, ["miou", "pixel_accuracy", "miou_tail"])
    yield from _cover(results)
    yield score_table(results, [key for key in results["metrics"] if key != "miou" and "_cover_error" not in key])
