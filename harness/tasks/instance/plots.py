"""The plots in the report of an instance run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from ...render.figures import BLUE, COLOURS, GREY, INK, ORANGE, Picture, add_legend, plot, shorten_label
from ...render.formatting import percent
from ...scores.instance import METRICS
from .tables import F1Curve, InstanceResults

_LINE_STYLES = ("-", "--", ":")


def _percents(values: Sequence[float | None]) -> np.ndarray:
    return 100 * np.array(values, np.float64)


def _draw_precision_recall(recall: list[float], curves: Mapping[str, list[float | None]], axes: Any) -> None:
    lines = []
    for precision, line_style in zip(curves.values(), cycle(_LINE_STYLES)):
        lines += axes.plot(_percents(recall), _percents(precision), line_style, clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="recall, %", ylabel="precision, %")
    labels = [shorten_label(name) for name in curves]
    legend_fits_above = len(curves) < 4 and sum(len(name) for name in curves) < 42
    if legend_fits_above:
        add_legend(
            axes, lines, labels, loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderpad=0, columnspacing=1
        )
    else:
        add_legend(axes, lines, labels, loc="best", frameon=True, edgecolor="none")


def _draw_f1(curve: F1Curve, score_threshold: float, axes: Any) -> None:
    # Above the highest score, precision is undefined but stored as 0. Its line ends with the last true positive.
    precision = [value or None for value in curve["precision"]]
    for key, values, colour, line_style in [
        ("f1", curve["f1"], INK, "-"),
        ("precision", precision, BLUE, "--"),
        ("recall", curve["recall"], ORANGE, ":"),
    ]:
        label = METRICS[key].labelled(key).label
        axes.plot(curve["thresholds"], _percents(values), line_style, color=colour, label=label, lw=1.8)
    axes.axvline(score_threshold, color=GREY, lw=1)
    if best := curve["best"]:
        axes.plot(best["threshold"], 100 * best["f1"], "o", color=INK, clip_on=False)
    axes.set(ylim=(0, 101), xlabel="score threshold", ylabel="%", xmargin=0)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderpad=0)


def _f1_plot(results: InstanceResults) -> Picture:
    curve = results["f1_curve"]
    caption = "F1 against the score threshold. The line marks the one used."
    if best := curve["best"]:
        caption += (
            f" The dot marks the best, {percent(best['f1'])} at {best['threshold']}, "
            "which is tuned on the scored split and so is optimistic."
        )
    return plot(
        partial(_draw_f1, curve, results["protocol"]["metrics"]["score_threshold"]), caption, name="f1-by-threshold"
    )


def _per_class_plot(results: InstanceResults) -> Picture:
    recall, by_class = results["pr_curves"]["recall"], results["pr_curves"]["per_class"]
    commonest_first = sorted(by_class, key=lambda name: -results["per_class"][name]["support"])
    shown = {name: by_class[name] for name in commonest_first[: len(COLOURS)]}
    which = "each class" if len(shown) == len(by_class) else f"the {len(shown)} most common classes"
    caption = f"Precision against recall at mask IoU 0.50, for {which}."
    return plot(partial(_draw_precision_recall, recall, shown), caption, name="precision-recall-by-class")


def precision_recall_plots(results: InstanceResults) -> Iterator[Picture]:
    curves = results["pr_curves"]
    by_iou = {f"mask IoU {iou}": precision for iou, precision in curves["precision"].items()}
    caption = "Precision against recall, as a mean over the classes."
    yield plot(partial(_draw_precision_recall, curves["recall"], by_iou), caption, name="precision-recall")
    yield _f1_plot(results)
    if len(curves["per_class"]) > 1:
        yield _per_class_plot(results)
