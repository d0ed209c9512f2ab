"""An instance example as pictures, coloured by what became of each object and detection."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...render.figures import BLUE, GREEN, GREY, INK, PURPLE, SKY, VERMILION, open_thumbnail, rgb
from ...render.overlays import overlay
from ...render.panels import Panels
from ...results.examples import Example

YELLOW = "#f0e442"
STATUS_STYLES = {
    "found": ("right", BLUE),
    "correct": ("right", BLUE),
    "missed": ("missed", VERMILION),
    "no_label": ("on background", YELLOW),
    "poor_outline": ("poor outline", PURPLE),
    "wrong_class": ("wrong class", GREEN),
    "duplicate": ("duplicate", "#ffffff"),
    "crowd": ("crowd, not scored", GREY),
    "in_crowd": ("crowd, not scored", GREY),
}
"""What became of an object or a detection: its name in words, and its colour."""
_LABELLED = ("labelled object", SKY)


def with_regions(photo: np.ndarray, ids: np.ndarray, colours: Sequence[str | None], fill: float = 0.4) -> np.ndarray:
    return overlay(photo, ids, [rgb(colour) if colour else None for colour in colours], fill, outline=2)


def load_layers(example: Example, folder: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The photo, or a dark background where there is none, and the id maps."""
    layers = {layer: open_thumbnail(folder, name) for layer, name in example["files"].items()}
    width, height = layers["prediction"].size
    # Enlarged first, so that the outlines of a small image stay thin.
    factor = max(400 // max(width, height), 1)
    size = (width * factor, height * factor)
    photo = layers.pop("image", Image.new("RGB", size, INK)).convert("RGB").resize(size, Image.Resampling.BICUBIC)
    id_maps = {layer: np.asarray(ids.resize(size, Image.Resampling.NEAREST)) for layer, ids in layers.items()}
    return np.asarray(photo), id_maps


def dim(photo: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(photo).convert("L").point(lambda value: value * 3 // 4).convert("RGB"))


def example_panels(example: Example, folder: Path) -> Panels:
    """The truth is drawn in one colour, and the objects that this run missed beneath its detections."""
    photo, id_maps = load_layers(example, folder)
    legend: Counter[tuple[str, str]] = Counter()

    def painted(background: np.ndarray, layer: str, styles: Sequence[tuple[str, str] | None]) -> np.ndarray:
        legend.update(filter(None, styles))
        return with_regions(background, id_maps[layer], [style[1] if style else None for style in styles])

    dimmed, objects = dim(photo), example["truth_status"]
    truth = painted(dimmed, "truth", [STATUS_STYLES[status] if status == "crowd" else _LABELLED for status in objects])
    missed = painted(dimmed, "truth", [STATUS_STYLES[status] if status == "missed" else None for status in objects])
    prediction = painted(missed, "prediction", [STATUS_STYLES.get(status) for status in example["prediction_status"]])
    image = Image.fromarray(photo) if "image" in example["files"] else None
    return Panels(image, Image.fromarray(truth), Image.fromarray(prediction), legend, are_photos=True)
