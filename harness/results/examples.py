"""Which images a run keeps thumbnails of, and where."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from PIL import Image

from ..files import atomic_file, read_json, write_json

LONGEST_SIDE = 512
RANKS = ("worst", "median", "best")


class Example(TypedDict):
    """An entry of `examples/index.json`."""

    id: str
    rank: str
    """One of `RANKS`, or `review` for a crop around a detection that touches no label."""
    score: float
    files: dict[str, str]
    """The file name of each layer: `image`, `truth` or `prediction`."""
    truth_status: NotRequired[list[str]]
    """What became of each object of an instance run."""
    prediction_status: NotRequired[list[str]]
    """What became of each detection."""
    matches: NotRequired[Any]
    """The image's match record, from which rescoring gets the statuses."""
    detection: NotRequired[int]
    """The index of a cropped detection within its image."""


def pick_examples(image_scores: Sequence[float], per_rank: int) -> list[tuple[str, int]]:
    """The worst, median and best images, as (rank, index), from low to high. No image is picked twice."""
    scores = np.asarray(image_scores, np.float64)
    order = [int(index) for index in np.argsort(scores, kind="stable") if not np.isnan(scores[index])]
    per_end = min(per_rank, (len(order) + 1) // 3)
    best_start = len(order) - per_end
    worst, middle, best = order[:per_end], order[per_end:best_start], order[best_start:]
    median_start = max(len(middle) - per_rank, 0) // 2
    median = middle[median_start : median_start + per_rank]
    return [(rank, index) for rank, indices in zip(RANKS, (worst, median, best), strict=True) for index in indices]


def thumbnail(pixels: np.ndarray) -> Image.Image:
    """Shrink an RGB image smoothly, or a map of indices without mixing them."""
    is_photo = pixels.ndim == 3
    picture = Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.astype(np.uint16))
    scale = min(LONGEST_SIDE / max(picture.size), 1)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BOX if is_photo else Image.Resampling.NEAREST)


def save_pictures(folder: Path, stem: str, pictures: Mapping[str, Image.Image]) -> dict[str, str]:
    """Write the layer `image` as JPEG and the others as PNG. Returns each layer's file name."""
    names = {}
    for layer, picture in pictures.items():
        extension, image_format = ("jpg", "JPEG") if layer == "image" else ("png", "PNG")
        names[layer] = f"{stem}-{layer}.{extension}"
        with atomic_file(folder / names[layer]) as file:
            picture.save(file, image_format, quality=88)
    return names


def write_examples(folder: Path, examples: Sequence[Example]) -> None:
    write_json(folder / "index.json", list(examples))


def load_examples(folder: Path) -> list[Example]:
    index_file = folder / "index.json"
    return read_json(index_file) if index_file.is_file() else []
