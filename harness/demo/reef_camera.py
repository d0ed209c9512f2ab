"""Photographs a generated reef. One depth buffer gives the image and the mask, so they agree exactly."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from .drawing import TILE, blur, draw_spheres, noise, noise_patch, ramp, rgb, texel, to_bytes
from .reef_life import Label, Skin, Thing

FOCAL_LENGTH = 0.72  # in image widths
FARTHEST = 30.0  # metres
SUN = np.array([-0.38, 0.86, -0.34], np.float32)
SHADOW_CELLS, SHADOW_CELL = 256, 0.04


@dataclass(frozen=True)
class Water:
    colour: np.ndarray
    visibility: float  # metres; whatever is much farther is "background"
    sunshine: float  # the strength of caustics and rays
    sand: np.ndarray


@dataclass(frozen=True)
class _Surface:
    """What each pixel sees. Vectors and colours have their three components first."""

    depth: np.ndarray
    position: np.ndarray
    normal: np.ndarray
    colour: np.ndarray
    label: np.ndarray
    skin: np.ndarray


def photograph(
    rng: Generator, things: list[Thing], water: Water, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image and its mask of Coralscapes ids."""
    surface = _look(things, water, size, eye=rng.uniform(1.1, 1.45), pitch=rng.uniform(0.22, 0.38))
    x, y, z = surface.position
    x_texture, z_texture = x + rng.uniform(40, 90), z + rng.uniform(40, 90)
    colour, relief = _texture(surface, x_texture, z_texture)

    # Light fails under overhangs, and in hollows that lie deeper than their surroundings.
    sunlit = 1 - ramp(_canopy(things, surface.position) - y, 0.03, 0.3)
    log_depth = np.log(np.minimum(surface.depth, 1.5 * water.visibility))
    hollow = ramp(log_depth - blur(log_depth, size[1] / 45), -0.01, 0.09)
    open_water = 1 - 0.48 * hollow * (1.25 - sunlit * 0.9)
    facing_sun = np.clip(np.einsum("i,ihw->hw", SUN, surface.normal) + relief, 0, 1.2)
    caustics = _caustics().take(texel(x_texture * 110, (z_texture + 0.4 * y) * 110))
    direct = facing_sun * sunlit * (0.58 + water.sunshine * caustics)
    ambient = (0.41 + 0.1 * surface.normal[1]) * (0.6 + 0.4 * sunlit)
    dark = ramp(blur((1 - sunlit) * (y < 0.2), size[1] / 90), 0.8, 1) * (y < 0.2)
    sky = (0.72 + 0.45 * water.colour)[:, None, None]
    lit = colour * (direct + ambient * sky) * (open_water * (1 - 0.72 * dark))

    distance = np.minimum(surface.depth / water.visibility, 3)
    clear = np.exp(np.array([-2.0, -1.7, -1.6], np.float32)[:, None, None] * (distance * distance))
    image = lit * clear + _haze(rng, water, size) * (1 - clear[1]) * (1 - 0.4 * dark * clear[1])

    mask = surface.label.copy()
    mask[dark > 0.5] = Label.DARK
    mask[distance > 1.1] = Label.BACKGROUND
    return _develop(rng, image), mask


def _look(things: list[Thing], water: Water, size: tuple[int, int], eye: float, pitch: float) -> _Surface:
    height, width = size
    focal = FOCAL_LENGTH * width
    cos, sin = np.cos(pitch), np.sin(pitch)
    axes = np.array([[1, 0, 0], [0, -cos, -sin], [0, -sin, cos]], np.float32)  # right, down, ahead
    centre, radius, colour, facing = (
        np.concatenate([getattr(thing, name) for thing in things], dtype=np.float32)
        for name in ("centre", "radius", "colour", "facing")
    )
    right, down, ahead = axes @ (centre - np.array([0, eye, 0], np.float32)).T
    ahead = np.maximum(ahead, 0.5)
    column, row = width / 2 + focal * right / ahead, height / 2 + focal * down / ahead
    radius = focal * radius / ahead
    # On a log scale of depth, a sphere in perspective is as deep as it is wide.
    view = draw_spheres(size, column, row, focal * np.log(ahead), radius)

    rows, columns = np.indices(size, np.float32)
    ray = np.stack([(columns - width / 2) / focal, (rows - height / 2) / focal, np.ones_like(rows)])
    ray = np.einsum("ij,ihw->jhw", axes, ray)
    to_sand = eye / np.maximum(-ray[1], eye / FARTHEST)
    depth = np.minimum(np.exp(view.depth / focal), to_sand)
    position = ray * depth
    position[1] += eye

    # The sand joins the table as a last sphere, which faces straight up.
    owner = np.where(depth < to_sand, view.owner, len(radius))
    spheres = np.vstack([column.round(), row.round(), np.maximum(radius, 1), facing.T, colour.T])
    seen = np.c_[spheres, np.array([0, 0, 1, 0, 1, 0, *water.sand], np.float32)].take(owner, axis=1)
    across, below = (np.clip((at - seen[i]) / seen[2], -1, 1) for i, at in enumerate((columns, rows)))
    own = np.stack([across, below, -np.sqrt(np.maximum(1 - across**2 - below**2, 0))])
    own *= np.maximum(1 - np.sqrt((seen[3:6] ** 2).sum(axis=0)), 0)
    counts = [len(thing.radius) for thing in things] + [1]
    label = np.repeat(np.array([thing.label for thing in things] + [Label.SAND], np.uint8), counts)
    skin = np.repeat([thing.skin for thing in things] + [Skin.GRAIN], counts)
    normal = np.einsum("ij,ihw->jhw", axes, own) + seen[3:6]
    return _Surface(depth, position, normal, seen[6:], label.take(owner), skin.take(owner))


def _texture(surface: _Surface, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's own colour, and how much its bumps turn it to the sun."""
    spot = texel(x * 260, (surface.position[1] + 0.7 * z) * 260)
    detail = _skins().take(surface.skin * TILE**2 + spot, axis=1)
    sharpness = np.minimum(3 / surface.depth, 1)  # far detail would only flicker
    wander = noise(110).take(texel(x * 70, z * 70))
    ripples = np.sin(z * 30 + x * 13 + wander * 3.5) * (surface.label == Label.SAND)
    colour = surface.colour * (1 + detail[:3] * sharpness) * (1 + 0.035 * wander)
    return colour, (detail[3] + 0.13 * ripples) * sharpness


@cache
def _skins() -> np.ndarray:
    """For each skin, a tile of changes to red, green and blue, and one of slopes."""
    heights = {
        Skin.SMOOTH: 0.015 * noise(5),
        Skin.POLYPS: 0.04 * noise(5, 0.2) + 0.035 * noise(30),
        Skin.MAZE: 0.3 * np.tanh(1.6 * noise(12, 0.1)) - 0.05,
        Skin.CRUST: 0.2 * noise(16, 1.0),
        Skin.GRAIN: 0.035 * noise(3) - 0.3 * ramp(noise(9), 2.2, 3),
    }
    skins = np.empty((4, len(Skin), TILE, TILE), np.float32)
    for skin, height in heights.items():
        skins[:3, skin] = height
        skins[3, skin] = 1.1 * (np.roll(height, 1, 0) - np.roll(height, -1, 0))
    skins[:3, Skin.CRUST] += rgb("a01cb8").T[..., None] * 0.8 * ramp(noise(44, 0.9), 0.8, 1.4)  # coralline
    return skins.reshape(4, -1)


@cache
def _caustics() -> np.ndarray:
    """The net of light that waves focus on the bottom: the wavy borders between scattered cells."""
    from scipy.spatial import KDTree

    cells = KDTree(np.random.default_rng(0).uniform(0, TILE, (150, 2)), boxsize=TILE)
    wavy = np.indices((TILE, TILE)) + 5 * np.stack([noise(70, 0.4), noise(71, 0.4)])
    gaps = np.diff(cells.query(wavy.reshape(2, -1).T, k=2)[0])
    return np.exp(-gaps.ravel() / 4).astype(np.float32) * (1 + 0.3 * noise(130).ravel())


def _canopy(things: list[Thing], position: np.ndarray) -> np.ndarray:
    """The height of the highest thing between each point and the sun."""

    def from_sun(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (x + 0.25 * y) / SHADOW_CELL + SHADOW_CELLS / 2, (z - 0.12 * y) / SHADOW_CELL

    solid = [thing for thing in things if thing.label not in (Label.FISH, Label.TRANSECT_LINE, Label.RUBBLE)]
    x, y, z = np.concatenate([thing.centre for thing in solid]).T
    radius = np.concatenate([thing.radius for thing in solid]) / SHADOW_CELL
    view = draw_spheres((SHADOW_CELLS, SHADOW_CELLS), *from_sun(x, y, z), -y / SHADOW_CELL, radius)
    tops = blur(np.maximum(-view.depth * SHADOW_CELL, 0), 3)
    fine = blur(tops.repeat(3, 0).repeat(3, 1), 3)
    column, row = (np.clip(at * 3 + 1.5, 0, len(fine) - 1).astype(np.intp) for at in from_sun(*position))
    return fine.take(row * len(fine) + column)


def _haze(rng: Generator, water: Water, size: tuple[int, int]) -> np.ndarray:
    """The glow of the water: brighter towards the sun, and streaked with its rays."""
    down = np.linspace(0, 1, size[0], dtype=np.float32)[:, None]
    across = np.linspace(-1, 1, size[1], dtype=np.float32) - rng.uniform(-0.7, 0.2)
    rays = noise(26)[rng.integers(TILE)].take((across / (down + 0.8) * 150 + TILE).astype(int), mode="wrap")
    glow = np.exp(-1.3 * across**2 - 3.6 * down) * (1 + 0.26 * water.sunshine * rays)
    colour = water.colour[:, None, None]
    return colour * (0.92 - 0.3 * down) + (0.28 + 0.3 * colour) * glow


def _develop(rng: Generator, image: np.ndarray) -> np.ndarray:
    """What a camera adds: soft edges, dim corners, its own exposure, and specks in the water."""
    size = image.shape[1:]
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), mode="edge")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    down, across = (np.linspace(-1, 1, length, dtype=np.float32) ** 2 for length in size)
    exposure = rng.uniform(1.05, 1.2) * (1 - 0.07 * down[:, None] - 0.13 * across)
    specks = 0.25 * ramp(noise_patch(rng, size, 4), 3.3, 4.2)
    return to_bytes((0.62 * image + 0.095 * around) * exposure + specks).transpose(1, 2, 0)
