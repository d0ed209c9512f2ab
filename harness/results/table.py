"""A run's results on the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from .wording import metric_name, percent, printable, protocol_sentence

Results = Mapping[str, Any]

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


def slice_tables(results: Results, columns: Sequence[str]) -> Iterator[RenderableType]:
    for kind, values in results["slices"].items():
        rows = [
            (value, f"{own['num_samples']:,}", *(percent(own["metrics"][key]) for key in columns))
            for value, own in values.items()
        ]
        yield make_table([kind, "images", *map(metric_name, columns)], rows[:_MOST_SLICES])
        if len(rows) > _MOST_SLICES:
            yield f"results.json has {len(rows) - _MOST_SLICES} more."


def score_table(results: Results, keys: Iterable[str]) -> Table:
    return make_table(["score", "%"], [(metric_name(key), percent(results["metrics"][key], 2)) for key in keys])


def _parts(results: Results) -> Iterator[RenderableType]:
    headline, metrics = results["headline"], results["metrics"]
    if headline is None:
        yield f"No scores, as the split has no labels: {protocol_sentence(results)}"
        return
    yield from import_module(f".table_{results['protocol']['task']}", __package__).sections(results)
    partial = "  (partial)" if results["partial"] else ""
    line = Text(f"{metric_name(headline)} {percent(metrics[headline], 2)}{partial}", style="bold")
    yield Text.assemble(line, "\n", printable(protocol_sentence(results)))


def print_results(results: Results) -> None:
    """The headline comes last, where the eye is when the command ends."""
    show(_parts(results))
