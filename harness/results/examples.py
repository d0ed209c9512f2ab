"""Which images a run keeps thumbnails of, and where."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..files import atomic_file, read_json, write_json

LONGEST_SIDE = 512
RANKS = ("worst", "median", "best")


def pick_examples(image_scores: Sequence[float], each: int) -> list[tuple[str, int]]:
    """The worst, median and best images, as (rank, index), from low to high. None is picked twice."""
    scores = np.asarray(image_scores, np.float64)
    order = [int(i) for i in np.argsort(scores, kind="stable") if not np.isnan(scores[i])]
    ends = min(each, (len(order) + 1) // 3)
    rest = order[ends : len(order) - ends]
    start = max(len(rest) - each, 0) // 2
    chosen = (order[:ends], rest[start : start + each], order[len(order) - ends :])
    return [(rank, index) for rank, indices in zip(RANKS, chosen, strict=True) for index in indices]


def thumbnail(pixels: np.ndarray) -> Image.Image:
    """Shrink an RGB image smoothly, or a map of indices without mixing them."""
    photo = pixels.ndim == 3
    picture = Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.astype(np.uint16))
    scale = min(LONGEST_SIDE / max(picture.size), 1)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BOX if photo else Image.Resampling.NEAREST)


def save_pictures(folder: Path, stem: str, pictures: Mapping[str, Image.Image]) -> dict[str, str]:
    """Write `image` as JPEG and the other parts as PNG. Returns each part's file name."""
    names = {part: f"{stem}-{part}.{'jpg' if part == 'image' else 'png'}" for part in pictures}
    for part, picture in pictures.items():
        with atomic_file(folder / names[part]) as file:
            picture.save(file, "JPEG" if part == "image" else "PNG", quality=88)
    return names


def write_examples(folder: Path, examples: Sequence[Mapping[str, Any]]) -> None:
    """Each entry has `id`, `rank`, `score` and `files`."""
    write_json(folder / "index.json", list(examples))


def load_examples(folder: Path) -> list[dict[str, Any]]:
    return read_json(folder / "index.json") if (folder / "index.json").is_file() else []
