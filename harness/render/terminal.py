"""A run's results on the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from ..analysis.published import published_table
from ..tasks.tables import interval_notes, score_table, slice_tables, training_notes
from .formatting import printable, protocol_sentence, score_name
from .table import Score, Table, cell_text

Results = Mapping[str, Any]

_MOST_SLICES = 40


def make_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> RichTable:
    """The first `left` columns are text. Cells are never read as markup."""
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        side: Any = "left" if column < left else "right"
        table.add_column(Text(printable(title)), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return table


def _column(cells: Sequence[Any]) -> list[Text]:
    """Intervals are padded to one width, so that the numbers before them line up."""
    width = max((len(cell.interval) for cell in cells if isinstance(cell, Score)), default=0)
    return [
        Text.assemble(cell.number, (f" {cell.interval:>{width}}", "dim"))
        if width and isinstance(cell, Score)
        else Text(cell_text(cell))
        for cell in cells
    ]


def rich_table(table: Table) -> RichTable:
    columns = [_column(cells) for cells in zip(*table.rows, strict=True)]
    return make_table(table.header, zip(*columns, strict=True), table.left)


def show(parts: Iterable[RenderableType | Table]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    for part in parts:
        console.print()
        if isinstance(part, Table):
            if part.title:
                console.print(Text(printable(part.title), style="bold"))
            console.print(rich_table(part))
            if part.note:
                console.print(Text(printable(part.note), style="dim"))
        else:
            text = Text(printable(part)) if isinstance(part, str) else part
            # In a log, a sentence or a path stays on one line.
            console.print(text, soft_wrap=isinstance(text, Text) and not console.is_terminal)


def terminal_slice_tables(results: Results, columns: Sequence[str]) -> Iterator[RenderableType]:
    """Only the first column gets its interval, so that a table fits 80 columns."""
    for table in slice_tables(results, columns, with_intervals=1):
        yield rich_table(Table(table.header, table.rows[:_MOST_SLICES]))
        if len(table.rows) > _MOST_SLICES:
            yield f"results.json has {len(table.rows) - _MOST_SLICES} more."


def terminal_score_table(results: Results, keys: Iterable[str]) -> RichTable:
    return rich_table(score_table(results, keys))


def _parts(results: Results) -> Iterator[RenderableType | Table]:
    headline = results["headline"]
    if headline is None:
        yield f"No scores, as the split has no labels: {protocol_sentence(results)}"
        return
    yield from import_module(f".table_{results['protocol']['task']}", __package__).sections(results)
    if published := published_table({"this run": results}):
        yield published
    if notes := [*training_notes(results), *interval_notes(results)]:
        yield "\n".join(notes)
    partial = "  (partial)" if results["partial"] else ""
    line = (f"{score_name(results, headline)} {Score.of(results, headline, 2)}{partial}", "bold")
    yield Text.assemble(line, "\n", printable(protocol_sentence(results)))


def print_results(results: Results) -> None:
    """The headline comes last, where the eye is when the command ends."""
    show(_parts(results))
