"""The intervals of a run, as results.json holds them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import count
from ..schema import CLASS, ClassScores, Interval
from .jackknife import FEWEST_IMAGES, Bounds, blocks_for, bounds, describe_methods, leave_out, stretched_reach
from .statistic import Statistic

FEW_IMAGES = 10
"""A class that is labelled in fewer images is flagged."""
FEWEST_GROUPS = 2


@dataclass
class Intervals:
    ends: Bounds = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)
    reason: str = "The score is undefined, or rests on a single image or group."
    """Why a score has no interval, if it has none."""

    def overall(self, names: Sequence[str]) -> dict[str, Interval]:
        return {name: self._interval(name) for name in names}

    def _interval(self, name: str) -> Interval:
        low, high = self.ends.get(name, (np.nan, np.nan))
        if np.isnan(low):
            return {"low": None, "high": None, "method": None, "reason": self.reason}
        return {"low": float(low), "high": float(high), "method": self.methods[name]}

    def of_class(self, index: int) -> dict[str, dict[str, float]]:
        return {
            name.removeprefix(CLASS): {"low": float(low[index]), "high": float(high[index])}
            for name, (low, high) in self.ends.items()
            if name.startswith(CLASS)
        }

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals(self.ends | other.ends, self.methods | other.methods, self.reason)


def no_interval_reason(images: int, groups: int | None = None) -> str | None:
    """Why there can be no interval, if so."""
    if images < FEWEST_IMAGES:
        return f"An interval needs at least {FEWEST_IMAGES} images, and this score rests on {count(images, 'image')}."
    if groups is not None and groups < FEWEST_GROUPS:
        return "All the images belong to one group, so none can be left out."
    return None


def intervals(
    statistics: Sequence[Statistic],
    members: np.ndarray,
    units: np.ndarray | None = None,
    blocks: int | None = None,
    unbounded: Container[str] = (),
) -> Intervals:
    """Jackknife intervals over the images that boolean `members` selects, or over their groups if `units` is given."""
    images = int(members.sum())
    groups = None if units is None else int(units.max()) + 1
    if reason := no_interval_reason(images, groups):
        return Intervals(reason=reason)
    unit_count, unit_noun = (images, "images") if groups is None else (groups, "groups")
    result = Intervals()
    for statistic in statistics:
        replicates = leave_out(statistic, members, units, blocks or blocks_for(images))
        result.ends |= bounds(replicates, unbounded=unbounded, reach=stretched_reach)
        result.methods |= describe_methods(replicates, unit_count, unit_noun)
    return result


def rests_on_few(class_scores: ClassScores, class_headline: str | None) -> bool:
    """Whether a class has a score, and is labelled in too few images to trust it."""
    has_score = class_headline is None or not np.isnan(class_scores[class_headline])
    return bool(has_score and class_scores.get("images", FEW_IMAGES) < FEW_IMAGES)
