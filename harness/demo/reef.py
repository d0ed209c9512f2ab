"""Generated reef scenes, in the folders and class ids of Coralscapes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from . import reef_life as life
from .drawing import rgb
from .folder import require_at_least, save_png, write_generated
from .reef_camera import FOCAL_LENGTH, Water, render_scene
from .reef_life import Label, SceneObject

SPLITS = ("train", "val", "test")
OPEN_SEA, LAGOON = rgb("0a62b4", "1ca6a4")
# How each kind of colony grows, and its share of all colonies.
CORALS = {
    Label.BRANCHING_ALIVE: (life.branching, 0.32),
    Label.MASSIVE_ALIVE: (life.massive, 0.25),
    Label.MEANDERING_ALIVE: (life.meandering, 0.12),
    Label.TABLE_ACROPORA_ALIVE: (life.table, 0.09),
    Label.MASSIVE_BLEACHED: (life.massive, 0.08),
    Label.BRANCHING_DEAD: (life.branching, 0.09),
    Label.BRANCHING_BLEACHED: (life.branching, 0.05),
}


@dataclass(frozen=True)
class Site:
    water: Water
    coral_shares: np.ndarray
    outcrops: int
    rubble_heaps: float


def draw_reef(
    root: str | Path,
    *,
    sites: int | tuple[int, int, int] = (6, 2, 5),
    frames_per_site: int | tuple[int, int, int] = (8, 4, 8),
    size: tuple[int, int] = (256, 512),
    seed: int = 0,
) -> Path:
    """Write `{leftImg8bit,gtFine}/{train,val,test}/siteN/*.png` under `root`, and return `root`.

    `sites` and `frames_per_site` are one number for all splits, or one each for train, val and test.
    `size` is height and width. Sites are numbered from 1, through the splits.
    """
    require_at_least(0, sites=sites, seed=seed)
    require_at_least(1, frames_per_site=frames_per_site)
    require_at_least(16, size=size)
    frames = dict(zip(SPLITS, np.broadcast_to(frames_per_site, 3), strict=True))

    def fill(folder: Path) -> None:
        for number, split in enumerate(np.repeat(SPLITS, sites), start=1):
            site = _choose_site(number, seed)
            for frame in range(frames[split]):
                rng = np.random.default_rng([seed, number, frame + 1])
                image, mask = render_scene(rng, _populate(rng, site), site.water, size)
                stem = f"{split}/site{number}/site{number}_000001_{frame:06d}"
                save_png(image, folder / "leftImg8bit" / f"{stem}_leftImg8bit.png")
                save_png(mask, folder / "gtFine" / f"{stem}_gtFine.png")

    return write_generated(root, fill)


def _choose_site(number: int, seed: int) -> Site:
    rng = np.random.default_rng([seed, number])
    greenness = (number * 0.618 + rng.uniform(0, 0.1)) % 1  # golden-ratio steps spread even a few sites
    water = Water(
        colour=OPEN_SEA + (LAGOON - OPEN_SEA) * greenness,
        visibility=rng.uniform(6.6, 8.2) - 1.2 * greenness,
        sunshine=rng.uniform(0.35, 0.8),
        sand=rgb("e8d4ac")[0] * rng.uniform(0.9, 1.02) * rng.uniform(0.97, 1.03, 3),
    )
    shares = rng.dirichlet([22 * share for _, share in CORALS.values()])
    return Site(water, shares, outcrops=int(rng.integers(11, 16)), rubble_heaps=rng.uniform(1, 3.5))


def _populate(rng: Generator, site: Site) -> list[SceneObject]:
    """Rocky outcrops with corals on and around them, and sand and rubble in between."""

    def ground_point_in_view(near: float, far: float) -> np.ndarray:
        z = rng.uniform(near, far)
        return np.array([rng.uniform(-0.55, 0.55) * z / FOCAL_LENGTH, 0, z])

    objects = []
    for distance in np.geomspace(2.1, 1.2 * site.water.visibility, site.outcrops):
        position = ground_point_in_view(distance, distance + 0.3)
        size = rng.uniform(0.2, 0.33) + 0.055 * distance
        objects.append(life.rock(rng, position, size))
        for number in range(rng.integers(2, 5)):
            objects.append(_coral(rng, site, position, size, distance, on_top=number == 0))
    for _ in range(rng.poisson(site.rubble_heaps)):
        objects.append(life.rubble(rng, ground_point_in_view(1.8, 4), rng.uniform(0.3, 0.6)))
    for _ in range(rng.poisson(1)):
        objects.append(life.rock(rng, ground_point_in_view(1.8, 4), rng.uniform(0.07, 0.13), Label.UNLABELLED))
    for count in rng.choice([1, 2, 3, 6, 10], rng.integers(1, 3)):
        objects.append(life.school(rng, ground_point_in_view(1.9, 3.2) * (0.7, 1, 1) + life.UP * 0.9, count))
    if rng.random() < 0.6:
        objects.append(life.transect_line(rng))
    return objects


def _coral(
    rng: Generator, site: Site, rock_position: np.ndarray, rock_size: float, distance: float, on_top: bool
) -> SceneObject:
    """A colony on top of a rock or beside it. Its size grows with the rock's `distance` from the camera."""
    angle = rng.uniform(0.8, 2.2) * np.pi
    if on_top:
        reach, height = 0.3, 0.7
    else:
        reach, height = rng.uniform(0.9, 1.6), 0
    offset = np.array([1.2 * reach * np.cos(angle), height, reach * np.sin(angle)])
    label = list(CORALS)[rng.choice(len(CORALS), p=site.coral_shares)]
    grow, _ = CORALS[label]
    size = rng.uniform(0.17, 0.3) + 0.016 * distance
    return grow(rng, rock_position + rock_size * offset, size, label)
