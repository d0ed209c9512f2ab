"""A run's results on the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from .wording import metric_name, percent, printable, protocol_sentence

Results = Mapping[str, Any]

_CLASS_COLUMNS = ("iou", "precision", "recall", "dice")
_SLICE_COLUMNS = ("miou", "pixel_accuracy", "miou_tail")
_MOST_SLICES = 40


def make_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Table:
    """The first `left` columns are text. Cells are never read as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, title in enumerate(header):
        side: Any = "left" if column < left else "right"
        table.add_column(Text(printable(title)), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def show(parts: Iterable[RenderableType]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    for part in parts:
        console.print()
        console.print(Text(printable(part)) if isinstance(part, str) else part)


def _classes(results: Results) -> Iterator[RenderableType]:
    absent = set(results.get("absent_classes", ()))
    rows = [
        (name, own["group"], *(percent(own[key]) for key in _CLASS_COLUMNS), f"{own['support']:,}")
        for name, own in results["per_class"].items()
        if name not in absent
    ]
    yield make_table(["class", "group", *map(metric_name, _CLASS_COLUMNS), "pixels"], rows, left=2)
    yield f"Head, middle and tail are thirds by pixels in the {results['frequency_groups']['ranked_by']}."


def _slices(results: Results) -> Iterator[RenderableType]:
    columns = [key for key in _SLICE_COLUMNS if key in results["metrics"]]
    for kind, values in results["slices"].items():
        rows = [
            (value, f"{own['num_samples']:,}", *(percent(own["metrics"][key]) for key in columns))
            for value, own in values.items()
        ]
        yield make_table([kind, "images", *map(metric_name, columns)], rows[:_MOST_SLICES])
        if len(rows) > _MOST_SLICES:
            yield f"results.json has {len(rows) - _MOST_SLICES} more."


def _cover(results: Results) -> Iterator[RenderableType]:
    if "cover" in results:
        rows = [
            (kind, *map(percent, own.values()), percent(results["metrics"][f"{kind}_cover_error_per_image"]))
            for kind, own in results["cover"].items()
        ]
        yield make_table(["coral cover", "truth", "predicted", "difference", "error per image"], rows)


def _parts(results: Results) -> Iterator[RenderableType]:
    headline, metrics = results["headline"], results["metrics"]
    if headline is None:
        yield f"No scores, as the split has no labels: {protocol_sentence(results)}"
        return
    yield from _classes(results)
    yield from _slices(results)
    yield from _cover(results)
    others = [key for key in metrics if key != headline and "_cover_error" not in key]
    yield make_table(["score", "%"], [(metric_name(key), percent(metrics[key], 2)) for key in others])
    partial = "  (partial)" if results["partial"] else ""
    line = Text(f"{metric_name(headline)} {percent(metrics[headline], 2)}{partial}", style="bold")
    yield Text.assemble(line, "\n", printable(protocol_sentence(results)))


def print_results(results: Results) -> None:
    """The headline comes last, where the eye is when the command ends."""
    show(_parts(results))
