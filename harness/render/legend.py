"""A caption and a legend below a picture."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from .figures import INK, shorten_label
from .overlays import Colour

_ROWS = 3
_LEAST_WIDTH = 480


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def with_legend(picture: Image.Image, caption: str, entries: Sequence[tuple[str, str, Colour]]) -> Image.Image:
    """Each entry is a name, its amount and its colour. The result's size does not depend on them, as a video needs."""
    width = max(picture.width, _LEAST_WIDTH)
    size = max(min(max(picture.size) // 64, width // 36), 11)
    font, line, margin = _font(size), size * 3 // 2, size // 2
    sheet = Image.new("RGB", (width, picture.height + (1 + _ROWS) * line + 2 * margin), "white")
    sheet.paste(picture)
    draw, top = ImageDraw.Draw(sheet), picture.height + margin
    draw.text((margin, top), shorten_label(caption, 100), INK, font)
    left, row = float(margin), 1
    for position, (name, amount, colour) in enumerate(entries):
        text = f"{shorten_label(name)} {amount}"
        length = line + font.getlength(text)
        # The last row keeps room to say what is left out.
        if left + length > width - margin - (6 * size if row == _ROWS else 0):
            if row == _ROWS:
                draw.text((left, top + row * line), f"+{len(entries) - position} more", INK, font)
                break
            left, row = margin, row + 1
        y = top + row * line
        draw.rectangle((left, y + 1, left + size, y + 1 + size), tuple(colour), INK)
        draw.text((left + line, y), text, INK, font)
        left += length + size
    return sheet
