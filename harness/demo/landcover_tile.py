"""Draws one aerial tile and its LoveDA mask. Lengths are in 128ths of a tile, whatever its size in pixels."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.random import Generator

from .drawing import NOISE_SIZE, draw_spheres, noise, noise_index, rgb, smoothstep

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

    plots: dict[Cover, float]  # the probability of each land use for a plot
    woodland: float  # the usual share of a tile
    river_chance: float
    road_chance: float  # for each of two roads
    road_width: float
    lot_size: tuple[float, float]  # the length and width of one building's lot
    bend: float  # how far plot borders and roads stray from straight lines
    palettes: dict[Cover, np.ndarray]
    haze: np.ndarray


URBAN = Landscape(
    plots={Cover.BUILDING: 0.66, Cover.BACKGROUND: 0.21, Cover.AGRICULTURE: 0.07, Cover.BARREN: 0.06},
    woodland=0.1,
    river_chance=0.6,
    road_chance=0.48,
    road_width=6.5,
    lot_size=(21, 14),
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
    lot_size=(14, 11),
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
        # Plots, roads and buildings follow the axes u and v, which are x and y rotated and slightly warped.
        rotated = (self.x + 1j * self.y) * np.exp(1j * rng.uniform(0, np.pi))
        self.u = rotated.real + land.bend * self.noise(130)
        self.v = rotated.imag + land.bend * self.noise(130)

    def noise(self, wavelength: float, spread: float = 0.4) -> np.ndarray:
        across, down = self.rng.integers(NOISE_SIZE, 2 * NOISE_SIZE, 2)
        return noise(2 * wavelength, spread).take(noise_index(2 * self.x + across, 2 * self.y + down))

    def colours(self, cover: Cover, count: int = 1) -> np.ndarray:
        return self.rng.choice(self.land.palettes[cover], count) * self.rng.uniform(0.92, 1.08, (count, 1))

    def paint(self, where: np.ndarray, cover: Cover, colour: np.ndarray, shade: np.ndarray) -> None:
        np.copyto(self.image, colour * shade[..., None], where=where[..., None])
        self.mask[where] = cover

    def cast_shadow(self, objects: np.ndarray, length: float) -> None:
        """Darken the ground below and to the right of the boolean mask `objects`."""
        step = max(1, round(length * self.size / SPAN))
        shadow = objects[:-step, :-step] & ~objects[step:, step:]
        self.image[step:, step:][shadow] *= (0.52, 0.56, 0.64)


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
    haziness = rng.uniform(0.04, 0.2)
    image = (tile.image * (1 - haziness) + land.haze * haziness) * rng.uniform(0.9, 1.1)
    return image + rng.normal(0, 0.012, image.shape), tile.mask


def _draw_plots(tile: _Tile) -> np.ndarray:
    """Cut the land into plots. Returns where it is to be built on."""
    rng, probabilities = tile.rng, tile.land.plots
    strip = ((tile.v + SPAN) / rng.uniform(28, 44)).astype(int)
    along = (tile.u + SPAN) / rng.uniform(26, 56, 16)[strip]
    plot = strip * 16 + along.astype(int)
    plot_count = 16 * 16
    tile_probabilities = rng.dirichlet([9 * probability for probability in probabilities.values()])
    land_use = rng.choice(list(probabilities), plot_count, p=tile_probabilities)[plot]
    rough = tile.noise(9, 1.0)
    across_furrows = np.where(rng.random(plot_count)[plot] < 0.5, tile.u, tile.v)
    furrows = np.sin(across_furrows * rng.uniform(1.3, 2.2))
    shades = {
        Cover.BACKGROUND: 1 + 0.075 * rough,
        Cover.AGRICULTURE: (1 + 0.055 * furrows + 0.015 * rough) * np.where(along % 1 < 0.035, 0.8, 1),
        Cover.BARREN: 1 + 0.07 * tile.noise(18, 1.0),
    }
    built_up = land_use == Cover.BUILDING
    ground = np.where(built_up, Cover.BACKGROUND, land_use)
    for cover, shade in shades.items():
        tile.paint(ground == cover, cover, tile.colours(cover, plot_count)[plot], shade)
    return built_up


def _draw_river(tile: _Tile) -> None:
    rng = tile.rng
    meander = 11 * np.sin(tile.x / rng.uniform(18, 40) + rng.uniform(0, 7))
    from_centre_line = abs(tile.u + meander - rng.uniform(-45, 45))
    inside = rng.uniform(5, 14) + 1.5 * tile.noise(40) - from_centre_line
    tile.paint(inside > 0, Cover.WATER, tile.colours(Cover.WATER), 1.2 - 0.22 * smoothstep(inside, 0, 5))


def _draw_road(tile: _Tile) -> None:
    rng = tile.rng
    width = tile.land.road_width * rng.uniform(0.85, 1.25)
    along, across = (tile.u, tile.v) if rng.random() < 0.5 else (tile.v, tile.u)
    from_centre_line = abs(across - rng.uniform(-48, 48))
    dashes = (from_centre_line < 0.5) & (along % 8 < 4) & (width > 5.5)
    tile.paint(from_centre_line < width / 2, Cover.ROAD, tile.colours(Cover.ROAD), 1 + 0.55 * dashes)


def _draw_trees(tile: _Tile, wooded: np.ndarray, free: np.ndarray) -> None:
    """Woods are forest. A lone tree, as in LoveDA, belongs to the background around it."""
    rng, scale = tile.rng, tile.size / SPAN
    row, column = rng.integers(tile.size, size=(2, 1500))
    lone = (tile.mask[row, column] == Cover.BACKGROUND) & (rng.random(len(row)) < 0.025)
    planted = wooded[row, column] | lone
    row, column = row[planted], column[planted]
    radius = rng.uniform(1.8, 3.4, len(row)) * scale
    view = draw_spheres(tile.mask.shape, column, row, -radius, radius)
    crowns = (view.sphere >= 0) & free
    height = np.where(crowns, -view.depth / scale, 0)
    shade = 0.62 + 0.09 * height + 0.14 * scale * np.clip(sum(np.gradient(height)), -2, 2)
    colour = tile.colours(Cover.FOREST, len(row) + 1)[view.sphere]
    tile.cast_shadow(crowns, 1)
    tile.paint(crowns & (tile.mask == Cover.BACKGROUND), Cover.BACKGROUND, colour, shade)
    tile.paint(wooded, Cover.FOREST, colour, shade)


def _draw_buildings(tile: _Tile, vacant: np.ndarray) -> None:
    """Rows of gabled roofs, on those lots that are almost wholly free to build on."""
    rng = tile.rng
    length, width = np.multiply(tile.land.lot_size, rng.uniform(0.85, 1.25, 2))
    column, along = np.divmod((tile.u + SPAN) / length, 1)
    row, across = np.divmod((tile.v + SPAN) / width, 1)
    lot = (row * 32 + column).astype(int)
    lot_count = 32 * 32
    half_size = rng.uniform((0.3, 0.26), (0.45, 0.38), (lot_count, 2))[lot]
    roof = (abs(along - 0.5) < half_size[..., 0]) & (abs(across - 0.5) < half_size[..., 1])
    roof_area = np.bincount(lot[roof], minlength=lot_count)
    blocked_area = np.bincount(lot[roof & ~vacant], minlength=lot_count)
    built = (blocked_area <= 0.25 * roof_area) & (rng.random(lot_count) < 0.9)
    roof &= built[lot] & ~np.isin(tile.mask, (Cover.WATER, Cover.ROAD))
    tile.cast_shadow(roof, width / 7)
    shade = np.where(across < 0.5, 1.06, 0.86)
    tile.paint(roof, Cover.BUILDING, tile.colours(Cover.BUILDING, lot_count)[lot], shade)
