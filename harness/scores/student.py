"""Critical values of Student's t. Importing scipy's would take a tenth of the time of a whole comparison."""

import math
from functools import cache, lru_cache

import numpy as np

_NODES, _MOST_STEPS = 48, 30


@cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


@lru_cache(2**14)
def critical_value(degrees: float, level: float) -> float:
    """For a two-sided interval, within 1e-8 of scipy's from 1 to 10^7 degrees of freedom.

    With t = sqrt(degrees) * tan(angle), the density of the angle is proportional to cos(angle)^(degrees - 1).
    Its integral from 0 is concave, so Newton's method rises to the angle that holds `level` of the whole.
    """
    if not degrees > 0:
        return math.nan
    nodes, weights = _quadrature()
    whole = math.sqrt(math.pi) / 2 * math.exp(math.lgamma(degrees / 2) - math.lgamma((degrees + 1) / 2))
    angle = 0.0
    for _ in range(_MOST_STEPS):
        held = angle * float(weights @ np.cos(angle * nodes) ** (degrees - 1))
        step = (level * whole - held) / math.cos(angle) ** (degrees - 1)
        angle += step
        if step < 1e-9 * angle:
            break
    return math.sqrt(degrees) * math.tan(angle)
