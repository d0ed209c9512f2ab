"""Scores under corruption, resampled alike in every cell, so that means, ratios and differences have intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from typing import NotRequired, TypedDict, cast

import numpy as np

from ..errors import UserError, did_you_mean, format_list
from ..schema import CLASS, MetricInfo, Record
from .intervals import no_interval_reason
from .jackknife import Reach, Replicates, blocks_for, bounds, leave_out, stretched_reach, student_reach
from .slices import groups_of
from .statistic import Scoring, Statistic, ratio

_KEY = "value"


class Estimate(TypedDict):
    """A number with its 95% interval over images, and over groups where there are any. What is undefined is null."""

    value: float | None
    low: float | None
    high: float | None
    group_low: NotRequired[float | None]
    group_high: NotRequired[float | None]


@dataclass(frozen=True)
class Resampled:
    """A score on all the images, and without each image or group in turn. A last axis may hold the classes.

    Every cell leaves out the same images, so arithmetic on these is paired.
    """

    rows: np.ndarray
    """The whole split, then the leave-outs of images, then those of groups."""
    image_rows: int

    def __add__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.rows + other.rows, self.image_rows)

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.rows - other.rows, self.image_rows)

    def __truediv__(self, other: "Resampled | int") -> "Resampled":
        divisor = np.asarray(other) if isinstance(other, int) else other.rows
        return Resampled(ratio(self.rows, divisor), self.image_rows)

    @property
    def value(self) -> np.ndarray:
        return self.rows[0]

    @property
    def _left_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[1 : 1 + self.image_rows], self.rows[1 + self.image_rows :]

    def of_class(self, index: int) -> "Resampled":
        return Resampled(self.rows[:, index], self.image_rows)

    def as_score(self, is_fraction: bool, of_class: bool = False) -> Estimate:
        """With the interval that a run gives its own scores. That of a fraction is clipped to [0, 1]."""
        return self._estimate(stretched_reach, is_fraction, of_class)

    def estimate(self, of_class: bool = False) -> Estimate:
        """For a difference or a ratio of scores, with the plain interval of a comparison."""
        return self._estimate(student_reach, False, of_class)

    def _estimate(self, reach: Reach, is_fraction: bool, of_class: bool) -> Estimate:
        key = CLASS + _KEY if of_class else _KEY

        def ends(left_out: np.ndarray) -> tuple[float, float]:
            if not len(left_out):
                return nan, nan
            replicates = Replicates({key: self.rows[:1]}, {key: left_out - self.value}, len(left_out))
            low, high = bounds(replicates, unbounded=() if is_fraction else [key], reach=reach)[key]
            return float(low), float(high)

        over_images, over_groups = self._left_out
        low, high = ends(over_images)
        estimate: Estimate = {"value": float(self.value), "low": low, "high": high}
        if len(over_groups):
            estimate["group_low"], estimate["group_high"] = ends(over_groups)
        return estimate

    def p_value(self) -> float:
        """Of a difference: the two-sided t-test on the jackknife's standard error over images."""
        from scipy.special import stdtr

        left_out = self._left_out[0]
        if not len(left_out) or np.isnan(left_out).any():
            return nan
        standard_error = np.sqrt((len(left_out) - 1) * left_out.var())
        if not standard_error:
            return float(self.value == 0)
        return float(2 * stdtr(len(left_out) - 1, -abs(self.value) / standard_error))


def at_least_zero(estimate: Estimate) -> Estimate:
    """For a ratio of two fractions, which has no upper limit."""
    return cast(Estimate, {key: float(np.maximum(cast(float, end), 0)) for key, end in estimate.items()})


def mean(scores: Sequence[Resampled]) -> Resampled:
    return sum(scores[1:], scores[0]) / len(scores)


class Resampler:
    """Reads one score, and its per-class form, from any cell of the same records."""

    def __init__(self, metric: str, records: Sequence[Record], group: str | None) -> None:
        self.metric, self.everything = metric, np.ones(len(records), bool)
        self._units: list[np.ndarray | None] = []
        if not no_interval_reason(len(records)):
            self._units.append(None)
            groups = groups_of(records, group)
            if groups and not no_interval_reason(len(records), len(groups.names)):
                self._units.append(groups.units)

    def class_key(self, scoring: Scoring) -> str | None:
        """The per-class score that goes with the metric, if there is one."""
        keys = self._statistic(scoring).scores(self.everything[None][:0])
        return next((key for key in (CLASS + self.metric, f"{CLASS}{scoring.class_headline}") if key in keys), None)

    def resample(self, scoring: Scoring, keys: Sequence[str]) -> list[Resampled]:
        statistic = self._statistic(scoring)
        blocks = blocks_for(len(self.everything))
        replicates = [leave_out(statistic, self.everything, units, blocks) for units in self._units]
        whole = replicates[0].whole if replicates else statistic.scores(self.everything[None])
        image_rows = replicates[0].units if replicates else 0
        return [
            Resampled(np.concatenate([whole[key], *(each.left_out(key) for each in replicates)]), image_rows)
            for key in keys
        ]

    def _statistic(self, scoring: Scoring) -> Statistic:
        no_subsets = self.everything[None][:0]  # Scoring these gives the names at no cost.
        by_name = {key: each for each in scoring.statistics for key in each.scores(no_subsets)}
        require_score(self.metric, list(by_name))
        return by_name[self.metric]


def require_score(metric: str, keys: Sequence[str]) -> None:
    known = [key for key in keys if not key.startswith(CLASS)]
    if metric not in known:
        raise UserError(
            f"There is no score {metric} to judge robustness by.{did_you_mean(metric, known)} "
            f"Choose from: {format_list(known, 30)}."
        )


def require_higher_is_better(metric: str, info: MetricInfo) -> None:
    if info.lower_is_better:
        raise UserError(f"rPC is the share of a score that is kept, but {metric} is an error. Choose another metric.")
