"""The built-in corruptions, with their strength at each severity."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Generator, Tensor

from . import air, camera, water


@dataclass(frozen=True)
class BuiltIn:
    function: Callable[[Tensor, float, Generator], Tensor]
    family: str
    strengths: tuple[float, float, float, float, float]
    unit: str
    """What a strength measures."""
    needs_rgb: bool = True
    """Whether it suits only 8-bit red, green and blue, since it depends on colour or on how light is encoded."""


_TABLE = (
    BuiltIn(camera.gaussian_noise, "camera", (0.015, 0.035, 0.065, 0.11, 0.18), "standard deviation", needs_rgb=False),
    BuiltIn(camera.defocus_blur, "camera", (0.7, 1.5, 2.5, 4, 6), "radius", needs_rgb=False),
    BuiltIn(camera.motion_blur, "camera", (2, 5, 9, 14, 21), "length", needs_rgb=False),
    BuiltIn(camera.jpeg, "camera", (50, 25, 15, 9, 5), "quality"),
    BuiltIn(camera.low_light, "camera", (0.3, 1, 1.8, 2.7, 3.7), "stops"),
    BuiltIn(camera.overexposure, "camera", (0.25, 0.65, 1.1, 1.55, 2), "stops"),
    BuiltIn(camera.low_contrast, "camera", (0.9, 0.72, 0.55, 0.39, 0.25), "share kept", needs_rgb=False),
    BuiltIn(camera.low_resolution, "camera", (1.5, 2.5, 4, 6, 8), "factor", needs_rgb=False),
    BuiltIn(water.red_loss, "water", (0.7, 2.5, 5, 9, 14), "metres of depth"),
    BuiltIn(water.turbidity, "water", (0.006, 0.06, 0.18, 0.35, 0.58), "attenuation per metre"),
    BuiltIn(water.marine_snow, "water", (40, 250, 800, 2000, 4500), "flakes"),
    BuiltIn(air.haze, "air", (0.004, 0.04, 0.14, 0.33, 0.6), "optical depth"),
)
BUILT_IN = {entry.function.__name__: entry for entry in _TABLE}
FAMILIES = {
    family: [name for name, entry in BUILT_IN.items() if entry.family == family]
    for family in dict.fromkeys(entry.family for entry in _TABLE)
}
