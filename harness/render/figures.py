"""Plots and pictures as data URIs, for embedding in a page."""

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


def _data_uri(image_format: str, content: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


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
        width, height = size
        figure.subplots_adjust(
            left=0.68 / width, bottom=0.55 / height, right=1 - 0.2 / width, top=1 - 0.3 / height, wspace=0.25
        )
        draw(figure.subplots(**layout))
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(_data_uri("svg+xml", content.getvalue()), caption)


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
