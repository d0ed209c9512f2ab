"""Plots of score against cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from math import isfinite
from typing import Any

import numpy as np

from ..render.figures import (
    COLOURS,
    GREY,
    HALF,
    Picture,
    add_legend_above,
    clip_score_axis,
    plot,
    shorten_label,
)
from ..render.table import Score
from ..schema import MetricInfo, info_of
from .cost_tables import COST_COLUMNS, CostColumn, device_phrase
from .settings import Setting

_MARKERS = "os^Dv"
_MAX_NAMED = 15
_LOG_FROM = 30
"""The ratio of the highest cost to the lowest from which the axis is logarithmic."""


@dataclass(frozen=True)
class _Point:
    name: str
    cost: float
    score: float
    low: float
    high: float


def _score_range(setting: Setting, metric: str) -> tuple[float | None, float | None]:
    if len(setting.runs) > 1:
        return setting.spread(metric).lowest, setting.spread(metric).highest
    score = Score.of(setting.runs[0].results, metric)
    return score.low, score.high


def _points(settings: Sequence[Setting], metric: str, info: MetricInfo, column: CostColumn) -> Iterator[_Point]:
    factor = 100 if info.is_percent else 1
    for setting in settings:
        cost, score = column.cell(setting.costs).value, setting.spread(metric).mean
        if cost and isfinite(score):
            yield _Point(setting.name, cost, *factor * np.array([score, *_score_range(setting, metric)], float))


def _pareto_front(points: Sequence[_Point], info: MetricInfo) -> list[_Point]:
    """The points that no cheaper one matches, from the cheapest."""
    sign = -1 if info.lower_is_better else 1
    front: list[_Point] = []
    for point in sorted(points, key=lambda point: (point.cost, -sign * point.score)):
        if not front or sign * point.score > sign * front[-1].score:
            front.append(point)
    return front


def _draw(points: Sequence[_Point], info: MetricInfo, column: CostColumn, axes: Any) -> None:
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    front = _pareto_front(points, info)
    axes.step([point.cost for point in front], [point.score for point in front], "--", where="post", color=GREY, lw=1)
    handles = []
    for point, colour, marker in zip(points, cycle(COLOURS), cycle(_MARKERS)):
        axes.vlines(point.cost, point.low, point.high, colour, alpha=0.5, lw=1.5)
        handles += axes.plot(point.cost, point.score, marker, color=colour, clip_on=False)
    costs = [point.cost for point in points]
    if max(costs) >= _LOG_FROM * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    else:
        axes.set_xlim(0, 1.08 * max(costs))
        axes.locator_params("x", nbins=5)
    if info.is_percent:
        clip_score_axis(axes)
    axes.set(xlabel=column.heading, ylabel=f"{info.label}, {info.unit}".rstrip(", "))
    if len(points) <= _MAX_NAMED:
        add_legend_above(axes, handles, [shorten_label(point.name, 44) for point in points])


def cost_plots(settings: Sequence[Setting], metric: str) -> Iterator[Picture]:
    """One for each cost in which the settings differ. What depends on the device is plotted only if they share one."""
    info = info_of(settings[0].runs[0].results, metric)
    devices = {device_phrase(cost) for setting in settings for cost in setting.costs if cost}
    has_seeds = any(len(setting.runs) > 1 for setting in settings)
    bars = "the range over seeds, or for one run its 95% interval" if has_seeds else "95% intervals"
    for column in COST_COLUMNS:
        points = list(_points(settings, metric, info, column))
        if len({point.cost for point in points}) < 2 or (column.depends_on_device and len(devices) > 1):
            continue
        where = f" on {next(iter(devices))}" if column.depends_on_device else ""
        caption = f"{info.label} against {column.description}{where}. Bars are {bars}, and dashes the Pareto front."
        if len(points) > _MAX_NAMED:
            caption += " The points are too many to name."
        # Each name may need a line of the legend.
        size = (HALF[0], HALF[1] + 0.12 * min(len(points), _MAX_NAMED))
        yield plot(partial(_draw, points, info, column), caption, size, name=f"cost-{column.key}")
