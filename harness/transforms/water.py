"""What water does to a photo. The coefficients are for red, green and blue; docs/robustness.md has the model."""

import torch
from torch import Generator, Tensor

from .optics import (
    REFERENCE_SIDE,
    beside,
    from_linear,
    length_scale,
    offsets,
    per_band,
    through_medium,
    to_linear,
    uniform,
)

ABSORPTION = (0.22, 0.045, 0.015)
"""Per metre, of clear sea water."""
DISTANCE = 2.0
"""Metres from the camera to the scene."""
SEDIMENT = (1.0, 0.9, 1.1)
"""Each band's attenuation by suspended matter, relative to the red's."""
VEIL = (0.10, 0.26, 0.22)
"""The linear colour of turbid water."""
_FLAKE_RADII = (0.7, 4.0)
_FLAKE_COLOUR = (0.86, 0.93, 0.92)


def red_loss(image: Tensor, depth: float, generator: Generator) -> Tensor:
    """Daylight has crossed `depth` more metres of water, and the camera's exposure keeps the green as it was."""
    relative_absorption = per_band(image, ABSORPTION) - ABSORPTION[1]
    return from_linear(to_linear(image).mul_((-relative_absorption * depth).exp()))


def turbidity(image: Tensor, attenuation: float, generator: Generator) -> Tensor:
    """`attenuation` is per metre, beyond that of the water in the photo."""
    optical_depth = per_band(image, SEDIMENT) * attenuation * DISTANCE
    return through_medium(image, optical_depth, per_band(image, VEIL), generator)


def marine_snow(image: Tensor, flakes: float, generator: Generator) -> Tensor:
    """Lit particles before the scene. `flakes` counts them in a square of `REFERENCE_SIDE`."""
    _, height, width = image.shape
    scale = length_scale(image)
    count = max(round(flakes * height * width / (REFERENCE_SIDE * scale) ** 2), 1)
    # The flakes come in one order, so that a higher severity only adds to them.
    y, x, nearness, density = beside(image, uniform(generator, count, 4)).T[..., None, None]
    smallest, largest = (radius * scale for radius in _FLAKE_RADII)
    radius = smallest + (largest - smallest) * nearness**4
    patch_rows, patch_columns = (beside(image, steps) for steps in offsets(largest + 1))
    y, x = y * height, x * width
    rows, columns = (y.floor() + patch_rows).clamp(0, height - 1), (x.floor() + patch_columns).clamp(0, width - 1)
    distance = ((rows + 0.5 - y) ** 2 + (columns + 0.5 - x) ** 2).sqrt()
    # A near flake is out of focus, and so has a wide, soft edge.
    opacity = ((radius + 0.5 - distance) / (0.5 + radius / 2)).clamp(0, 1) * (0.35 + 0.55 * density)
    pixels = rows.long() * width + columns.long()
    cover = image.new_zeros(height * width).scatter_reduce_(0, pixels.flatten(), opacity.flatten(), "amax")
    return torch.lerp(image, per_band(image, _FLAKE_COLOUR), cover.view(height, width))
