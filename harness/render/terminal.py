"""Tables and text on the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from .formatting import printable
from .table import Score, Table, cell_text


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
