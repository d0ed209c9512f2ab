"""Training noise: the spread of a score over runs that differ only in their seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .jackknife import t_quantile


@dataclass(frozen=True)
class Spread:
    runs: int
    mean: float
    sd: float
    """The sample standard deviation. NaN for a single run."""
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Sequence[float | None]) -> "Spread":
        scores = np.array(values, np.float64)
        sd = scores.std(ddof=1) if len(scores) > 1 else np.nan
        return cls(len(scores), float(scores.mean()), float(sd), float(scores.min()), float(scores.max()))


def welch_interval(baseline: Spread, other: Spread) -> tuple[float, float]:
    """Welch's t interval for the other's mean minus the baseline's. NaN unless both have two runs or more."""
    if min(baseline.runs, other.runs) < 2:
        return np.nan, np.nan
    runs = np.array([baseline.runs, other.runs])
    variances_of_means = np.array([baseline.sd, other.sd]) ** 2 / runs
    variance = variances_of_means.sum()
    margin = 0
    if variance != 0:
        degrees_of_freedom = variance**2 / (variances_of_means**2 / (runs - 1)).sum()
        margin = t_quantile(degrees_of_freedom) * np.sqrt(variance)
    delta = other.mean - baseline.mean
    return float(delta - margin), float(delta + margin)
