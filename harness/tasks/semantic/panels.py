"""A semantic example as pictures, to set beside other runs'."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from ...render.figures import css_colour, open_thumbnail
from ...render.panels import Panels
from ...results.examples import Example
from ...schema import LabelDescription

IGNORED_COLOUR = (0, 0, 0)


def class_colours(labels: LabelDescription) -> tuple[list[str], np.ndarray]:
    """The name and the colour of each index, that of ignored pixels included."""
    return [*labels["names"], "ignored"], np.array([*labels["colours"], IGNORED_COLOUR], np.uint8)


def class_indices(layer: Image.Image, labels: LabelDescription) -> np.ndarray:
    return np.minimum(np.asarray(layer, np.int64), len(labels["names"]))


def example_panels(example: Example, folder: Path, labels: LabelDescription) -> Panels:
    layers = {layer: open_thumbnail(folder, name) for layer, name in example["files"].items()}
    names, colours = class_colours(labels)
    truth, prediction = class_indices(layers["truth"], labels), class_indices(layers["prediction"], labels)
    pixels = np.bincount(np.concatenate([truth.ravel(), prediction.ravel()]))
    legend = Counter({(names[index], css_colour(colours[index])): int(pixels[index]) for index in pixels.nonzero()[0]})
    return Panels(layers.get("image"), Image.fromarray(colours[truth]), Image.fromarray(colours[prediction]), legend)
