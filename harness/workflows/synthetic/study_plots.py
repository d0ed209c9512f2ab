"""A study's plot. It is drawn from what study.json holds, so that an export can draw it again."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...render.figures import BLUE, FULL, GREY, ORANGE, Picture, nominal_size, plot, shorten_label
from .study_schema import StoredCase, StoredDifference

_LETTERS_PER_INCH = 10
_TURNED_LETTERS = 14


def _name_classes(axes: Any, classes: Sequence[str]) -> None:
    """The names are turned where they would not fit side by side."""
    width, height = nominal_size(axes.figure)
    positions = range(len(classes))
    if max(map(len, classes)) <= _LETTERS_PER_INCH * width / len(classes):
        axes.set_xticks(positions, [shorten_label(name, 99) for name in classes])
        return
    names = [shorten_label(name, _TURNED_LETTERS) for name in classes]
    axes.set_xticks(positions, names, rotation=45, ha="right", rotation_mode="anchor")
    axes.figure.subplots_adjust(bottom=(0.25 + 0.06 * max(map(len, names))) / height)


def _draw_gains(classes: Sequence[str], rows: Sequence[StoredDifference], axes: Any) -> None:
    for arm, offset, colour, marker in [("oversampled", -0.12, ORANGE, "s"), ("synthetic", 0.12, BLUE, "o")]:
        if by_class := {row["name"]: (row["delta"], row["low"], row["high"]) for row in rows if row["arm"] == arm}:
            delta, low, high = 100 * np.array([by_class[name] for name in classes], float).T
            positions = np.arange(len(classes)) + offset
            axes.vlines(positions, low, high, color=colour)
            axes.plot(positions, delta, marker, color=colour, label=f"{arm} - real")
    axes.axhline(0, color=GREY, lw=1)
    _name_classes(axes, classes)
    axes.set(ylabel="change in IoU, points")
    axes.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))


def gain_plot(case: StoredCase) -> Picture | None:
    """Each class's change in IoU from the real arm to each other arm. None without such a pair of arms."""
    rows = [row for row in case["differences"] if row["baseline"] == "real" and row["metric"] == "iou"]
    if not rows:
        return None
    groups = case["frequency_groups"]
    classes = [*groups["head"], *groups["middle"], *groups["tail"]]
    subject = f"{case['scenario']}, {case['variant']}"
    caption = f"{subject}: the change in each class, from head to tail, with 95% intervals over images."
    return plot(partial(_draw_gains, classes, rows), caption, (FULL[0], 3), f"gains {subject}", 0.2 * len(classes))
