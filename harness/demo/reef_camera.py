"""Renders a generated reef. One depth buffer gives the image and the mask, so they agree exactly."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from .drawing import NOISE_SIZE, blur, draw_spheres, noise, noise_index, noise_patch, rgb, smoothstep, to_uint8
from .reef_life import UP, Label, SceneObject, Texture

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
    texture: np.ndarray


def render_scene(
    rng: Generator, objects: list[SceneObject], water: Water, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image and its mask of Coralscapes ids."""
    surface = _visible_surface(
        objects, water, size, camera_height=rng.uniform(1.1, 1.45), pitch=rng.uniform(0.22, 0.38)
    )
    x, y, z = surface.position
    x_texture, z_texture = x + rng.uniform(40, 90), z + rng.uniform(40, 90)
    colour, relief = _apply_textures(surface, x_texture, z_texture)

    # Light fails under overhangs, and in hollows that lie deeper than their surroundings.
    sunlit = 1 - smoothstep(_occluder_height(objects, surface.position) - y, 0.03, 0.3)
    log_depth = np.log(np.minimum(surface.depth, 1.5 * water.visibility))
    hollow = smoothstep(log_depth - blur(log_depth, size[1] / 45), -0.01, 0.09)
    ambient_occlusion = 1 - 0.48 * hollow * (1.25 - sunlit * 0.9)
    facing_sun = np.clip(np.einsum("i,ihw->hw", SUN, surface.normal) + relief, 0, 1.2)
    caustics = _caustics().take(noise_index(x_texture * 110, (z_texture + 0.4 * y) * 110))
    direct = facing_sun * sunlit * (0.58 + water.sunshine * caustics)
    ambient = (0.41 + 0.1 * surface.normal[1]) * (0.6 + 0.4 * sunlit)
    dark = smoothstep(blur((1 - sunlit) * (y < 0.2), size[1] / 90), 0.8, 1) * (y < 0.2)
    sky = (0.72 + 0.45 * water.colour)[:, None, None]
    lit = colour * (direct + ambient * sky) * (ambient_occlusion * (1 - 0.72 * dark))

    distance = np.minimum(surface.depth / water.visibility, 3)
    transmission = np.exp(np.array([-2.0, -1.7, -1.6], np.float32)[:, None, None] * (distance * distance))
    image = lit * transmission + _haze(rng, water, size) * (1 - transmission[1]) * (1 - 0.4 * dark * transmission[1])

    mask = surface.label.copy()
    mask[dark > 0.5] = Label.DARK
    mask[distance > 1.1] = Label.BACKGROUND
    return _add_camera_effects(rng, image), mask


def _visible_surface(
    objects: list[SceneObject], water: Water, size: tuple[int, int], camera_height: float, pitch: float
) -> _Surface:
    """What a pinhole camera sees of the objects and the sand. It looks down by `pitch` radians."""
    height, width = size
    focal = FOCAL_LENGTH * width
    cos, sin = np.cos(pitch), np.sin(pitch)
    axes = np.array([[1, 0, 0], [0, -cos, -sin], [0, -sin, cos]], np.float32)  # right, down, ahead
    centre = np.concatenate([item.centre for item in objects], dtype=np.float32)
    radius = np.concatenate([item.radius for item in objects], dtype=np.float32)
    right, down, ahead = axes @ (centre - np.array([0, camera_height, 0], np.float32)).T
    ahead = np.maximum(ahead, 0.5)
    column, row = width / 2 + focal * right / ahead, height / 2 + focal * down / ahead
    radius = focal * radius / ahead
    # On a log scale of depth, a sphere in perspective is as deep as it is wide.
    view = draw_spheres(size, column, row, focal * np.log(ahead), radius)

    rows, columns = np.indices(size, np.float32)
    ray = np.stack([(columns - width / 2) / focal, (rows - height / 2) / focal, np.ones_like(rows)])
    ray = np.einsum("ij,ihw->jhw", axes, ray)
    sand_depth = camera_height / np.maximum(-ray[1], camera_height / FARTHEST)
    depth = np.minimum(np.exp(view.depth / focal), sand_depth)
    position = ray * depth
    position[1] += camera_height

    # A table with a column for each sphere: its column, row, radius, normal and colour. The sand is the last sphere.
    normals = np.concatenate([item.normal for item in objects], dtype=np.float32)
    colours = np.concatenate([item.colour for item in objects], dtype=np.float32)
    spheres = np.vstack([column.round(), row.round(), np.maximum(radius, 1), normals.T, colours.T])
    sand = np.array([0, 0, 1, *UP, *water.sand], np.float32)
    sphere = np.where(depth < sand_depth, view.sphere, len(radius))
    per_pixel = np.column_stack([spheres, sand]).take(sphere, axis=1)
    centre_column, centre_row, sphere_radius = per_pixel[:3]
    object_normal, colour = per_pixel[3:6], per_pixel[6:]

    sphere_normal = _sphere_normal((columns - centre_column) / sphere_radius, (rows - centre_row) / sphere_radius)
    sphere_normal *= np.maximum(1 - np.sqrt((object_normal**2).sum(axis=0)), 0)
    normal = np.einsum("ij,ihw->jhw", axes, sphere_normal) + object_normal
    counts = [len(item.radius) for item in objects] + [1]
    labels = np.repeat(np.array([item.label for item in objects] + [Label.SAND], np.uint8), counts)
    textures = np.repeat([item.texture for item in objects] + [Texture.GRAIN], counts)
    return _Surface(depth, position, normal, colour, labels.take(sphere), textures.take(sphere))


def _sphere_normal(right: np.ndarray, down: np.ndarray) -> np.ndarray:
    """A sphere's normal in the camera's axes, at offsets from its centre that are given in radii."""
    right, down = np.clip(right, -1, 1), np.clip(down, -1, 1)
    return np.stack([right, down, -np.sqrt(np.maximum(1 - right**2 - down**2, 0))])


def _apply_textures(surface: _Surface, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's own colour, and how much its bumps turn it to the sun."""
    spot = noise_index(x * 260, (surface.position[1] + 0.7 * z) * 260)
    detail = _texture_tiles().take(surface.texture * NOISE_SIZE**2 + spot, axis=1)
    sharpness = np.minimum(3 / surface.depth, 1)  # far detail would only flicker
    wander = noise(110).take(noise_index(x * 70, z * 70))
    ripples = np.sin(z * 30 + x * 13 + wander * 3.5) * (surface.label == Label.SAND)
    colour = surface.colour * (1 + detail[:3] * sharpness) * (1 + 0.035 * wander)
    return colour, (detail[3] + 0.13 * ripples) * sharpness


@cache
def _texture_tiles() -> np.ndarray:
    """For each texture, a tile of changes to red, green and blue, and one of slopes."""
    heights = {
        Texture.SMOOTH: 0.015 * noise(5),
        Texture.POLYPS: 0.04 * noise(5, 0.2) + 0.035 * noise(30),
        Texture.MAZE: 0.3 * np.tanh(1.6 * noise(12, 0.1)) - 0.05,
        Texture.CRUST: 0.2 * noise(16, 1.0),
        Texture.GRAIN: 0.035 * noise(3) - 0.3 * smoothstep(noise(9), 2.2, 3),
    }
    tiles = np.empty((4, len(Texture), NOISE_SIZE, NOISE_SIZE), np.float32)
    for texture, height in heights.items():
        tiles[:3, texture] = height
        tiles[3, texture] = 1.1 * (np.roll(height, 1, 0) - np.roll(height, -1, 0))
    tiles[:3, Texture.CRUST] += rgb("a01cb8").T[..., None] * 0.8 * smoothstep(noise(44, 0.9), 0.8, 1.4)  # coralline
    return tiles.reshape(4, -1)


@cache
def _caustics() -> np.ndarray:
    """The net of light that waves focus on the bottom: the wavy borders between scattered cells."""
    from scipy.spatial import KDTree

    cells = KDTree(np.random.default_rng(0).uniform(0, NOISE_SIZE, (150, 2)), boxsize=NOISE_SIZE)
    wavy = np.indices((NOISE_SIZE, NOISE_SIZE)) + 5 * np.stack([noise(70, 0.4), noise(71, 0.4)])
    gaps = np.diff(cells.query(wavy.reshape(2, -1).T, k=2)[0])
    return np.exp(-gaps.ravel() / 4).astype(np.float32) * (1 + 0.3 * noise(130).ravel())


def _occluder_height(objects: list[SceneObject], position: np.ndarray) -> np.ndarray:
    """The height of the highest object between each point and the sun."""

    def from_sun(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (x + 0.25 * y) / SHADOW_CELL + SHADOW_CELLS / 2, (z - 0.12 * y) / SHADOW_CELL

    solid = [item for item in objects if item.label not in (Label.FISH, Label.TRANSECT_LINE, Label.RUBBLE)]
    x, y, z = np.concatenate([item.centre for item in solid]).T
    radius = np.concatenate([item.radius for item in solid]) / SHADOW_CELL
    view = draw_spheres((SHADOW_CELLS, SHADOW_CELLS), *from_sun(x, y, z), -y / SHADOW_CELL, radius)
    tops = blur(np.maximum(-view.depth * SHADOW_CELL, 0), 3)
    fine = blur(tops.repeat(3, 0).repeat(3, 1), 3)
    column, row = (np.clip(cell * 3 + 1.5, 0, len(fine) - 1).astype(np.intp) for cell in from_sun(*position))
    return fine.take(row * len(fine) + column)


def _haze(rng: Generator, water: Water, size: tuple[int, int]) -> np.ndarray:
    """The glow of the water: brighter towards the sun, and streaked with its rays."""
    down = np.linspace(0, 1, size[0], dtype=np.float32)[:, None]
    across = np.linspace(-1, 1, size[1], dtype=np.float32) - rng.uniform(-0.7, 0.2)
    ray_strengths = noise(26)[rng.integers(NOISE_SIZE)]
    rays = ray_strengths.take((across / (down + 0.8) * 150 + NOISE_SIZE).astype(int), mode="wrap")
    glow = np.exp(-1.3 * across**2 - 3.6 * down) * (1 + 0.26 * water.sunshine * rays)
    colour = water.colour[:, None, None]
    return colour * (0.92 - 0.3 * down) + (0.28 + 0.3 * colour) * glow


def _add_camera_effects(rng: Generator, image: np.ndarray) -> np.ndarray:
    """What a camera adds: soft edges, dim corners, its own exposure, and specks in the water."""
    size = image.shape[1:]
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), mode="edge")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    down, across = (np.linspace(-1, 1, length, dtype=np.float32) ** 2 for length in size)
    exposure = rng.uniform(1.05, 1.2) * (1 - 0.07 * down[:, None] - 0.13 * across)
    specks = 0.25 * smoothstep(noise_patch(rng, size, 4), 3.3, 4.2)
    return to_uint8((0.62 * image + 0.095 * around) * exposure + specks).transpose(1, 2, 0)
