"""A table as data, and its Markdown and CSV. The terminal and the pages show the same tables."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schema import MetricInfo, info_of
from .formatting import csv_text, printable, score_text


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


@dataclass(frozen=True)
class Score:
    """A cell such as `54.7 [52.3, 57.1]`."""

    value: float | None
    low: float | None = None
    high: float | None = None
    info: MetricInfo = field(default_factory=MetricInfo)
    digits: int = 1
    signed: bool = False
    """For a difference."""
    sd: float | None = None
    """The standard deviation over seeds, which is shown in the interval's place."""
    bold: bool = False
    mark: str = ""
    """A sign after the number, which the table's note explains."""

    @classmethod
    def of(
        cls,
        scores: Mapping[str, Any],
        key: str,
        digits: int = 1,
        over: str = "intervals",
        info: MetricInfo | None = None,
    ) -> "Score":
        """Read one score from a run's results, or from one of its slices or classes.

        `over` is the key that holds the intervals, or "" for no interval. Slices and classes do not describe their
        scores, so they need `info` for any score that is not a percentage.
        """
        interval = scores.get(over, {}).get(key, {})
        value = scores.get("metrics", scores).get(key)
        return cls(value, interval.get("low"), interval.get("high"), info or info_of(scores, key), digits)

    @property
    def has_interval(self) -> bool:
        return _is_finite(self.low) and _is_finite(self.high)

    @property
    def number(self) -> str:
        return score_text(self.info, self.value, self.digits, self.signed)

    @property
    def interval(self) -> str:
        if not self.has_interval:
            return ""
        low, high = (score_text(self.info, end, self.digits, self.signed) for end in (self.low, self.high))
        return f"[{low}, {high}]"

    @property
    def uncertainty(self) -> str:
        return f"± {score_text(self.info, self.sd, self.digits)}" if _is_finite(self.sd) else self.interval

    def __str__(self) -> str:
        return f"{self.number}{self.mark} {self.uncertainty}".rstrip()


@dataclass(frozen=True)
class PValue:
    value: float | None

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        return "<0.001" if self.value < 0.001 else f"{self.value:.3f}"


Cell = str | int | float | Score | PValue | None


def cell_text(cell: Cell) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, float):
        return f"{cell:z.4g}"
    return printable(cell).replace("\n", " ")


def cell_number(cell: Cell) -> float | None:
    """The cell's unrounded value. None for text, and for a number that is not finite."""
    if isinstance(cell, str):
        return None
    value = cell.value if isinstance(cell, Score | PValue) else cell
    return value if _is_finite(value) else None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    note: str = ""
    left: int = 1
    """The number of columns of text, which come first."""
    bar: int | None = None
    """The column of `Score`s that a page also draws."""
    swatches: Sequence[Sequence[int]] = ()
    """An RGB colour for each row, which a page puts before its name."""

    def texts(self) -> list[list[str]]:
        """The header and the rows."""
        return [[cell_text(cell) for cell in row] for row in (self.header, *self.rows)]


def markdown_text(text: str) -> str:
    entities = {ord("<"): "&lt;", ord(">"): "&gt;", ord("&"): "&amp;"}
    return re.sub(r"[\\`*_|~$]|(?<=\])[(\[:]|^#", r"\\\g<0>", printable(text)).translate(entities)


def _markdown_cell(cell: Cell) -> str:
    text = markdown_text(cell_text(cell))
    if isinstance(cell, Score) and cell.bold:
        return text.replace(cell.number, f"**{cell.number}**", 1)
    return text


def _markdown_table(table: Table) -> str:
    header, *rows = ([_markdown_cell(cell) for cell in row] for row in (table.header, *table.rows))
    alignments = [":--" if column < table.left else "--:" for column in range(len(header))]
    paragraphs = []
    if table.title:
        paragraphs.append(f"### {markdown_text(table.title)}")
    paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *rows]))
    if table.note:
        paragraphs.append(markdown_text(table.note))
    return "\n\n".join(paragraphs)


def to_markdown(blocks: Iterable[Table | str]) -> str:
    """Render tables and paragraphs of plain text."""
    texts = [markdown_text(block) if isinstance(block, str) else _markdown_table(block) for block in blocks]
    return "\n\n".join(text for text in texts if text) + "\n"


def _interval_ends(cell: Cell) -> tuple[float | None, float | None]:
    if isinstance(cell, Score) and cell.has_interval:
        return cell.low, cell.high
    return None, None


def to_csv(table: Table) -> str:
    """Unrounded numbers, with scores as fractions. A column with intervals becomes three: value, low and high."""
    interval_columns = set()
    for row in table.rows:
        for column, cell in enumerate(row):
            if isinstance(cell, Score) and cell.has_interval:
                interval_columns.add(column)

    header = []
    for column, name in enumerate(table.header):
        header.append(name)
        if column in interval_columns:
            header += [f"{name} low", f"{name} high"]

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(csv_text, header))
    for row in table.rows:
        fields: list[object] = []
        for column, cell in enumerate(row):
            fields.append(csv_text(cell) if isinstance(cell, str) else cell_number(cell))
            if column in interval_columns:
                fields += _interval_ends(cell)
        writer.writerow(fields)
    return text.getvalue()
