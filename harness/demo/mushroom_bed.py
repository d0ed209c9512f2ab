"""Draws one bed of button mushrooms on casing soil, seen from above."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from .drawing import SphereView, blur, draw_spheres, noise_patch, rgb, smoothstep, to_uint8

WHITE, BROWN = rgb("f6f1e6", "b98a5e")
SCALE = 192  # lengths below are pixels of an image whose shorter side is this long


@dataclass(frozen=True)
class Style:
    soil: np.ndarray
    light: np.ndarray
    mycelium: float  # how white its threads are
    blemishes: float  # stains and crumbs of peat on the caps
    wobble: float  # how far caps are from round
    uneven_light: float
    softness: float
    grain: float


@dataclass(frozen=True)
class Bed:
    image: np.ndarray
    depth: np.ndarray  # uint16 millimetres from the camera
    instances: np.ndarray  # uint8: 0 is soil, and mushrooms count from 1


def draw_bed(rng: Generator, style: Style, size: tuple[int, int], cap_colour: np.ndarray = WHITE) -> Bed:
    scale = min(size) / SCALE
    x, y, radius, caps = _place_caps(rng, size, scale)
    # Looking the spheres up through a gentle warp makes each cap lopsided in its own way.
    rows, columns = (
        np.clip(coordinate + style.wobble * scale * noise_patch(rng, size, 52 * scale, 0.35), 0, length - 1)
        for coordinate, length in zip(np.indices(size), size, strict=True)
    )
    mushroom = caps.sphere[rows.round().astype(int), columns.round().astype(int)]
    on_cap = mushroom >= 0
    across, down = (columns - x[mushroom]) / radius[mushroom], (rows - y[mushroom]) / radius[mushroom]
    rim = np.minimum(across**2 + down**2, 1)
    dome = np.sqrt(1 - rim)

    sun = rng.uniform(-0.4, 0.4, 2)
    shade = 0.66 + 0.33 * dome + 0.36 * (sun[0] * across + sun[1] * down)
    tints = cap_colour * rng.uniform(0.9, 1.04, (len(x), 1)) * rng.uniform(0.985, 1.015, (len(x), 3))
    cap = tints[mushroom] * shade[..., None] * (1 - np.multiply.outer(rim**2, (0, 0.03, 0.08)))
    stains = 0.5 * smoothstep(noise_patch(rng, size, 13, 1.0), 0.2, 2.5) + 0.25 * (1 - smoothstep(rim, 0, 0.15))
    cap *= 1 - style.blemishes * np.multiply.outer(stains, (0.15, 0.28, 0.45))
    cap *= 1 - 0.75 * style.blemishes * smoothstep(noise_patch(rng, size, 6), 2.4, 2.9)[..., None]

    soil, soil_height = _soil(rng, style, size, scale)
    height = np.where(on_cap, radius[mushroom] * (1.3 + 0.7 * dome) / scale, soil_height)
    shadow = smoothstep(blur(blur(height, 7 * scale), 7 * scale) - height, -1, 14)
    image = np.where(on_cap[..., None], cap, soil) * (1 - 0.6 * shadow[..., None])
    light = rng.uniform(0.92, 1.08) + style.uneven_light * noise_patch(rng, size, 260 * scale, 0.3)
    image *= style.light * light[..., None]
    image += style.softness * (blur(image, 3) - image) + rng.normal(0, style.grain, image.shape)
    # Number the visible caps from 1, without gaps.
    instances = np.searchsorted(np.union1d(mushroom, [-1]), mushroom)
    depth = 400 - 1.2 * height
    return Bed(to_uint8(image), depth.astype(np.uint16), instances.astype(np.uint8))


def _place_caps(
    rng: Generator, size: tuple[int, int], scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, SphereView]:
    """Caps in clusters, where they press against and overlap each other: x, y, radius, and their view."""
    wanted = min(int(rng.uniform(24, 42) * max(size) / min(size)), 255)
    clusters = rng.uniform(0.1, 0.9, (wanted // 5, 2)) * size
    spots = rng.choice(clusters, 6 * wanted) + rng.normal(0, 32 * scale, (6 * wanted, 2))
    radii = np.maximum(rng.triangular(5, 17, 23, len(spots)) * rng.uniform(0.85, 1.15) * scale, 2)
    apart = np.linalg.norm(spots[:, None] - spots, axis=2) > 0.74 * (radii[:, None] + radii)
    chosen: list[int] = []
    for spot in np.flatnonzero(((spots > 0) & (spots < size)).all(axis=1)):
        if len(chosen) < wanted and apart[spot, chosen].all():
            chosen.append(int(spot))
    y, x = spots[chosen].T
    radius = radii[chosen]
    return x, y, radius, draw_spheres(size, x, y, -1.3 * radius, radius)


def _soil(rng: Generator, style: Style, size: tuple[int, int], scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Crumbs of peat with threads of mycelium: colour and height."""
    count = int(2400 * max(size) / min(size))
    y, x = rng.uniform(0, size, (count, 2)).T
    radius = (1.5 + rng.gamma(2, 0.8, count)) * scale
    crumbs = draw_spheres(size, x, y, np.zeros(count), radius)
    height = np.maximum(-crumbs.depth, 0) / scale + 0.35 * noise_patch(rng, size, 4)
    shade = 0.55 + 0.11 * height + 0.2 * np.clip(sum(np.gradient(height)), -2, 2)
    colour = style.soil * (shade * rng.uniform(0.75, 1.25, count)[crumbs.sphere])[..., None]
    threads = 1 - smoothstep(abs(noise_patch(rng, size, 11, 0.8)), 0, 0.55)
    patches = smoothstep(noise_patch(rng, size, 70, 0.8), 0.1, 1.7)
    whiteness = style.mycelium * patches * (0.25 + 0.75 * threads)
    return colour + (0.85 - colour) * whiteness[..., None], height
