"""The plots in the report of a semantic run."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...render.figures import BLUE, GREY, INK, ORANGE, Picture, clip_score_axis, nominal_size, plot, shorten_label
from ...render.table import Score
from ...schema import ClassScores
from .tables import CalibrationBin, CoverageCurve, SemanticResults

_GROUP_STYLES = {"head": (BLUE, "o"), "middle": (GREY, "s"), "tail": (ORANGE, "^")}
_MAX_NAMED_POINTS = 200
_MAX_MATRIX_CLASSES = 40
_MAX_ANNOTATED_CLASSES = 15
"""A confusion matrix with more rows has smaller names, and no numbers in its cells."""


def _log_ticks(low: float, high: float) -> list[float]:
    """The logarithms of round percentages up to 100: powers of ten, and on a short axis also three times those."""
    multiples = [1, 3] if high - low < 4 else [1]
    candidates = np.log10(np.outer(10.0 ** np.arange(-9, 3), multiples).ravel())
    return [tick for tick in candidates if low <= tick <= min(high, 2)]


def _name_points(axes: Any, points: Mapping[str, tuple[float, float]], axis_width: float) -> None:
    """Name each point on its right, or else its left, if no other point or label is between them or under the name."""
    width, height = nominal_size(axes.figure)
    inch, line_height = axis_width / (width - 0.9), 15 / (height - 0.85)
    lowest, highest = axes.get_xlim()
    occupied = [(x, x, y) for x, y in points.values()]
    for name, (x, y) in list(points.items())[:_MAX_NAMED_POINTS]:
        label = shorten_label(name)
        reach = (0.14 + 0.069 * len(label)) * inch
        for side, alignment in [(1, "left"), (-1, "right")]:
            start, end = sorted([x, x + side * reach])
            is_covered = any(
                left < end and right > start and abs(y - level) < line_height for left, right, level in occupied
            )
            if not is_covered and start > lowest and end < highest + 0.2 * inch:
                occupied.append((start, end, y))
                axes.text(x + side * 0.07 * inch, max(y, 2.5), label, fontsize=8.5, ha=alignment, va="center")
                break


def _draw_frequency(classes: Mapping[str, ClassScores], axes: Any) -> None:
    # The points hold logarithms on a linear axis, since matplotlib's log axis makes dozens of ticks, which is slow.
    total = sum(scores["support"] for scores in classes.values())
    points = {
        name: (np.log10(100 * scores["support"] / total), 100 * scores["iou"]) for name, scores in classes.items()
    }
    for group, (colour, marker) in _GROUP_STYLES.items():
        names = [name for name, scores in classes.items() if scores["group"] == group]
        if not names:
            continue
        x, y = np.array([points[name] for name in names]).T
        ious = [Score.of(classes[name], "iou") for name in names]
        lows, highs = 100 * np.array([(iou.low, iou.high) for iou in ious], float).T
        axes.vlines(x, lows, highs, colour, alpha=0.4, lw=1.5)
        axes.scatter(x, y, 32, colour, marker=marker, label=group, zorder=3, clip_on=False)

    log_shares = [x for x, _ in points.values()]
    low = min(min(log_shares) - 0.15, 0.9)
    high = max(max(log_shares), 1) + 0.1
    high += (high - low) * 1.5 / nominal_size(axes.figure)[0]  # Room for the last name.
    ticks = _log_ticks(low, high)
    axes.set_xticks(ticks, [f"{10**tick:.2g}%".replace("1e+02", "100") for tick in ticks])
    axes.set(xlim=(low, high), ylim=(0, 100), xlabel="share of the labelled pixels", ylabel="IoU, %")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderpad=0, handletextpad=0)
    _name_points(axes, points, high - low)


def frequency_plot(results: SemanticResults) -> Picture:
    labelled = {name: scores for name, scores in results["per_class"].items() if scores["support"]}
    caption = "IoU against how common a class is, with 95% intervals. Names that would overlap are left out."
    return plot(partial(_draw_frequency, labelled), caption, (11, 4.2), "iou-by-frequency")


def _draw_matrix(shares: np.ndarray, row_names: list[str], column_names: list[str], margin: float, axes: Any) -> None:
    """`margin` is the room for the names, in inches."""
    from matplotlib.colors import PowerNorm

    figure = axes.figure
    width, height = nominal_size(figure)
    bottom = margin * 0.75
    axes.set_position([margin / width, bottom / height, 1 - (margin + 0.85) / width, 1 - (bottom + 0.3) / height])
    image = axes.imshow(100 * shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="none", aspect="auto")
    axes.set(xticks=[], yticks=[], title="rows: truth; columns: prediction")
    axes.spines[:].set(visible=True, color="#c9d0d8")

    is_annotated = len(row_names) <= _MAX_ANNOTATED_CLASSES
    font_size = 9.5 if is_annotated else 8
    # Plain text in place of ticks, which cost several times as much.
    for y, name in enumerate(row_names):
        axes.text(-0.008, y, name, size=font_size, ha="right", va="center", transform=axes.get_yaxis_transform())
    slanted = {"rotation": 45, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    for x, name in enumerate(column_names):
        axes.text(x, -0.015, name, size=font_size, transform=axes.get_xaxis_transform(), **slanted)
    if is_annotated:
        for y, x in np.argwhere(shares >= 0.005):
            colour = "white" if shares[y, x] > 0.4 else INK
            axes.text(x, y, f"{100 * shares[y, x]:.0f}", size=8.5, ha="center", va="center", color=colour)

    box = axes.get_position()
    colour_bar_axes = figure.add_axes([box.x1 + 0.12 / width, box.y0, 0.11 / width, box.height])
    figure.colorbar(image, colour_bar_axes, ticks=[0, 1, 10, 25, 50, 100], format="%d%%").outline.set_visible(False)


def largest_first(counts: np.ndarray) -> list[int]:
    """The flat indices of the counts above zero, from the largest count to the smallest."""
    return np.argsort(-counts, axis=None, kind="stable")[: np.count_nonzero(counts)].tolist()


def confusion_plot(matrix: np.ndarray, names: Sequence[str]) -> Picture:
    """The rows are the commonest true classes. The columns are those, then the other classes predicted for them."""
    support = matrix.sum(axis=1)
    labelled = largest_first(support)
    rows = labelled[:_MAX_MATRIX_CLASSES]
    only_predicted = [index for index in largest_first(matrix[rows].sum(axis=0)) if index not in rows]
    columns = (rows + only_predicted)[: _MAX_MATRIX_CLASSES + 1]
    shares = matrix[np.ix_(rows, columns)] / support[rows, None]
    labels = [shorten_label(names[index]) for index in columns]

    margin = 0.35 + 0.068 * max(map(len, labels))
    cell_size = float(np.clip(4 / len(columns), 0.185, 0.7))
    width = max(margin + 0.85 + cell_size * len(columns), 4.5)
    height = margin * 0.75 + 0.3 + max(cell_size * len(rows), 1.5)
    caption = "The confusion matrix, from the most common class to the rarest. A row adds up to 100%."
    if len(rows) < len(labelled):
        caption += f" Only the {len(rows)} most common are shown."
    min_width = margin + 0.85 + len(columns) * (0.24 if len(rows) <= _MAX_ANNOTATED_CLASSES else 0.165)
    draw = partial(_draw_matrix, shares, labels[: len(rows)], labels, margin)
    return plot(draw, caption, (width, height), "confusion", min_width)


def _draw_reliability(bins: Sequence[CalibrationBin], axes: Any) -> None:
    filled = [bucket for bucket in bins if bucket["pixels"]]
    confidence = np.array([bucket["confidence"] for bucket in filled])
    accuracy = np.array([bucket["accuracy"] for bucket in filled])
    pixels = np.array([bucket["pixels"] for bucket in filled])
    middles = [50 * (bucket["low"] + bucket["high"]) for bucket in filled]
    axes.bar(middles, 100 * pixels / pixels.sum(), 92 / len(bins), color="#d5dbe2", label="share of the pixels")
    axes.plot([0, 100], [0, 100], "--", color=GREY, lw=1, label="perfect calibration")
    axes.plot(100 * confidence, 100 * accuracy, "o-", color=BLUE, ms=4, label="this model", clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence, %", ylabel="accuracy, %")
    axes.legend(loc="upper left")


def reliability_plot(results: SemanticResults) -> Picture:
    caption = f"Reliability diagram. ECE is {Score.of(results, 'ece')}. Points below the diagonal are overconfident."
    return plot(partial(_draw_reliability, results["calibration"]["bins"]), caption, name="reliability")


def _draw_coverage(curve: CoverageCurve, axes: Any) -> None:
    axes.plot(100 * np.array(curve["coverage"]), 100 * np.array(curve["accuracy"]), color=BLUE, clip_on=False)
    axes.set(
        xlim=(0, 100), ylim=(None, 100), xlabel="coverage: pixels kept, %", ylabel="accuracy on the pixels kept, %"
    )
    clip_score_axis(axes)


def coverage_plot(results: SemanticResults) -> Picture:
    caption = "Accuracy when the least confident pixels are left out."
    return plot(partial(_draw_coverage, results["calibration"]["curve"]), caption, name="coverage")
