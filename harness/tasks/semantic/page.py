"""The report's sections for a semantic run."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from ...render.figures import BLUE, GREY, INK, ORANGE, VERMILION, Picture, open_picture, picture, plot, rgb, short
from ...render.formatting import percent
from ...render.page import Block, Columns, Gallery, Section
from ...render.table import Score, Table
from ...results.examples import load_examples
from ...results.folder import RunFolder
from ...schema import ClassScores, LabelDescription
from ..tables import score_table, scores_at_least, slice_tables
from .tables import SemanticResults, class_table, cover_table

_MATRIX_CLASSES, _CONFUSIONS, _LEGEND_CLASSES = 40, 8, 30
_GROUP_MARKS = {"head": (BLUE, "o"), "middle": (GREY, "s"), "tail": (ORANGE, "^")}
_RIGHT, _WRONG, _IGNORED = (226, 232, 238), rgb(VERMILION), (0, 0, 0)


def _draw_frequency(classes: dict[str, ClassScores], axes: Any) -> None:
    total = sum(own["support"] for own in classes.values())
    points = {name: (np.log10(100 * own["support"] / total), 100 * own["iou"]) for name, own in classes.items()}
    for group, (colour, marker) in _GROUP_MARKS.items():
        if names := [name for name, own in classes.items() if own["group"] == group]:
            x, y = np.array([points[name] for name in names]).T
            scores = [Score.of(classes[name], "iou") for name in names]
            axes.vlines(x, *(100 * np.array([(s.low, s.high) for s in scores], float).T), colour, alpha=0.4, lw=1.5)
            axes.scatter(x, y, 32, colour, marker=marker, label=group, zorder=3, clip_on=False)
    logs = [x for x, _ in points.values()]
    low, high = min(min(logs) - 0.15, 0.9), max(max(logs), 1) + 0.1
    high += (high - low) * 0.14
    # The axis is logarithmic by hand, since matplotlib's own makes dozens of ticks, which is slow.
    ticks = [
        t
        for t in np.log10(np.outer(10.0 ** np.arange(-9, 3), [1, 3][: 1 + (high - low < 4)]).ravel())
        if low <= t <= min(high, 2)
    ]
    axes.set_xticks(ticks, [f"{10**tick:.2g}%".replace("1e+02", "100") for tick in ticks])
    axes.set(xlim=(low, high), ylim=(0, 100), xlabel="share of the labelled pixels", ylabel="IoU, %")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderpad=0, handletextpad=0)
    _name_points(axes, points, high - low)


def _name_points(axes: Any, points: dict[str, tuple[float, float]], width: float) -> None:
    """Name each point whose label would cover no other point or label."""
    taken = [(x, x, y) for x, y in points.values()]
    for name, (x, y) in list(points.items())[:200]:
        label, start = short(name), x + width * 0.007
        end = start + width * 0.0068 * len(label)
        if not any(left < end and right > start and abs(y - at) < 4.5 for left, right, at in taken):
            taken.append((start - width * 0.02, end, y))
            axes.text(start, max(y, 2.5), label, fontsize=8.5, va="center", clip_on=True)


def _classes(results: SemanticResults) -> Section:
    labelled = {name: own for name, own in results["per_class"].items() if own["support"]}
    caption = "IoU against how common a class is, with 95% intervals. Names that would overlap are left out."
    return Section("Classes", [class_table(results), plot(partial(_draw_frequency, labelled), caption, (11, 4.2))])


def _draw_matrix(shares: np.ndarray, rows: list[str], columns: list[str], margin: float, axes: Any) -> None:
    from matplotlib.colors import PowerNorm

    figure = axes.figure
    width, height = figure.get_size_inches()
    axes.set_position(
        [margin / width, margin * 0.75 / height, 1 - (margin + 0.85) / width, 1 - (margin * 0.75 + 0.3) / height]
    )
    image = axes.imshow(100 * shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="none", aspect="auto")
    axes.set(xticks=[], yticks=[], title="rows: truth; columns: prediction")
    axes.spines[:].set(visible=True, color="#c9d0d8")
    size = 9.5 if len(rows) <= 15 else 8
    # Plain text in place of ticks, which cost several times as much.
    for y, name in enumerate(rows):
        axes.text(-0.008, y, name, size=size, ha="right", va="center", transform=axes.get_yaxis_transform())
    slanted = {"rotation": 45, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    for x, name in enumerate(columns):
        axes.text(x, -0.015, name, size=size, transform=axes.get_xaxis_transform(), **slanted)
    for y, x in np.argwhere(shares >= 0.005) if len(rows) <= 15 else ():
        colour = "white" if shares[y, x] > 0.4 else INK
        axes.text(x, y, f"{100 * shares[y, x]:.0f}", size=8.5, ha="center", va="center", color=colour)
    box = axes.get_position()
    bar = figure.add_axes([box.x1 + 0.12 / width, box.y0, 0.11 / width, box.height])
    figure.colorbar(image, bar, ticks=[0, 1, 10, 25, 50, 100], format="%d%%").outline.set_visible(False)


def _matrix(matrix: np.ndarray, names: list[str]) -> Picture:
    support = matrix.sum(axis=1)
    rows = np.argsort(-support, kind="stable")[: min(np.count_nonzero(support), _MATRIX_CLASSES)].tolist()
    predicted = matrix[rows].sum(axis=0)
    further = [c for c in np.argsort(-predicted, kind="stable").tolist() if predicted[c] and c not in rows]
    columns = (rows + further)[: _MATRIX_CLASSES + 1]
    shares = matrix[np.ix_(rows, columns)] / support[rows, None]
    labels = [short(names[c]) for c in columns]
    margin, cell = 0.35 + 0.068 * max(map(len, labels)), float(np.clip(4 / len(columns), 0.185, 0.7))
    size = (max(margin + 0.85 + cell * len(columns), 4.5), margin * 0.75 + 0.3 + max(cell * len(rows), 1.5))
    cut = f" Only the {len(rows)} commonest are shown." * bool(len(rows) < np.count_nonzero(support))
    caption = f"Where each class's pixels went, from the commonest class to the rarest. A row adds up to 100%.{cut}"
    return plot(partial(_draw_matrix, shares, labels[: len(rows)], labels, margin), caption, size)


def _confusions(results: SemanticResults) -> Section:
    matrix, names = np.array(results["confusion"], np.int64), [*results["per_class"], "the ignored value"]
    wrong = matrix.copy()
    np.fill_diagonal(wrong, 0)
    worst = np.argsort(-wrong, axis=None, kind="stable")[: min(np.count_nonzero(wrong), _CONFUSIONS)]
    rows = [
        (
            f"{percent(wrong[t, p] / matrix[t].sum())}% of {names[t]} is taken for {names[p]}",
            Score(wrong[t, p] / wrong.sum()),
        )
        for t, p in zip(*np.unravel_index(worst, wrong.shape), strict=True)
    ]
    words: Block = Table(["the commonest confusions", "% of all errors"], rows) if rows else "No pixel is wrong."
    figure = _matrix(matrix, names)
    small = np.count_nonzero(matrix.sum(axis=0) + np.append(matrix.sum(axis=1), 0)) <= 10
    return Section("Confusions", [Columns([figure, words])] if small else [figure, words])


def _painted(indices: np.ndarray, colours: np.ndarray, caption: str) -> Picture:
    image = Image.fromarray(colours[indices])
    if len(colours) <= 256:
        image = Image.fromarray(indices.astype(np.uint8))
        image.putpalette(colours.tobytes())
    return picture(image, caption)


def _example(example: Mapping[str, Any], folder: RunFolder, labels: LabelDescription) -> Gallery:
    parts = {part: open_picture(folder.examples, name) for part, name in example["files"].items()}
    names, colours = [*labels["names"], "ignored"], np.array([*labels["colours"], _IGNORED], np.uint8)
    truth, prediction = (
        np.minimum(np.asarray(parts[part], np.int64), len(names) - 1) for part in ("truth", "prediction")
    )
    errors = np.where(truth == len(names) - 1, 2, truth != prediction)
    pictures = [picture(parts["image"], "image", photo=True)] if "image" in parts else []
    pictures += [_painted(truth, colours, "truth"), _painted(prediction, colours, "prediction")]
    pictures.append(
        _painted(errors, np.array([_RIGHT, _WRONG, _IGNORED], np.uint8), "error: wrong in orange, ignored in black")
    )
    pixels = np.bincount(np.concatenate([truth.ravel(), prediction.ravel()]))
    present = np.argsort(-pixels, kind="stable")[: np.count_nonzero(pixels)]
    legend = [(names[c], colours[c].tolist()) for c in present[:_LEGEND_CLASSES]]
    title = f"{example['rank'].capitalize()}: {example['id']}, mIoU {percent(example['score'])}"
    return Gallery(pictures, title, legend=legend)


def _draw_reliability(bins: list[Mapping[str, Any]], axes: Any) -> None:
    filled = [own for own in bins if own["pixels"]]
    confidence, accuracy, pixels = (
        np.array([own[key] for own in filled]) for key in ("confidence", "accuracy", "pixels")
    )
    middles = [50 * (own["low"] + own["high"]) for own in filled]
    axes.bar(middles, 100 * pixels / pixels.sum(), 92 / len(bins), color="#d5dbe2", label="share of the pixels")
    axes.plot([0, 100], [0, 100], "--", color=GREY, lw=1, label="perfect calibration")
    axes.plot(100 * confidence, 100 * accuracy, "o-", color=BLUE, ms=4, label="this model", clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence, %", ylabel="accuracy, %")
    axes.legend(loc="upper left")


def _draw_coverage(curve: Mapping[str, Any], axes: Any) -> None:
    axes.plot(100 * np.array(curve["coverage"]), 100 * np.array(curve["accuracy"]), color=BLUE, clip_on=False)
    axes.set(xlim=(0, 100), ylim=(None, 100), xlabel="coverage: pixels kept, %", ylabel="accuracy on those, %")


def _calibration(results: SemanticResults) -> Section:
    own = results["calibration"]
    below = "Points below the diagonal are overconfident."
    figures = [
        plot(partial(_draw_reliability, own["bins"]), f"Reliability. ECE is {Score.of(results, 'ece')}. {below}"),
        plot(partial(_draw_coverage, own["curve"]), "Accuracy when the least confident pixels are left out."),
    ]
    return Section("Calibration", [Columns(figures)])


def report_sections(results: SemanticResults, folder: RunFolder) -> Iterator[Section]:
    yield _classes(results)
    yield _confusions(results)
    if slices := list(slice_tables(results, scores_at_least(results, "primary"))):
        yield Section("Slices", slices)
    if "cover" in results:
        yield Section("Coral cover", ["Each kind's share of the benthic pixels, in %.", cover_table(results)])
    if "calibration" in results:
        yield _calibration(results)
    if examples := load_examples(folder.examples):
        galleries = [_example(example, folder, results["protocol"]["labels"]) for example in examples]
        yield Section("Examples", ["The worst, median and best images, by their own mIoU.", *galleries])
    yield Section("All scores", [score_table(results, results["metrics"])])
