"""The terminal's tables for a semantic run."""

from collections.abc import Iterator

from rich.console import RenderableType

from ...render.formatting import metric_name
from ...render.table import Score, Table
from ...render.terminal import Results, terminal_score_table, terminal_slice_tables
from ..tables import class_name, few_note


def scored_classes(results: Results) -> dict[str, Results]:
    absent = set(results.get("absent_classes", ()))
    return {name: own for name, own in results["per_class"].items() if name not in absent}


def class_note(results: Results) -> str:
    ranked = f"Head, middle and tail are thirds by pixels in the {results['frequency_groups']['ranked_by']}."
    return f"{ranked} {few_note(results)}".strip()


def _classes(results: Results) -> Table:
    plain = ["precision", "recall", "boundary_iou" if "boundary_miou" in results["metrics"] else "dice"]
    rows = [
        (class_name(name, own), own["group"], Score.of(own, "iou"), *(Score(own[key]) for key in plain))
        for name, own in scored_classes(results).items()
    ]
    short = {"precision": "prec.", "boundary_iou": "B-IoU"}
    header = ["class", "group", "IoU", *(short.get(key) or metric_name(key) for key in plain)]
    return Table(header, rows, note=class_note(results), left=2)


def cover_table(results: Results) -> Table:
    rows = [
        (
            kind,
            Score(own["truth"]),
            Score(own["predicted"]),
            Score(own["difference"], signed=True),
            Score.of(results, f"{kind}_cover_error_per_image"),
        )
        for kind, own in results["cover"].items()
    ]
    return Table(["coral cover", "truth", "predicted", "difference", "error per image"], rows)


def other_scores(results: Results) -> list[str]:
    return [key for key in results["metrics"] if key != "miou" and "_cover_error" not in key]


def sections(results: Results) -> Iterator[RenderableType | Table]:
    yield _classes(results)
    yield from terminal_slice_tables(results, ["miou", "pixel_accuracy", "miou_tail"])
    if "cover" in results:
        yield cover_table(results)
    yield terminal_score_table(results, other_scores(results))
