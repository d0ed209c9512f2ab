"""Plots and pictures as data URIs, for embedding in a page. `figure_files` draws the same plots for a paper."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import UserError
from ..files import read_bytes
from .formatting import printable

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY = "#1c2430", "#8a94a1"
HALF, FULL = (5.4, 3.6), (11.0, 3.8)
"""Sizes in inches, for two plots side by side and for one across the page."""
MISSING_GLYPH = "Glyph .* missing|Matplotlib currently does not support"

_STYLE: Any = {
    "font.size": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica Neue", "Arial"],
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "segharness",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.titlesize": 10,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecf0",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@dataclass(frozen=True)
class Drawing:
    """How to draw a plot, at any size."""

    draw: Callable[[Any], object]
    size: tuple[float, float]
    layout: Mapping[str, Any]
    name: str
    min_width: float


@dataclass(frozen=True)
class Picture:
    source: str
    """A data URI."""
    caption: str = ""
    drawing: Drawing | None = None


def _data_uri(image_format: str, content: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


@contextmanager
def plot_style(changes: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Within the block, no text is read as TeX."""
    import matplotlib
    from matplotlib.rcsetup import cycler

    style: Any = {**_STYLE, "axes.prop_cycle": cycler("color", COLOURS), **(changes or {})}
    with matplotlib.rc_context(style):
        yield


def font_scale() -> float:
    """The size of the text that is being drawn, relative to a report's."""
    import matplotlib

    return matplotlib.rcParams["font.size"] / _STYLE["font.size"]


def nominal_size(figure: Any) -> tuple[float, float]:
    """The figure's width and height in inches, were it enlarged until its text is as large as a report's."""
    width, height = figure.get_size_inches() / font_scale()
    return width, height


def draw_figure(drawing: Drawing, size: tuple[float, float]) -> Any:
    """Call it, and save the figure, within `plot_style`."""
    from matplotlib.figure import Figure

    figure = Figure(size)
    # Fixed margins, since a layout engine draws everything twice. `draw` may widen them.
    width, height = nominal_size(figure)
    figure.subplots_adjust(
        left=0.68 / width, bottom=0.55 / height, right=1 - 0.2 / width, top=1 - 0.3 / height, wspace=0.25
    )
    drawing.draw(figure.subplots(**drawing.layout))
    return figure


def plot(
    draw: Callable[[Any], object],
    caption: str,
    size: tuple[float, float] = HALF,
    name: str = "",
    min_width: float = 0,
    **layout: Any,
) -> Picture:
    """`draw` gets matplotlib axes, or an array of them if `layout` has `ncols` or `nrows`.

    For `segharness export`, `name` names the plot's files, and `min_width` is the least nominal width that holds it.
    """
    drawing = Drawing(draw, size, layout, name, min_width)
    with plot_style(), warnings.catch_warnings():
        # The browser draws the text, with fonts that matplotlib need not have.
        warnings.filterwarnings("ignore", MISSING_GLYPH)
        content = io.BytesIO()
        draw_figure(drawing, size).savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(_data_uri("svg+xml", content.getvalue()), caption, drawing)


def clip_score_axis(axes: Any, highest: float = 100) -> None:
    """Keep the margins of the y axis within what a score can be."""
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, highest))


def add_legend(owner: Any, handles: Sequence[Any], names: Sequence[str], **options: Any) -> Any:
    """A legend of users' names. Given as labels, those that begin with `_` would be left out before matplotlib 3.10."""
    legend = owner.legend(handles, ["name"] * len(names), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    return legend


def add_legend_above(axes: Any, handles: Sequence[Any], names: Sequence[str]) -> None:
    """In as many columns as fit. Above the plot, the legend's markers are not taken for points."""
    width, height = nominal_size(axes.figure)
    columns = min(max(int((width - 0.9) / (0.5 + 0.075 * max(map(len, names)))), 1), len(names))
    axes.figure.subplots_adjust(top=1 - (0.15 + 0.19 * ceil(len(names) / columns)) / height)
    spacing = {"borderpad": 0, "handletextpad": 0.3, "handlelength": 1.4, "columnspacing": 1}
    add_legend(axes, handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **spacing)


def picture(image: Image.Image, caption: str = "", photo: bool = False) -> Picture:
    """A photo is stored as JPEG, and anything else as PNG."""
    image_format = "png"
    if photo:
        image, image_format = image.convert("RGB"), "jpeg"
    content = io.BytesIO()
    image.save(content, image_format, quality=85)
    return Picture(_data_uri(image_format, content.getvalue()), caption)


def open_thumbnail(folder: Path, name: str) -> Image.Image:
    """Read a run's thumbnail. The folder may be someone else's, so `name` is kept from leading out of it."""
    path = folder / Path(name).name
    try:
        image = Image.open(io.BytesIO(read_bytes(path)), formats=["PNG", "JPEG"])
        image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged. Copy it again, or remove {folder} to go without examples.") from error
    return image


def shorten_label(name: str, max_length: int = 28) -> str:
    """Shorten a name to one line that fits a plot's label."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= max_length else f"{name[: max_length - 1]}…"


def css_colour(colour: Sequence[int] | str) -> str:
    return colour if isinstance(colour, str) else "#{:02x}{:02x}{:02x}".format(*map(int, colour))


def rgb(colour: str) -> tuple[int, ...]:
    """Parse `#rrggbb`."""
    return tuple(bytes.fromhex(colour.removeprefix("#")))
