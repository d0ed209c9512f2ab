"""Tables and text on the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from .formatting import printable
from .table import Cell, Score, Table, cell_text


def _column_texts(cells: Sequence[Cell]) -> list[Text]:
    """Intervals are padded to one width, so that the numbers before them line up."""
    width = max((len(cell.interval) for cell in cells if isinstance(cell, Score)), default=0)
    texts = []
    for cell in cells:
        if width and isinstance(cell, Score):
            texts.append(Text.assemble(cell.number, (f" {cell.interval:>{width}}", "dim")))
        else:
            texts.append(Text(cell_text(cell)))
    return texts


def _rich_table(table: Table) -> RichTable:
    """Every cell is a `Text`, so that none is read as Rich's markup."""
    rich_table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column, title in enumerate(table.header):
        rich_table.add_column(
            Text(printable(title)), justify="left" if column < table.left else "right", overflow="fold"
        )
    columns = [_column_texts(cells) for cells in zip(*table.rows, strict=True)]
    for row in zip(*columns, strict=True):
        rich_table.add_row(*row)
    return rich_table


def show(blocks: Iterable[RenderableType | Table]) -> None:
    """Print tables and text, each after a blank line."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    for block in blocks:
        console.print()
        if isinstance(block, Table):
            if block.title:
                console.print(Text(printable(block.title), style="bold"))
            console.print(_rich_table(block))
            if block.note:
                console.print(Text(printable(block.note), style="dim"))
        else:
            text = Text(printable(block)) if isinstance(block, str) else block
            # In a log, a sentence or a path stays on one line.
            console.print(text, soft_wrap=isinstance(text, Text) and not console.is_terminal)
