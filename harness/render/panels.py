"""One image with its truth and several predictions, side by side."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from .figure_files import COLUMN_WIDTH, PAGE_WIDTH
from .figures import GREY, INK, add_legend, css_colour, shorten_label
from .formatting import image_name

_MAX_COLUMNS, _MAX_LEGEND_ENTRIES = 8, 40
_MAX_HEIGHT, _GAP, _LINE_HEIGHT, _CHARACTER_WIDTH = 7, 0.04, 0.12, 0.058
"""In inches."""


@dataclass(frozen=True)
class Panels:
    """A task's pictures of one example."""

    image: Image.Image | None
    truth: Image.Image
    """The same for every run on these labels."""
    prediction: Image.Image
    legend: Counter[tuple[str, str]]
    """How much of the pictures each name and its colour take."""
    are_photos: bool = False
    """Whether the truth and the prediction are drawn over the image."""


@dataclass(frozen=True)
class Panel:
    title: str
    picture: Image.Image
    is_photo: bool
    score: str = ""


@dataclass(frozen=True)
class PanelRow:
    id: str
    panels: Sequence[Panel]
    legend: Counter[tuple[str, str]]


def legend_of(rows: Sequence[PanelRow]) -> list[tuple[str, str]]:
    """Names and their colours, the commonest first."""
    entries = [entry for entry, _ in sum((row.legend for row in rows), Counter()).most_common()]
    if len(entries) > _MAX_LEGEND_ENTRIES:
        shown = _MAX_LEGEND_ENTRIES - 1
        return [*entries[:shown], (f"and {len(entries) - shown} rarer ones", "#ffffff")]
    return entries


def _draw_legend(figure: Any, entries: Sequence[tuple[str, str]]) -> float:
    """At the foot of the figure. Returns its height in inches."""
    from matplotlib.patches import Patch

    if not entries:
        return 0
    names = [shorten_label(name) for name, _ in entries]
    swatches = [Patch(facecolor=css_colour(colour), edgecolor=GREY, linewidth=0.3) for _, colour in entries]
    entry_width = 0.22 + 0.052 * max(map(len, names))
    lines = math.ceil(len(names) / max(figure.get_figwidth() // entry_width, 1))
    spacing = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.3, "borderaxespad": 0}
    add_legend(figure, swatches, names, loc="lower center", ncols=math.ceil(len(names) / lines), **spacing)
    return 0.08 + lines * _LINE_HEIGHT


def _draw_panel(figure: Any, panel: Panel, box: Sequence[float]) -> Any:
    axes = figure.add_axes(box)
    # Without interpolation, a PDF keeps the very pixels, and no two classes' colours are mixed.
    axes.imshow(panel.picture.convert("RGB"), interpolation="none")
    axes.set(xticks=[], yticks=[])
    # A class may be white.
    axes.spines[:].set(visible=True, linewidth=0.3)
    if panel.score:
        label = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1}
        corner = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right", "va": "bottom"}
        axes.annotate(panel.score, (1, 0), (-2, 2), size="small", color=INK, bbox=label, **corner)
    return axes


def panel_figure(rows: Sequence[PanelRow]) -> Any:
    """A matplotlib figure as wide as a column or a page. Call it within `print_style`. Rows have the same titles."""
    from matplotlib.figure import Figure

    titles = [panel.title for panel in rows[0].panels]
    lines_per_row = math.ceil(len(titles) / _MAX_COLUMNS)
    columns = math.ceil(len(titles) / lines_per_row)
    width = COLUMN_WIDTH if columns <= 3 else PAGE_WIDTH
    figure = Figure((width, 1))
    legend_height = _draw_legend(figure, legend_of(rows))

    # Each image's id stands below its row. The titles stand above the first row, or above all if rows wrap.
    aspects = [row.panels[0].picture.height / row.panels[0].picture.width for row in rows]
    titled_lines = 1 if lines_per_row == 1 else lines_per_row * len(rows)
    text_height = _LINE_HEIGHT * (len(rows) + 2 * titled_lines)
    widest = (width - _GAP * (columns - 1)) / columns
    panel_width = min(widest, max((_MAX_HEIGHT - legend_height - text_height) / (lines_per_row * sum(aspects)), 0.5))
    characters = int(panel_width / _CHARACTER_WIDTH)
    wrapped = [textwrap.wrap(shorten_label(title, 4 * characters), characters) or [""] for title in titles]
    title_height = _LINE_HEIGHT * max(map(len, wrapped)) + _GAP
    pictures_height = lines_per_row * (panel_width * sum(aspects) + _GAP * len(rows))
    height = legend_height + pictures_height + title_height * titled_lines + _LINE_HEIGHT * len(rows)
    figure.set_figheight(height)

    left = (width - columns * (panel_width + _GAP) + _GAP) / 2
    top = height
    for row, aspect in zip(rows, aspects, strict=True):
        has_titles = row is rows[0] or lines_per_row > 1
        for index, panel in enumerate(row.panels):
            if index % columns == 0:
                top -= panel_width * aspect + (title_height if has_titles else 0) + (_GAP if index else 0)
            x = left + index % columns * (panel_width + _GAP)
            axes = _draw_panel(
                figure, panel, [x / width, top / height, panel_width / width, panel_width * aspect / height]
            )
            if has_titles:
                axes.set_title("\n".join(wrapped[index]), pad=2.5)
        name = image_name(shorten_label(row.id, int((width - left) / _CHARACTER_WIDTH) - len(image_name(""))))
        figure.text(left / width, (top - 0.025) / height, name, size="small", va="top")
        top -= _LINE_HEIGHT + _GAP
    return figure
