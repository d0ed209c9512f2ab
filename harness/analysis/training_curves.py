"""The report's section on how training went."""

import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..errors import UserError
from ..files import read_text
from ..render.figures import BLUE, GREY, ORANGE, clip_score_axis, plot
from ..render.page import Block, Columns, Facts, Section
from ..results.folder import RunFolder
from ..schema import CURVES_FILE, Results, TrainingCurves, TrainingSummary, info_of

_SIZE = (5.4, 2.9)
_MAX_POINTS = 1000
_MAX_MARKERS = 40


def training_sections(results: Results, folder: RunFolder) -> Iterator[Section]:
    """Nothing for a folder in which no training took place, or whose logs were removed."""
    path, training = folder.logs / CURVES_FILE, results.get("training")
    if training is None or not path.is_file():
        return
    try:
        blocks: list[Block] = [Columns(list(_plots(json.loads(read_text(path)), results)))]
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged. Copy it again, or remove it to go without curves.") from error
    if parts := list(_users_parts(training)):
        blocks.append(Facts(parts))
    yield Section("Training", blocks)


def _plots(curves: TrainingCurves, results: Results) -> Iterator[Block]:
    training = results["training"]
    key = training["selected_by"]
    info = info_of(results, key)
    factor, unit = (100, "%") if info.is_percent else (1, info.unit)
    losses = [(point["step"], point["loss"]) for point in curves["train"]]
    rates = [(point["step"], point["lr"]) for point in curves["train"]]
    scores = [(point["step"], score * factor) for point in curves["val"] if (score := point["score"]) is not None]
    of_average = ", of the averaged weights" if "ema" in training["settings"] else ""
    kept = training["step"]
    for points, label, caption, marked in [
        (losses, "training loss", "The loss, averaged over the steps between two points.", None),
        (
            scores,
            f"validation {info.label}, {unit}".rstrip(", "),
            f"Validation{of_average}. The star is best.ckpt.",
            kept,
        ),
        (rates, "learning rate", "The head's learning rate.", None),
    ]:
        if points:
            yield plot(partial(_draw_curve, points, label, marked), caption, _SIZE, label.partition(",")[0])


def _draw_curve(points: list[tuple[int, float]], label: str, marked: int | None, axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    # Counted from the end, so that the last point is drawn.
    steps, values = zip(*points[:: -(len(points) // _MAX_POINTS + 1)], strict=True)
    axes.plot(steps, values, color=BLUE, marker="o" if len(points) <= _MAX_MARKERS else "", markersize=3, clip_on=False)
    for step, value in points:
        if step == marked:
            axes.plot(step, value, "*", color=ORANGE, markeredgecolor=GREY, markersize=13, clip_on=False)
    if label == "training loss" and 0 < 100 * min(values) < max(values):
        axes.set_yscale("log")
    else:
        axes.ticklabel_format(axis="y", scilimits=(-2, 4), useOffset=False)
        if min(values) >= 0:
            clip_score_axis(axes, 100 if label.endswith("%") else math.inf)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel="step", ylabel=label, xlim=(0, None))


def _users_parts(training: TrainingSummary) -> Iterator[tuple[str, str]]:
    settings = training["settings"]
    callbacks = {f"callbacks.{name}": section for name, section in settings.get("callbacks", {}).items()}
    for key, section in {**settings, **callbacks}.items():
        if isinstance(section, dict) and "_target_" in section:
            yield key, str(section["_target_"])
    if "ema" in settings:
        yield "ema.decay", str(settings["ema"]["decay"])
