"""Generated aerial tiles in the layout of LoveDA, and a stand-in for pairs made by a diffusion model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import UserError
from .drawing import blur, noise_patch, to_uint8
from .folder import require_at_least, save_png, write_generated
from .landcover_tile import RURAL, URBAN, Cover, Landscape, draw_tile

DOMAINS = {"Rural": RURAL, "Urban": URBAN}
OFFICIAL_IDS = {
    "Train": {"Rural": range(1366), "Urban": range(1366, 2522)},
    "Val": {"Rural": range(2522, 3514), "Urban": range(3514, 4191)},
    "Test": {"Rural": range(4191, 5167), "Urban": range(5167, 5987)},
}


def draw_landcover(
    root: str | Path, *, tiles: int | tuple[int, int, int] = (64, 32, 8), size: int = 128, seed: int = 0
) -> Path:
    """Write `{Train,Val,Test}/{Rural,Urban}/{images_png,masks_png}/<id>.png` under `root`, and return `root`.

    `tiles` counts each domain: one number for all splits, or one each for Train, Val and Test.
    Test has no masks.
    """
    require_at_least(0, tiles=tiles, seed=seed)
    require_at_least(16, size=size)
    counts = dict(zip(OFFICIAL_IDS, np.broadcast_to(tiles, 3), strict=True))
    for split, ids in OFFICIAL_IDS.items():
        available = len(ids["Urban"])
        if counts[split] > available:
            raise UserError(f"LoveDA's {split} split has ids for {available} Urban tiles. Ask for no more tiles.")

    def fill(folder: Path) -> None:
        for split, ids in OFFICIAL_IDS.items():
            for domain, land in DOMAINS.items():
                for number in ids[domain][: counts[split]]:
                    image, mask = _draw_survey_tile(np.random.default_rng([seed, number]), land, size)
                    save_png(to_uint8(image), folder / split / domain / "images_png" / f"{number}.png")
                    if split != "Test":
                        save_png(mask, folder / split / domain / "masks_png" / f"{number}.png")

    return write_generated(root, fill)


def _draw_survey_tile(rng: np.random.Generator, land: Landscape, size: int) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask. One in ten lies at the edge of the survey, and has no data on its right."""
    image, mask = draw_tile(rng, land, size)
    if rng.random() < 0.1:
        edge = rng.integers(size * 3 // 4, size)
        image[:, edge:] = 0
        mask[:, edge:] = Cover.NO_DATA
    return image, mask


def draw_synthetic_pairs(root: str | Path, *, count: int = 128, size: int = 128, seed: int = 1) -> Path:
    """Write `images/<id>.png`, `masks/<id>.png` and `metadata.csv` under `root`, and return `root`.

    The domains alternate. Road and barren are commoner than in `draw_landcover`, and the images are
    softer and more vivid.
    """
    require_at_least(1, count=count)
    require_at_least(0, seed=seed)
    require_at_least(16, size=size)
    domains = [(domain.lower(), _rich_in_tail_classes(land)) for domain, land in DOMAINS.items()]

    def fill(folder: Path) -> None:
        rows = ["id,domain"]
        for number in range(count):
            domain, land = domains[number % 2]
            rng = np.random.default_rng([seed, number, 1])  # never a real tile's stream, even at its seed
            image, mask = draw_tile(rng, land, size)
            image = 0.6 * image + 0.4 * blur(image, 3)
            image += 0.15 * (image - image.mean(axis=2, keepdims=True))
            image += 0.012 * np.stack([noise_patch(rng, mask.shape, 48) for _ in range(3)], axis=2)
            name = f"pair_{number:05d}"
            save_png(to_uint8(image), folder / "images" / f"{name}.png")
            save_png(mask, folder / "masks" / f"{name}.png")
            rows.append(f"{name},{domain}")
        (folder / "metadata.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")

    return write_generated(root, fill)


def _rich_in_tail_classes(land: Landscape) -> Landscape:
    return replace(land, plots={**land.plots, Cover.BARREN: 0.28}, road_chance=0.95)
