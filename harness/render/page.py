"""A self-contained HTML page, built from sections of text, tables and pictures. All text is escaped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from ..files import write_text
from .figures import Picture, css_colour
from .formatting import printable
from .table import Cell, Score, Table, cell_number, cell_text

# What one page may hold, so that it can be mailed.
_PICTURE_BYTES, _PAGE_ROWS, _TABLE_ROWS, _LEAST_ROWS = 5_500_000, 2500, 1000, 5


@dataclass(frozen=True)
class Columns:
    """Blocks side by side."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Gallery:
    """Pictures in a grid, each with its caption."""

    pictures: Sequence[Picture]
    title: str = ""
    columns: int = 4
    legend: Sequence[tuple[str, Sequence[int] | str]] = ()
    """Names and their colours."""


@dataclass(frozen=True)
class Facts:
    """Terms and their values."""

    entries: Sequence[tuple[str, str]]


Block = str | Table | Picture | Columns | Gallery | Facts


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Card:
    """A number at the head of a page. The first card is the largest."""

    name: str
    score: Score
    note: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    cards: Sequence[Card] = ()
    lead: Sequence[str] = ()
    """The sentences that say what was found, and how."""
    notes: Sequence[str] = ()
    """Smaller print."""
    warnings: Sequence[str] = ()
    kind: str = "report"


def _span(table: Table) -> tuple[float, float]:
    """The ends of the axis that a table's bars share. Differences get zero in the middle."""
    scores = [cell for row in table.rows if isinstance(cell := row[table.bar or 0], Score)]
    ends = [abs(end) for s in scores for end in (s.value, s.low, s.high) if end is not None and math.isfinite(end)]
    reach = max(ends, default=0) or 0.01
    return (-reach, reach) if any(score.signed for score in scores) else (0, max(reach, 1))


def _widths(table: Table) -> list[int]:
    """The longest interval of each column, by which the numbers before them line up."""
    columns = zip(*table.rows, strict=True)
    return [max(len(cell.interval) if isinstance(cell, Score) else 0 for cell in column) for column in columns]


def _place(value: float, span: tuple[float, float]) -> float:
    return round(100 * (value - span[0]) / (span[1] - span[0]), 1)


class _Allowance:
    """The bytes of pictures, and the rows, that a page may still take."""

    def __init__(self) -> None:
        self._left, self._rows, self.refused = _PICTURE_BYTES, _PAGE_ROWS, 0

    def rows(self, table: Table) -> Sequence[Sequence[Cell]]:
        shown = table.rows[: max(min(self._rows, _TABLE_ROWS), _LEAST_ROWS)]
        self._rows -= len(shown)
        return shown

    def admits(self, gallery: Gallery) -> bool:
        size = sum(len(picture.source) for picture in gallery.pictures)
        if size > self._left:
            self.refused += 1
            return False
        self._left -= size
        return True


def _shown(value: Any) -> Any:
    return printable(value) if type(value) is str and not value.isprintable() else value


@cache
def _page_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": cell_text, "number": cell_number, "colour": css_colour, "place": _place}
    environment.filters |= {"span": _span, "widths": _widths, "kind": lambda block: type(block).__name__}
    return environment.get_template("page.html")


def render_page(page: Page) -> str:
    return _page_template().render(page=page, allowance=_Allowance())


def write_page(path: Path, page: Page) -> Path:
    write_text(path, render_page(page))
    return path
