"""A table as data, and its Markdown, CSV and LaTeX. The terminal and the pages show the same tables."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schema import MetricInfo, info_of
from .formatting import csv_text, printable, score_text


def _defined(value: float | None) -> bool:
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

    @classmethod
    def of(
        cls,
        entry: Mapping[str, Any],
        key: str,
        digits: int = 1,
        over: str = "intervals",
        info: MetricInfo | None = None,
    ) -> "Score":
        """From a run's results, or from one of its slices or classes, for which `info` says what the score is."""
        ends = entry.get(over, {}).get(key, {})
        value = entry.get("metrics", entry).get(key)
        return cls(value, ends.get("low"), ends.get("high"), info or info_of(entry, key), digits)

    @property
    def has_interval(self) -> bool:
        return _defined(self.low) and _defined(self.high)

    @property
    def number(self) -> str:
        return score_text(self.info, self.value, self.digits, self.signed)

    @property
    def interval(self) -> str:
        ends = (score_text(self.info, end, self.digits, self.signed) for end in (self.low, self.high))
        return "[{}, {}]".format(*ends) if self.has_interval else ""

    def __str__(self) -> str:
        return f"{self.number} {self.interval}".rstrip()


@dataclass(frozen=True)
class PValue:
    value: float | None

    def __str__(self) -> str:
        return "-" if self.value is None else "<0.001" if self.value < 0.001 else f"{self.value:.3f}"


Cell = str | int | float | Score | PValue | None


def cell_text(cell: Cell) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.4g}"
    return "-" if cell is None else printable(cell).replace("\n", " ")


def cell_number(cell: Cell) -> float | None:
    value = cell.value if isinstance(cell, Score | PValue) else None if isinstance(cell, str) else cell
    return value if _defined(value) else None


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


def to_markdown(parts: Iterable[Table | str]) -> str:
    """Tables, and paragraphs of plain text."""
    blocks = []
    for part in parts:
        if isinstance(part, str):
            blocks.append(markdown_text(part))
            continue
        lines = [[markdown_text(text) for text in row] for row in part.texts()]
        lines.insert(1, [":--" if column < part.left else "--:" for column in range(len(part.header))])
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [part.title and f"### {markdown_text(part.title)}", table, markdown_text(part.note)]
    return "\n\n".join(filter(None, blocks)) + "\n"


_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        # After a line break, [ and * would be read as its options.
        **{mark: f"{{{mark}}}" for mark in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"\dag{}",
    }
)


def latex_text(text: str) -> str:
    return printable(text).translate(_LATEX)


def to_latex(parts: Iterable[Table | str]) -> str:
    """Tables for the booktabs package, and paragraphs of plain text."""
    blocks = [r"% Needs \usepackage{booktabs}."]
    for part in parts:
        if isinstance(part, str):
            blocks.append(latex_text(part))
            continue
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in part.texts())
        caption = " ".join(filter(None, [part.title and f"{part.title}.", part.note]))
        columns = "l" * part.left + "r" * (len(part.header) - part.left)
        lines = [r"\begin{table}", r"\centering", *([rf"\caption{{{latex_text(caption)}}}"] if caption else [])]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        blocks.append("\n".join([*lines, r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join(blocks) + "\n"


def to_csv(table: Table) -> str:
    """Unrounded numbers, with scores as fractions. A column of intervals becomes three."""
    ranged = {c for row in table.rows for c, cell in enumerate(row) if isinstance(cell, Score) and cell.has_interval}

    def fields(column: int, cell: Cell) -> list[object]:
        value = csv_text(cell) if isinstance(cell, str) else cell_number(cell)
        ends = [cell.low, cell.high] if isinstance(cell, Score) and cell.has_interval else [None, None]
        return [value, *ends] if column in ranged else [value]

    text = io.StringIO()
    writer = csv.writer(text)
    ends = [("", " low", " high") if column in ranged else ("",) for column in range(len(table.header))]
    writer.writerow(csv_text(name + end) for name, own in zip(table.header, ends, strict=True) for end in own)
    writer.writerows([value for column, cell in enumerate(row) for value in fields(column, cell)] for row in table.rows)
    return text.getvalue()
