"""The class and score that an example's picture shows on each object and detection."""

from collections.abc import Sequence

import numpy as np

from ...render.figures import shorten_label
from ...results.examples import Example
from ...schema import RunProtocol
from ...scores.matching import MatchSettings

Label = tuple[float, float, str]
_MAX_LABELS = 300


def label_texts(example: Example, layer: str, protocol: RunProtocol) -> list[str]:
    """One for each region of the layer `truth` or `prediction`."""
    columns = example["matches"]["objects" if layer == "truth" else "detections"]
    names = [shorten_label(name, 20) for name in protocol["labels"]["names"]]
    ignores_classes = MatchSettings.of(protocol["metrics"]).class_agnostic
    texts = [names[0 if ignores_classes else label] for label in columns["label"]]
    if layer == "truth":
        return texts
    return [f"{name} {score:.2f}" for name, score in zip(texts, columns["score"], strict=True)]


def placed_labels(ids: np.ndarray, texts: Sequence[str], drawn: Sequence[bool]) -> list[Label]:
    """Each at the centroid of what is visible of its region. Id 1 has the first text."""
    rows, columns = np.nonzero(ids)
    regions = ids[rows, columns].astype(np.int64) - 1
    pixels, x_sums, y_sums = (np.bincount(regions, weights, len(texts)) for weights in (None, columns, rows))
    visible = [index for index, is_drawn in enumerate(drawn) if is_drawn and pixels[index]][:_MAX_LABELS]
    return [(x_sums[index] / pixels[index], y_sums[index] / pixels[index], texts[index]) for index in visible]
