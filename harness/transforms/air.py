"""What air does to a photo."""

from torch import Generator, Tensor

from .optics import per_band, through_medium

SCATTERING = (0.9, 1.0, 1.15)
"""Of red, green and blue, relative to the green's."""
AIRLIGHT = (0.62, 0.65, 0.70)
"""The linear colour of the haze."""


def haze(image: Tensor, optical_depth: float, generator: Generator) -> Tensor:
    return through_medium(image, per_band(image, SCATTERING) * optical_depth, per_band(image, AIRLIGHT), generator)
