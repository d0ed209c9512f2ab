"""Figures as PDF, SVG and PNG files, at the size at which a paper prints them."""

import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..files import atomic_file
from .figures import MISSING_GLYPH, Drawing, draw_figure, plot_style

COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75
"""In inches, of a two-column paper."""
FORMATS: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
"""Each with the metadata to leave out, so that the same runs give the same bytes."""
_FONT_SCALE, _MIN_FONT_SCALE = 0.72, 0.55
_MIN_NOMINAL_HEIGHT = 3.2


def file_stem(text: str) -> str:
    """A name that is safe in any file system and in LaTeX. It may be empty."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:60].strip("-")


@contextmanager
def print_style(font_scale: float = _FONT_SCALE) -> Iterator[None]:
    sizes = {"font.size": 10, "axes.titlesize": 10, "legend.fontsize": 9, "axes.labelpad": 4}
    sizes |= {f"{axis}tick.major.{part}": 3 for axis in "xy" for part in ("size", "pad")}
    widths = dict.fromkeys(["axes.linewidth", "grid.linewidth", "xtick.major.width", "ytick.major.width"], 0.6)
    scaled = {key: size * font_scale for key, size in sizes.items()}
    # Publishers refuse matplotlib's default, Type 3 fonts.
    with plot_style({**scaled, **widths, "pdf.fonttype": 42, "savefig.dpi": 300, "savefig.bbox": "standard"}):
        yield


def save_figure(figure: Any, stem: Path) -> bool:
    """Write each format, within `print_style`. Returns whether the font had every character."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", MISSING_GLYPH)
        for extension, metadata in FORMATS.items():
            with atomic_file(stem.with_name(f"{stem.name}.{extension}")) as file:
                figure.savefig(file, format=extension, metadata=metadata)
    return not any(re.match(MISSING_GLYPH, str(warning.message)) for warning in caught)


def _min_width(drawing: Drawing) -> float:
    """A grid of panels has little room to spare."""
    return drawing.min_width or (0.85 * drawing.size[0] if drawing.layout else 1)


def spans_page(drawing: Drawing) -> bool:
    """Whether its text would be too small to read in one column."""
    return _min_width(drawing) * _MIN_FONT_SCALE > COLUMN_WIDTH


def save_drawing(drawing: Drawing, stem: Path) -> bool:
    """Write a report's plot for a paper. Returns whether the font had every character."""
    width = PAGE_WIDTH if spans_page(drawing) else COLUMN_WIDTH
    scale = min(_FONT_SCALE, width / _min_width(drawing))
    height = max(width * drawing.size[1] / drawing.size[0], _MIN_NOMINAL_HEIGHT * scale)
    with print_style(scale):
        figure = draw_figure(drawing, (width, height))
        # These have sizes of their own, which the style does not reach.
        for axes in figure.axes:
            for text in axes.texts:
                text.set_fontsize(text.get_fontsize() * scale)
            for line in axes.lines:
                line.set(linewidth=line.get_linewidth() * scale, markersize=line.get_markersize() * scale)
            for collection in axes.collections:
                if hasattr(collection, "get_sizes"):
                    collection.set_sizes(collection.get_sizes() * scale**2)
        return save_figure(figure, stem)
