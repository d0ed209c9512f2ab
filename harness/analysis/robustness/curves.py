"""A score against the severity, in one panel for each corruption."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ...render.figures import COLOURS, FULL, Picture, add_legend, plot, shorten_label
from ...schema import MetricInfo
from ...scores.robustness import Estimate

Curve = Mapping[int, Estimate]
"""By severity, of which 0 is the clean score."""
_COLUMNS = 4
_PANEL_INCHES = 2.1


def _draw(panels: Mapping[str, Mapping[str, Curve]], info: MetricInfo, grid: Any) -> None:
    all_axes, scale = grid.ravel(), 100 if info.is_percent else 1
    grid[0, 0].figure.subplots_adjust(hspace=0.4, wspace=0.12)
    for axes, (title, curves) in zip(all_axes, panels.items(), strict=False):
        for number, (name, curve) in enumerate(curves.items()):
            colour, severities = COLOURS[number % len(COLOURS)], list(curve)
            rows = [[point["value"], point["low"], point["high"]] for point in curve.values()]
            values, lows, highs = scale * np.array(rows, float).T
            axes.fill_between(severities, lows, highs, color=colour, alpha=0.18, lw=0)
            axes.plot(severities, values, "o-", color=colour, ms=4, label=shorten_label(name), clip_on=False)
            axes.set_xticks(severities, [severity or "clean" for severity in severities])
        axes.set_title(shorten_label(title))
    for axes in all_axes[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(info.label)
    for axes in all_axes[: len(panels)][-grid.shape[1] :]:
        axes.set_xlabel("severity")
    if info.is_percent:
        all_axes[0].set_ylim(bottom=0)
    if len(lines := all_axes[0].get_lines()) > 1:
        add_legend(all_axes[0], lines, [line.get_label() for line in lines], loc="lower left")


def curves_plot(panels: Mapping[str, Mapping[str, Curve]], info: MetricInfo) -> Picture:
    """`panels` has, for each corruption, each model's curve."""
    columns = min(len(panels), _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    size = (FULL[0] * (columns + 0.3) / (_COLUMNS + 0.3), rows * _PANEL_INCHES + 0.7)
    caption = f"{info.label} at each severity. A band is the 95% interval over images."
    return plot(partial(_draw, panels, info), caption, size, nrows=rows, ncols=columns, sharey=True, squeeze=False)
