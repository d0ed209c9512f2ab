"""The rocks, corals, fish and other objects of a generated reef, each built of spheres.

Lengths are in metres: x to the right, y up from the sand, z away from the camera.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.random import Generator

from .drawing import rgb


class Label(IntEnum):
    """The Coralscapes ids in use."""

    UNLABELLED = 0
    SAND = 5
    FISH = 9
    ALGAE_COVERED_SUBSTRATE = 10
    BACKGROUND = 13
    DARK = 14
    TRANSECT_LINE = 15
    MASSIVE_BLEACHED = 16
    MASSIVE_ALIVE = 17
    RUBBLE = 18
    BRANCHING_BLEACHED = 19
    BRANCHING_DEAD = 20
    BRANCHING_ALIVE = 22
    TABLE_ACROPORA_ALIVE = 28
    MEANDERING_ALIVE = 36


class Texture(IntEnum):
    SMOOTH = 0
    POLYPS = 1
    MAZE = 2
    CRUST = 3
    GRAIN = 4


@dataclass(frozen=True)
class SceneObject:
    """Spheres that share a label and a texture."""

    centre: np.ndarray  # spheres x 3
    radius: np.ndarray
    colour: np.ndarray  # spheres x 3
    normal: np.ndarray  # spheres x 3: the object's overall normal; the longer, the less each sphere's own counts
    label: Label
    texture: Texture


BLEACHED = rgb("fffaf0", "f6f4ff", "fff6e0")
DEAD = rgb("6f6a58", "77705f", "626650")
ROCK = rgb("6e6a3c", "5c6a3a", "7a6244", "6c5450")
MASSIVE = rgb("e2b04e", "d99a55", "d8c060")
MEANDERING = rgb("a9cc58", "7fc47a", "c2c858")
BRANCHING = rgb("ee6f9c", "b877dc", "f2866a", "dc6cb8")
TABLE = rgb("c88a5c", "5fb8a4", "b49a70")
FISH = rgb("ffd81e", "ff7a24", "ff8f3a", "ffe23c")
UP = np.array([0.0, 1.0, 0.0])


def _tint(rng: Generator, palette: np.ndarray) -> np.ndarray:
    return palette[rng.integers(len(palette))] * rng.uniform(0.94, 1.04, 3)


def _dome(rng: Generator, count: int, lowest: float = 0.0) -> np.ndarray:
    """Directions spread evenly over a dome, on a jittered sunflower spiral."""
    up = np.linspace(0.99, lowest, count)
    angle = np.arange(count) * 2.4 + rng.normal(rng.uniform(0, 7), 0.12, count)
    radial = np.sqrt(1 - up**2)
    return np.stack([radial * np.cos(angle), up, radial * np.sin(angle)], axis=1)


def _mound(rng: Generator, size: float, count: int, lobe: float, lumpiness: float) -> tuple[np.ndarray, ...]:
    """Centres, radii and directions of lobes around a core."""
    direction = _dome(rng, count, -0.25)
    swell = 1 + lumpiness * np.sin(direction @ rng.normal(0, 2.6, (3, 3)) + rng.uniform(0, 7, 3)).mean(axis=1)
    centre = direction * (swell * size * (1 - lobe))[:, None]
    radius = size * lobe * rng.uniform(0.75, 1.25, count)
    centre[0], radius[0] = 0, size * 0.72  # the core
    return centre, radius, direction


def rock(
    rng: Generator, position: np.ndarray, size: float, label: Label = Label.ALGAE_COVERED_SUBSTRATE
) -> SceneObject:
    centre, radius, direction = _mound(rng, size, 130, 0.17, 0.5)
    colour = _tint(rng, ROCK) * rng.uniform(0.9, 1.1, (len(direction), 1))
    return SceneObject(position + centre * (1.25, 0.85, 1), radius, colour, direction * 0.5, label, Texture.CRUST)


def massive(rng: Generator, position: np.ndarray, size: float, label: Label) -> SceneObject:
    centre, radius, direction = _mound(rng, size, 64, 0.25, 0.4)
    colour = _tint(rng, MASSIVE if label == Label.MASSIVE_ALIVE else BLEACHED) * (0.9 + 0.1 * direction[:, 1:2])
    return SceneObject(position + centre + UP * size * 0.2, radius, colour, direction * 0.35, label, Texture.POLYPS)


def meandering(rng: Generator, position: np.ndarray, size: float, label: Label) -> SceneObject:
    centre = position + size * (rng.normal(0, (0.16, 0.05, 0.1), (3, 3)) + UP * 0.25)
    colour = np.tile(_tint(rng, MEANDERING), (3, 1))
    return SceneObject(centre, size * rng.uniform(0.7, 0.85, 3), colour, np.zeros((3, 3)), label, Texture.MAZE)


def branching(rng: Generator, position: np.ndarray, size: float, label: Label) -> SceneObject:
    """Branches that curve upwards and fork, either short and dense or long like antlers."""
    if rng.random() < 0.4:  # antlers
        count, steps, thickness, reach = 20, 28, 0.066, 1.3
    else:
        count, steps, thickness, reach = 46, 16, 0.074, 1.0
    direction = _dome(rng, count, 0.05)[:, None] * rng.uniform(0.8, 1.1, (count, 1, 1))
    along = np.linspace(0.2, 1, steps)[:, None]  # 1 at a branch's tip
    stems = direction * along + UP * 0.2 * along**2
    branches, along_branches = [stems], [along]
    for fork in (steps // 3, steps * 3 // 5):
        past_fork = along[fork + 1 :]
        sideways = rng.normal(0, 0.36, (count, 1, 3))
        branches.append(stems[:, fork, None] + (direction * 0.8 + sideways + UP * 0.3) * (past_fork - along[fork]))
        along_branches.append(past_fork)
    centre = np.concatenate(branches, axis=1).reshape(-1, 3)
    towards_tip = np.tile(np.concatenate(along_branches), (count, 1))
    palette = {Label.BRANCHING_ALIVE: BRANCHING, Label.BRANCHING_DEAD: DEAD}.get(label, BLEACHED)
    colour = _tint(rng, palette) * (0.8 + 0.32 * towards_tip)
    if label == Label.BRANCHING_ALIVE:
        colour += (1 - colour) * 0.6 * towards_tip**9
    radius = size * thickness * (1.3 - 0.55 * towards_tip[:, 0])
    texture = Texture.CRUST if label == Label.BRANCHING_DEAD else Texture.SMOOTH
    return SceneObject(position + centre * size * reach, radius, colour, centre * 0.35, label, texture)


def table(rng: Generator, position: np.ndarray, size: float, label: Label) -> SceneObject:
    """One or two nubbly plates with pale rims, on a stalk."""
    radial = np.sqrt(np.linspace(0, 1, 900))  # 1 at the rim
    angle = np.arange(len(radial)) * 2.4
    plate_count = rng.integers(1, 3)
    plates = []
    for width, lift in [(1.5, 0.7), (0.95, 1.15)][:plate_count]:
        waves = np.sin(angle[:, None] * (2, 5, 9) + rng.uniform(0, 7, 3)).sum(1)
        reach = radial * width * (1 + 0.07 * waves)
        x, z = reach * np.cos(angle), reach * np.sin(angle)
        y = lift + 0.1 * radial**2 + 0.16 * z + rng.normal(0, 0.08) * x + rng.normal(0, 0.012, len(radial))
        plates.append(np.stack([x + rng.normal(0, 0.15), y, z], axis=1))
    stalk = np.linspace(0, 0.5, 4)[:, None] * UP
    centre = np.concatenate([stalk, *plates])
    rim = np.concatenate([np.zeros(len(stalk)), np.tile(radial, len(plates))])[:, None]
    colour = _tint(rng, TABLE) * (0.8 + 0.25 * rim) * rng.uniform(0.88, 1.1, rim.shape)
    colour += (1 - colour) * 0.75 * rim**14
    radius = np.full(len(centre), size * 0.066)
    radius[: len(stalk)] = size * 0.24
    return SceneObject(position + centre * size, radius, colour, np.tile(UP * 0.4, rim.shape), label, Texture.SMOOTH)


def rubble(rng: Generator, position: np.ndarray, size: float) -> SceneObject:
    """A heap of broken branches."""
    count = int(900 * size**2)
    angle = rng.uniform(0, 2 * np.pi, count)
    radial = size * np.sqrt(rng.random(count))
    middle = np.stack([radial * np.cos(angle), rng.uniform(0, 0.025, count), radial * np.sin(angle)], axis=1)
    # Each piece is a row of five spheres.
    pieces = middle[:, None] + rng.normal(0, (0.03, 0.005, 0.03), (count, 1, 3)) * np.linspace(-1, 1, 5)[:, None]
    colour = np.repeat(rgb("b5a595") * rng.uniform(0.55, 1.15, (count, 1)), 5, axis=0)
    radius = np.repeat(rng.uniform(0.011, 0.023, count), 5)
    return SceneObject(
        position + pieces.reshape(-1, 3), radius, colour, np.zeros_like(colour), Label.RUBBLE, Texture.GRAIN
    )


def _fish_silhouette() -> tuple[np.ndarray, np.ndarray]:
    """Points that fill a fish's side view: `along` runs from the tail to the head, and `across` upwards."""
    along, across = (grid.ravel() for grid in np.mgrid[-1.4:1:44j, -1:1:21j])
    half_height = np.sqrt(np.clip(1 - along**2, 0, 1)) * (0.85 - 0.25 * along**2)
    body = abs(across) < half_height
    tail = (along < -0.8) & (abs(across) < 1.25 * (-0.75 - along)) & (along > -1.2 - 0.35 * abs(across))
    fins = (abs(along + 0.2) < 0.45) & (abs(across) < half_height + 0.16 - 0.25 * along)
    inside = body | tail | fins
    return along[inside], across[inside]


def school(rng: Generator, position: np.ndarray, count: int) -> SceneObject:
    """Fish of one kind, all heading one way. Those that swim in small groups are large and barred."""
    large = count < 4
    length, plump = (0.13, 0.5) if large else (0.075, 0.36)
    along, across = _fish_silhouette()
    colour = _tint(rng, FISH) + 0.2 * np.clip(-across, 0, 1)[:, None]
    if large:
        bars = np.sin(along * 8.5 + across**2 + 3)
        colour[(bars > 0.2) & (along > -0.9)] = 1
        colour[(bars > 0.75) & (along > -0.9)] = 0.1
    eye = np.hypot(along - 0.72, (across - 0.12) * plump) < 0.075
    colour[eye] = 0.03
    heading = rng.choice([-1, 1])
    pitch = rng.normal(rng.normal(0, 0.15), 0.12, (count, 1))
    outline = (along + 1j * across * plump) * np.exp(1j * pitch) * length * rng.uniform(0.8, 1.15, (count, 1))
    centre = np.stack([outline.real * heading, outline.imag, outline.imag * 0.3], axis=-1)
    centre += position + rng.normal(0, (0.42, 0.13, 0.25), (count, 1, 3))
    normal = np.stack([np.zeros_like(along), 0.6 + 0.35 * across, -0.8 + 0.25 * across], axis=1)
    colour, normal = np.tile(colour, (count, 1)), np.tile(normal, (count, 1))
    radius = np.full(len(colour), length * 0.05)
    return SceneObject(centre.reshape(-1, 3), radius, colour, normal, Label.FISH, Texture.SMOOTH)


def transect_line(rng: Generator) -> SceneObject:
    """A measuring tape that runs from below the camera into the haze."""
    z, across = (grid.ravel() for grid in np.meshgrid(np.geomspace(0.8, 9, 700), np.linspace(-1, 1, 5)))
    x = rng.uniform(-0.7, 0.7) + rng.normal(0, 0.25) * (z - 1.5) + 0.07 * np.sin(z * 1.3 + rng.uniform(0, 7))
    centre = np.stack([x + across * 0.013, 0.3 + 0.04 * np.sin(z * 1.7), z], axis=1)
    tick_marks = (z % 0.25 < 0.025) & (across < 0.2)
    colour = np.where(tick_marks[:, None], rgb("30303a"), rgb("ffffff") * 1.1)
    normal = np.tile(UP, (len(z), 1))
    return SceneObject(centre, np.full(len(z), 0.006), colour, normal, Label.TRANSECT_LINE, Texture.SMOOTH)
