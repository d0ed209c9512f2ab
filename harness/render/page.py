"""A self-contained HTML page, built from sections of text, tables and pictures. All text is escaped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files import write_text
from .figures import Picture, css_colour
from .formatting import printable
from .image_table import EncodedTable, ImageTable, encode_within
from .table import Cell, Score, Table, cell_number, cell_text

if TYPE_CHECKING:
    from jinja2 import Template

MASK_OPACITY = 0.55
"""For a map of classes over its photo."""

# What one page may hold, so that it can be mailed.
_MAX_DATA_BYTES = 6_500_000
"""Of pictures and the table of images together."""
_MAX_IMAGE_TABLE_BYTES = 3_500_000
_LABEL_BYTES = 80
_MAX_PAGE_ROWS = 2500
_MAX_TABLE_ROWS = 1000
_MIN_TABLE_ROWS = 5


@dataclass(frozen=True)
class Columns:
    """Blocks side by side."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class PictureLabels:
    """Texts over a picture. They stay text, so they are sharp at any size and in any script."""

    size: tuple[float, float]
    """The picture's width and height."""
    entries: Sequence[tuple[float, float, str]]
    """The x and y of each text's middle, and the text."""


@dataclass(frozen=True)
class Gallery:
    """Pictures in a grid, each with its caption. A click opens one large."""

    pictures: Sequence[Picture]
    title: str = ""
    columns: int = 4
    legend: Sequence[tuple[str, Sequence[int] | str]] = ()
    """Names and their colours."""
    image_id: str | None = None
    """Set if the pictures are layers of one image. They then open together, also from the table of images."""
    overlay_opacity: float | None = None
    """Set if the first of the layers is the photo, over which the others open."""
    labels: Mapping[str, PictureLabels] = field(default_factory=dict)
    """By the caption of their picture."""


@dataclass(frozen=True)
class Facts:
    """Terms and their values."""

    entries: Sequence[tuple[str, str]]


Block = str | Table | ImageTable | Picture | Columns | Gallery | Facts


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


def _bar_span(table: Table) -> tuple[float, float]:
    """The ends of the axis that a table's bars share. Differences get zero in the middle."""
    cells = [row[table.bar or 0] for row in table.rows]
    scores = [cell for cell in cells if isinstance(cell, Score)]
    values = [value for score in scores for value in (score.value, score.low, score.high)]
    magnitudes = [abs(value) for value in values if value is not None and math.isfinite(value)]
    limit = max(magnitudes, default=0) or 0.01
    if any(score.signed for score in scores):
        return -limit, limit
    return 0, max(limit, 1)


def _axis_label(end: float, table: Table) -> str:
    """An end of an axis of differences, in the unit and with the digits of the table's own."""
    score = next(cell for row in table.rows if isinstance(cell := row[table.bar or 0], Score))
    return replace(score, value=end).number


def _interval_widths(table: Table) -> list[int]:
    """The longest interval of each column, by which the numbers before them line up."""
    columns = zip(*table.rows, strict=True)
    return [max(len(cell.interval) if isinstance(cell, Score) else 0 for cell in column) for column in columns]


def _position_on_axis(value: float, span: tuple[float, float]) -> float:
    """In percent of the axis's length."""
    return round(100 * (value - span[0]) / (span[1] - span[0]), 1)


class _SizeBudget:
    """The bytes of pictures and data, and the table rows, that a page may still take."""

    def __init__(self) -> None:
        self._bytes_left = _MAX_DATA_BYTES
        self._rows_left = _MAX_PAGE_ROWS
        self.omitted_galleries = self.shown_pictures = 0

    def take_rows(self, table: Table) -> Sequence[Sequence[Cell]]:
        """Return the rows that fit, and count them against the budget."""
        limit = max(min(self._rows_left, _MAX_TABLE_ROWS), _MIN_TABLE_ROWS)
        rows = table.rows[:limit]
        self._rows_left -= len(rows)
        return rows

    def take_image_table(self, table: ImageTable) -> EncodedTable:
        encoded = encode_within(table, min(self._bytes_left, _MAX_IMAGE_TABLE_BYTES))
        self._bytes_left -= encoded.size
        return encoded

    def take_gallery(self, gallery: Gallery) -> bool:
        """Return whether the gallery fits, and if so count it against the budget."""
        size = sum(len(picture.source) for picture in gallery.pictures)
        size += sum(_LABEL_BYTES + len(text) for labels in gallery.labels.values() for *_, text in labels.entries)
        if size > self._bytes_left:
            self.omitted_galleries += 1
            return False
        self._bytes_left -= size
        self.shown_pictures += len(gallery.pictures)
        return True


def _escape_control_characters(value: Any) -> Any:
    # Jinja's `Markup`, a subclass of `str`, is HTML that a macro has already rendered.
    return printable(value) if type(value) is str and not value.isprintable() else value


@cache
def _page_template() -> "Template":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "text": cell_text,
        "number": cell_number,
        "colour": css_colour,
        "place": _position_on_axis,
        "span": _bar_span,
        "axis_label": _axis_label,
        "widths": _interval_widths,
        "kind": lambda block: type(block).__name__,
    }
    return environment.get_template("page.html")


def render_page(page: Page) -> str:
    return _page_template().render(page=page, budget=_SizeBudget())


def write_page(path: Path, page: Page) -> Path:
    write_text(path, render_page(page))
    return path
