"""The report's sections for an instance run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from ...errors import count
from ...render.figures import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    VERMILION,
    Picture,
    open_picture,
    picture,
    plot,
    rgb,
    short,
)
from ...render.formatting import percent
from ...render.overlays import overlay
from ...render.page import Block, Columns, Gallery, Section
from ...render.table import Score, Table
from ...results.examples import load_examples
from ...results.folder import RunFolder
from ...scores.instance import METRICS
from ..tables import score_table, scores_at_least, slice_tables
from .tables import InstanceResults, class_table, density_table, size_table

_YELLOW = "#f0e442"
# What became of an object or a detection: its name in words, and its colour.
_STATUS = {
    "found": ("right", BLUE),
    "correct": ("right", BLUE),
    "missed": ("missed", VERMILION),
    "no_label": ("on no label", _YELLOW),
    "poor_outline": ("poor outline", PURPLE),
    "wrong_class": ("wrong class", GREEN),
    "duplicate": ("duplicate", "#ffffff"),
    "crowd": ("crowd, not scored", GREY),
    "in_crowd": ("crowd, not scored", GREY),
}
_FINE = ("found", "correct", "crowd", "in_crowd")
_LINES = ("-", "--", ":")


def _percents(values: Sequence[float | None]) -> np.ndarray:
    return 100 * np.array(values, np.float64)


def _draw_curves(recall: list[float], curves: dict[str, list[float | None]], axes: Any) -> None:
    lines = [
        axes.plot(_percents(recall), _percents(precision), _LINES[number % 3], clip_on=False)[0]
        for number, precision in enumerate(curves.values())
    ]
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="recall, %", ylabel="precision, %")
    above = {"loc": "lower right", "bbox_to_anchor": (1, 0.99), "ncols": 3, "borderpad": 0, "columnspacing": 1}
    inside = {"loc": "best", "frameon": True, "edgecolor": "none"}
    axes.legend(
        lines, list(map(short, curves)), **(above if sum(map(len, curves)) < 42 and len(curves) < 4 else inside)
    )


def _draw_f1(curve: Mapping[str, Any], used: float, axes: Any) -> None:
    for key, colour, line in [("f1", INK, "-"), ("precision", BLUE, "--"), ("recall", ORANGE, ":")]:
        axes.plot(
            curve["thresholds"],
            _percents(curve[key]),
            line,
            color=colour,
            label=METRICS[key].labelled(key).label,
            lw=1.8,
        )
    axes.axvline(used, color=GREY, lw=1)
    if best := curve["best"]:
        axes.plot(best["threshold"], 100 * best["f1"], "o", color=INK, clip_on=False)
    axes.set(ylim=(0, 101), xlabel="score threshold", ylabel="%", xmargin=0)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=3, borderpad=0)


def _curves(results: InstanceResults) -> Section:
    curves, f1 = results["pr_curves"], results["f1_curve"]
    by_iou = {f"mask IoU {iou}": values for iou, values in curves["precision"].items()}
    caption = "F1 against the score threshold. The line marks the one used."
    if best := f1["best"]:
        caption += (
            f" The dot marks the best, {percent(best['f1'])} at {best['threshold']}, which is tuned on the scored "
            "split and so is optimistic."
        )
    figures = [
        plot(partial(_draw_curves, curves["recall"], by_iou), "Precision against recall, as a mean over the classes."),
        plot(partial(_draw_f1, f1, results["protocol"]["metrics"]["score_threshold"]), caption),
    ]
    if len(curves["per_class"]) > 1:
        names = sorted(curves["per_class"], key=lambda name: -results["per_class"][name]["support"])[: len(COLOURS)]
        which = "each class" if len(names) == len(curves["per_class"]) else f"the {len(names)} commonest classes"
        own = {name: curves["per_class"][name] for name in names}
        figures.append(plot(partial(_draw_curves, curves["recall"], own), f"The same at mask IoU 0.50, for {which}."))
    return Section("Precision and recall", [Columns(figures)])


def _errors(results: InstanceResults) -> Section:
    counts = results["counts"]
    kinds = {
        "missed: an object that no detection matches": counts["missed"],
        "on no label: a detection that touches no object": results["false_positives"]["no_label"],
        "poor outline: it overlaps an object too little": results["false_positives"]["poor_outline"],
        "wrong class: it matches an object of another class": results["false_positives"]["wrong_class"],
        "duplicate: its object was already found": results["false_positives"]["duplicate"],
    }
    total = sum(kinds.values())
    rows = [(kind, number, Score(number / total if total else None)) for kind, number in kinds.items()]
    words = (
        f"The labels hold {count(counts['objects'], 'object')}. The model made "
        f"{count(counts['detections'], 'confident detection')}, of which {counts['true_positives']:,} match one."
    )
    breakdown = Columns([size_table(results), density_table(results)])
    return Section("Errors", [words, Table(["error", "count", "% of errors"], rows, bar=2), breakdown])


def _painted(photo: np.ndarray, ids: np.ndarray, colours: Sequence[str | None], fill: float = 0.4) -> np.ndarray:
    return overlay(photo, ids, [rgb(colour) if colour else None for colour in colours], fill, outline=2)


def _layers(example: Mapping[str, Any], folder: RunFolder) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The photo, or a dark ground where there is none, and the id maps."""
    parts = {part: open_picture(folder.examples, name) for part, name in example["files"].items()}
    width, height = parts["prediction"].size
    # Enlarged first, so that the outlines of a small image stay thin.
    factor = max(400 // max(width, height), 1)
    size = (width * factor, height * factor)
    photo = parts.pop("image", Image.new("RGB", size, INK)).convert("RGB").resize(size, Image.Resampling.BICUBIC)
    maps = {part: np.asarray(ids.resize(size, Image.Resampling.NEAREST)) for part, ids in parts.items()}
    return np.asarray(photo), maps


def _photo(pixels: np.ndarray, caption: str) -> Picture:
    return picture(Image.fromarray(pixels), caption, photo=True)


def _example(example: Mapping[str, Any], folder: RunFolder) -> Gallery:
    photo, maps = _layers(example, folder)
    grey = np.asarray(Image.fromarray(photo).convert("L").point(lambda value: value * 3 // 4).convert("RGB"))
    pictures = [_photo(photo, "image")] if "image" in example["files"] else []
    errors = grey
    legend: dict[str, str] = {}
    for part in ("truth", "prediction"):
        shown = [_STATUS.get(status) for status in example[f"{part}_status"]]
        legend |= dict(filter(None, shown))
        colours = [own and own[1] for own in shown]
        pictures.append(_photo(_painted(grey, maps[part], colours), part))
        wrong = [None if s in _FINE else colour for s, colour in zip(example[f"{part}_status"], colours, strict=True)]
        errors = _painted(errors, maps[part], wrong)
    title = f"{example['rank'].capitalize()}: {example['id']}, F1 {percent(example['score'])}"
    return Gallery([*pictures, _photo(errors, "errors only")], title, legend=list(legend.items()))


def _review(results: InstanceResults, crops: Sequence[Mapping[str, Any]], folder: RunFolder) -> Section:
    review = results["review"]
    blocks: list[Block] = [
        f"Confident detections that touch no label: {review['total']:,}. They count as false, but some may be real "
        "objects that were never labelled. These are the most confident."
    ]
    pictures = []
    for crop in crops:
        photo, maps = _layers(crop, folder)
        pictures.append(
            _photo(_painted(photo, maps["prediction"], [_YELLOW], 0), f"{short(crop['id'])}, {crop['score']:.2f}")
        )
    rows = [
        (own["id"], own["class"], ", ".join(f"{side:.0f}" for side in own["box"]), own["score"])
        for own in review["detections"][:12]
    ]
    listed = Table(["image", "class", "box: x, y, width, height", "score"], rows, left=3)
    return Section("On no label", [*blocks, Gallery(pictures, columns=6) if pictures else listed])


def report_sections(results: InstanceResults, folder: RunFolder) -> Iterator[Section]:
    yield Section("Classes", [class_table(results)])
    yield _curves(results)
    yield _errors(results)
    if slices := list(slice_tables(results, scores_at_least(results, "primary"))):
        yield Section("Slices", slices)
    examples = load_examples(folder.examples)
    if results["review"]["total"]:
        yield _review(results, [example for example in examples if example["rank"] == "review"], folder)
    if galleries := [_example(example, folder) for example in examples if example["rank"] != "review"]:
        yield Section("Examples", ["The worst, median and best images, by their own F1.", *galleries])
    yield Section("All scores", [score_table(results, results["metrics"])])
