"""Plots and pictures, as data that a page holds within itself."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
class Picture:
    source: str
    """A data URI."""
    caption: str = ""


def _data(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def plot(draw: Callable[[Any], object], caption: str, size: tuple[float, float] = HALF, **layout: Any) -> Picture:
    """`draw` gets matplotlib axes, or an array of them if `layout` has `ncols` or `nrows`. No text is read as TeX."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    cycle = cycler("color", COLOURS)
    with matplotlib.rc_context({**_STYLE, "axes.prop_cycle": cycle}), warnings.catch_warnings():
        # The browser draws the text, with fonts that matplotlib need not have.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size)
        # Fixed margins, since a layout engine draws everything twice. `draw` may widen them.
        figure.subplots_adjust(0.68 / size[0], 0.55 / size[1], 1 - 0.2 / size[0], 1 - 0.3 / size[1], wspace=0.25)
        draw(figure.subplots(**layout))
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(_data("svg+xml", content.getvalue()), caption)


def picture(image: Image.Image, caption: str = "", photo: bool = False) -> Picture:
    """A photo is stored as JPEG, and anything else as PNG."""
    content, kind = io.BytesIO(), "jpeg" if photo else "png"
    (image.convert("RGB") if photo else image).save(content, kind, quality=85)
    return Picture(_data(kind, content.getvalue()), caption)


def open_picture(folder: Path, name: str) -> Image.Image:
    """A thumbnail of a run. The folder may be someone else's, so a name cannot lead out of it."""
    path = folder / Path(name).name
    try:
        image = Image.open(io.BytesIO(read_bytes(path)), formats=["PNG", "JPEG"])
        image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged. Copy it again, or remove {folder} to go without examples.") from error
    return image


def short(name: str, most: int = 28) -> str:
    """A name as a label in a plot."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= most else f"{name[: most - 1]}…"


def css_colour(colour: Sequence[int] | str) -> str:
    return colour if isinstance(colour, str) else "#{:02x}{:02x}{:02x}".format(*map(int, colour))


def rgb(colour: str) -> tuple[int, ...]:
    """From `#rrggbb`."""
    return tuple(bytes.fromhex(colour.removeprefix("#")))
