"""Draws one aerial tile and its LoveDA mask. Lengths are in 128ths of a tile, whatever its size in pixels."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.random import Generator

from .drawing import TILE, draw_spheres, noise, ramp, rgb, texel

SPAN = 128


class Cover(IntEnum):
    NO_DATA = 0
    BACKGROUND = 1
    BUILDING = 2
    ROAD = 3
    WATER = 4
    BARREN = 5
    FOREST = 6
    AGRICULTURE = 7


@dataclass(frozen=True)
class Landscape:
    """What a domain holds, and how it looks."""

    plots: dict[Cover, float]  # the odds of each use of a plot
    woodland: float  # the usual share of a tile
    river_chance: float
    road_chance: float  # for each of two roads
    road_width: float
    house: tuple[float, float]  # the ground that one building takes
    bend: float  # how far plot borders and roads stray from straight lines
    palettes: dict[Cover, np.ndarray]
    haze: np.ndarray


URBAN = Landscape(
    plots={Cover.BUILDING: 0.66, Cover.BACKGROUND: 0.21, Cover.AGRICULTURE: 0.07, Cover.BARREN: 0.06},
    woodland=0.1,
    river_chance=0.6,
    road_chance=0.48,
    road_width=6.5,
    house=(21, 14),
    bend=0,
    palettes={
        Cover.BACKGROUND: rgb("85857a", "7a8070", "8e8a80"),
        Cover.BUILDING: rgb("c9ccd2", "5c86c0", "b4b2b0", "ad6a5a"),
        Cover.ROAD: rgb("55585f", "666870"),
        Cover.WATER: rgb("2c4c62", "345a68"),
        Cover.BARREN: rgb("b8a488", "a89a84"),
        Cover.FOREST: rgb("3a5a42", "446044"),
        Cover.AGRICULTURE: rgb("6c8a60", "7f8e62"),
    },
    haze=rgb("a4b0c8")[0],
)
RURAL = Landscape(
    plots={Cover.BUILDING: 0.14, Cover.BACKGROUND: 0.24, Cover.AGRICULTURE: 0.58, Cover.BARREN: 0.04},
    woodland=0.26,
    river_chance=0.5,
    road_chance=0.36,
    road_width=4,
    house=(14, 11),
    bend=3,
    palettes={
        Cover.BACKGROUND: rgb("7a7c58", "84805e", "6e7856"),
        Cover.BUILDING: rgb("b05e44", "c07858", "5a5858", "bab6ac"),
        Cover.ROAD: rgb("b8b4a6", "9a988e"),
        Cover.WATER: rgb("3c6660", "4c7066"),
        Cover.BARREN: rgb("b89868", "a88c66"),
        Cover.FOREST: rgb("2e5428", "3c5e2a"),
        Cover.AGRICULTURE: rgb("5e9040", "86a048", "a8a458", "4c7e44", "988a5a"),
    },
    haze=rgb("b4b490")[0],
)


class _Tile:
    """An image and a mask that are only ever painted together."""

    def __init__(self, rng: Generator, land: Landscape, size: int) -> None:
        self.rng, self.land, self.size = rng, land, size
        self.image = np.zeros((size, size, 3), np.float32)
        self.mask = np.zeros((size, size), np.uint8)
        self.y, self.x = (np.indices((size, size)) + 0.5) * SPAN / size - SPAN / 2
        turned = (self.x + 1j * self.y) * np.exp(1j * rng.uniform(0, np.pi))
        self.u = turned.real + land.bend * self.noise(130)
        self.v = turned.imag + land.bend * self.noise(130)

    def noise(self, wavelength: float, spread: float = 0.4) -> np.ndarray:
        across, down = self.rng.integers(TILE, 2 * TILE, 2)
        return noise(2 * wavelength, spread).take(texel(2 * self.x + across, 2 * self.y + down))

    def colours(self, cover: Cover, count: int = 1) -> np.ndarray:
        return self.rng.choice(self.land.palettes[cover], count) * self.rng.uniform(0.92, 1.08, (count, 1))

    def paint(self, where: np.ndarray, cover: Cover, colour: np.ndarray, shade: np.ndarray) -> None:
        np.copyto(self.image, colour * shade[..., None], where=where[..., None])
        self.mask[where] = cover

    def cast_shadow(self, of: np.ndarray, length: float) -> None:
        step = max(1, round(length * self.size / SPAN))
        self.image[step:, step:][of[:-step, :-step] & ~of[step:, step:]] *= (0.52, 0.56, 0.64)


def draw_tile(rng: Generator, land: Landscape, size: int) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image from 0 to 1, and a mask with values 1 to 7."""
    tile = _Tile(rng, land, size)
    built_up = _draw_plots(tile)
    wooded = tile.noise(85, 0.7) > 2.1 - 2.6 * np.sqrt(land.woodland * rng.uniform(0.2, 2.2))
    if rng.random() < land.river_chance:
        _draw_river(tile)
    for _ in range(rng.binomial(2, land.road_chance)):
        _draw_road(tile)
    free = ~np.isin(tile.mask, (Cover.WATER, Cover.ROAD))
    _draw_trees(tile, wooded & free, free)
    _draw_buildings(tile, built_up & free & ~wooded)
    veil = rng.uniform(0.04, 0.2)
    image = (tile.image * (1 - veil) + land.haze * veil) * rng.uniform(0.9, 1.1)
    return image + rng.normal(0, 0.012, image.shape), tile.mask


def _draw_plots(tile: _Tile) -> np.ndarray:
    """Cut the land into plots. Returns where it is to be built on."""
    rng, odds = tile.rng, tile.land.plots
    strip = ((tile.v + SPAN) / rng.uniform(28, 44)).astype(int)
    along = (tile.u + SPAN) / rng.uniform(26, 56, 16)[strip]
    plot, count = strip * 16 + along.astype(int), 16 * 16
    use = rng.choice(list(odds), count, p=rng.dirichlet([9 * share for share in odds.values()]))[plot]
    rough = tile.noise(9, 1.0)
    furrows = np.sin(np.where(rng.random(count)[plot] < 0.5, tile.u, tile.v) * rng.uniform(1.3, 2.2))
    shades = {
        Cover.BACKGROUND: 1 + 0.075 * rough,
        Cover.AGRICULTURE: (1 + 0.055 * furrows + 0.015 * rough) * np.where(along % 1 < 0.035, 0.8, 1),
        Cover.BARREN: 1 + 0.07 * tile.noise(18, 1.0),
    }
    for cover, shade in shades.items():
        where = np.where(use == Cover.BUILDING, Cover.BACKGROUND, use) == cover
        tile.paint(where, cover, tile.colours(cover, count)[plot], shade)
    return use == Cover.BUILDING


def _draw_river(tile: _Tile) -> None:
    rng = tile.rng
    meander = 11 * np.sin(tile.x / rng.uniform(18, 40) + rng.uniform(0, 7))
    off_middle = abs(tile.u + meander - rng.uniform(-45, 45))
    inside = rng.uniform(5, 14) + 1.5 * tile.noise(40) - off_middle
    tile.paint(inside > 0, Cover.WATER, tile.colours(Cover.WATER), 1.2 - 0.22 * ramp(inside, 0, 5))


def _draw_road(tile: _Tile) -> None:
    rng, width = tile.rng, tile.land.road_width * tile.rng.uniform(0.85, 1.25)
    along, across = (tile.u, tile.v) if rng.random() < 0.5 else (tile.v, tile.u)
    off_middle = abs(across - rng.uniform(-48, 48))
    dashes = (off_middle < 0.5) & (along % 8 < 4) & (width > 5.5)
    tile.paint(off_middle < width / 2, Cover.ROAD, tile.colours(Cover.ROAD), 1 + 0.55 * dashes)


def _draw_trees(tile: _Tile, wooded: np.ndarray, free: np.ndarray) -> None:
    """Woods are forest. A lone tree, as in LoveDA, belongs to the background around it."""
    rng, scale = tile.rng, tile.size / SPAN
    row, column = rng.integers(tile.size, size=(2, 1500))
    lone = (tile.mask[row, column] == Cover.BACKGROUND) & (rng.random(len(row)) < 0.025)
    row, column = (at[wooded[row, column] | lone] for at in (row, column))
    radius = rng.uniform(1.8, 3.4, len(row)) * scale
    view = draw_spheres(tile.mask.shape, column, row, -radius, radius)
    crowns = (view.owner >= 0) & free
    height = np.where(crowns, -view.depth / scale, 0)
    shade = 0.62 + 0.09 * height + 0.14 * scale * np.clip(sum(np.gradient(height)), -2, 2)
    colour = tile.colours(Cover.FOREST, len(row) + 1)[view.owner]
    tile.cast_shadow(crowns, 1)
    tile.paint(crowns & (tile.mask == Cover.BACKGROUND), Cover.BACKGROUND, colour, shade)
    tile.paint(wooded, Cover.FOREST, colour, shade)


def _draw_buildings(tile: _Tile, vacant: np.ndarray) -> None:
    """Rows of gabled roofs, on those lots that are almost wholly free to build on."""
    rng = tile.rng
    length, width = np.multiply(tile.land.house, rng.uniform(0.85, 1.25, 2))
    column, along = np.divmod((tile.u + SPAN) / length, 1)
    row, across = np.divmod((tile.v + SPAN) / width, 1)
    lot, count = (row * 32 + column).astype(int), 32 * 32
    half = rng.uniform((0.3, 0.26), (0.45, 0.38), (count, 2))[lot]
    roof = (abs(along - 0.5) < half[..., 0]) & (abs(across - 0.5) < half[..., 1])
    taken = np.bincount(lot[roof & ~vacant], minlength=count)
    standing = (taken <= 0.25 * np.bincount(lot[roof], minlength=count)) & (rng.random(count) < 0.9)
    roof &= standing[lot] & ~np.isin(tile.mask, (Cover.WATER, Cover.ROAD))
    tile.cast_shadow(roof, width / 7)
    tile.paint(roof, Cover.BUILDING, tile.colours(Cover.BUILDING, count)[lot], np.where(across < 0.5, 1.06, 0.86))
