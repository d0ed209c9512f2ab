"""A prediction on the terminal, and as report.html, which is made from its folder alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...analysis.report import provenance_section
from ...errors import count
from ...render.figures import FULL, Picture, add_legend_above, css_colour, open_thumbnail, picture, plot, shorten_label
from ...render.formatting import image_name
from ...render.page import Block, Card, Gallery, Page, Section, write_page
from ...render.table import Table
from ...render.terminal import show
from ...results.folder import RunFolder
from ...scores.statistic import ratio
from .estimates import Quantities
from .schema import ImageRecord, PredictResults, Shown, read_prediction
from .tables import (
    best_score,
    class_table,
    cover_table,
    is_corrected,
    largest_first,
    protocol_sentence,
    totals_tables,
    trust_sentence,
)

_CARDS, _TERMINAL_ROWS, _PLOTTED_CLASSES, _PLOTTED_VIDEOS, _PLOTTED_POINTS = 4, 15, 6, 8, 600


def print_prediction(results: PredictResults, folder: RunFolder) -> None:
    names = largest_first(results["estimates"])
    blocks: list[Table | str] = [class_table(results, names[:_TERMINAL_ROWS] or list(results["estimates"])[:1])]
    if len(names) > _TERMINAL_ROWS:
        blocks.append(f"The report has {count(len(names) - _TERMINAL_ROWS, 'rarer class')}.")
    if "cover" in results:
        blocks.append(cover_table(results))
    blocks += totals_tables(results, _TERMINAL_ROWS)
    blocks.append(f"{protocol_sentence(results)}\n{trust_sentence(results)}")
    show([*blocks, f"Run folder: {folder.path}\nReport: {folder.report_file}"])


def write_prediction_report(folder: RunFolder) -> Path:
    results = read_prediction(folder)
    page = Page(
        f"Predictions on {Path(results['predict']['input']).name or results['predict']['input']}",
        list(_sections(results, cast(list[ImageRecord], folder.records()), folder)),
        cards=list(_cards(results)),
        lead=[protocol_sentence(results), trust_sentence(results)],
        warnings=results["warnings"],
        kind="prediction",
    )
    return write_page(folder.report_file, page)


def prediction_plots(folder: RunFolder) -> list[Block]:
    """The blocks of the report that may be plots."""
    results, records = read_prediction(folder), cast(list[ImageRecord], folder.records())
    return [*_estimate_blocks(results, records), *_courses(results, records)]


def _cards(results: PredictResults) -> Iterator[Card]:
    unit = ", count per image" if results["predict"]["unit"] == "objects" else ", %"
    estimates = {f"{kind} coral cover, %": entry for kind, entry in results.get("cover", {}).items()} or {
        name + unit: results["estimates"][name] for name in largest_first(results["estimates"])[:_CARDS]
    }
    for name, entry in estimates.items():
        note = "corrected with labels" if is_corrected(results) else "uncorrected"
        yield Card(name, best_score(results, entry), note + (", on few images" if entry["few_images"] else ""))


def _sections(results: PredictResults, records: Sequence[ImageRecord], folder: RunFolder) -> Iterator[Section]:
    prediction = results["predict"]
    yield Section("Counts" if prediction["unit"] == "objects" else "Shares", list(_estimate_blocks(results, records)))
    if courses := list(_courses(results, records)):
        yield Section("Along the video", courses)
    if totals := list(totals_tables(results)):
        yield Section("Totals", totals)
    if galleries := _galleries(prediction["gallery"], folder):
        yield Section("Gallery", ["Images at even steps through the input. overlays/ has all.", *galleries])
    if len(records) > 1 and (galleries := _galleries(prediction["least_confident"], folder)):
        measure = "score of their objects" if prediction["unit"] == "objects" else "probability of the predicted class"
        text = (
            f"The least confident images, by the mean {measure}. Check these by eye. They are not a random subset, so "
            "do not use labels for them in the corrected estimate. A model can also be confident and wrong."
        )
        yield Section("To check", [text, *galleries])
    if prediction["unreadable"]:
        rows = [(entry["id"], entry["error"]) for entry in prediction["unreadable"]]
        yield Section(
            "Unreadable", ["These are left out of every total and estimate.", Table(["id", "cause"], rows, left=2)]
        )
    yield provenance_section(results)


def _colours(results: PredictResults) -> dict[str, list[int]]:
    labels = results["protocol"]["labels"]
    return dict(zip(labels["names"], labels["colours"], strict=True))


def _estimate_blocks(results: PredictResults, records: Sequence[ImageRecord]) -> Iterator[Block]:
    if "cover" in results:
        yield cover_table(results)
    names, colours = largest_first(results["estimates"]), _colours(results)
    yield replace(class_table(results, names), swatches=[colours[name] for name in names])
    if absent := len(colours) - len(names):
        yield f"{count(absent, 'class')} of the model's {len(colours)} never occurred."
    if results["predict"]["unit"] == "objects" and names:
        yield _size_plot([record["counts"]["objects"] for record in records])


def _size_plot(objects: Sequence[Any]) -> Picture:
    key, unit = ("square_metres", "m") if all("square_metres" in each for each in objects) else ("pixels", "pixels")
    diameters = 2 * np.sqrt(np.concatenate([each[key] for each in objects]) / np.pi)

    def draw(axes: Any) -> None:
        axes.hist(diameters, bins=40)
        axes.set(xlabel=f"diameter of a circle of the same area, {unit}", ylabel="objects")

    return plot(draw, "The sizes of the objects that the model found. objects.csv has each.", FULL, "object-sizes")


def _courses(results: PredictResults, records: Sequence[ImageRecord]) -> Iterator[Block]:
    quantities, colours = Quantities.of(results), _colours(results)
    frames = defaultdict(list)
    for record in records:
        if "seconds" in record:
            frames[record["file"]].append(record)
    names = largest_first(results["estimates"])[:_PLOTTED_CLASSES]
    classes: dict[str, Any] = {name: (quantities.classes.index(name), css_colour(colours[name])) for name in names}
    kind_columns = enumerate(quantities.kinds, len(quantities.classes))
    kinds: dict[str, Any] = {kind: (column, None) for column, kind in kind_columns}
    unit = "objects" if quantities.counts_objects else "% of the pixels"
    for file, of_video in list(frames.items())[:_PLOTTED_VIDEOS]:
        for lines, label in [(kinds, "coral cover, %"), (classes, unit)]:
            if lines:
                yield _course_plot(quantities, of_video, lines, label, file)
    if len(frames) > _PLOTTED_VIDEOS:
        yield f"summary.csv has the frames of {count(len(frames) - _PLOTTED_VIDEOS, 'further video')}."


def _course_plot(
    quantities: Quantities, frames: Sequence[ImageRecord], lines: dict[str, Any], label: str, file: str
) -> Picture:
    """`lines` has each quantity's column and colour."""
    amounts, step = quantities.predicted(frames), -(-len(frames) // _PLOTTED_POINTS)
    starts = np.arange(0, len(frames), step)
    values = ratio(np.add.reduceat(amounts.parts, starts), np.add.reduceat(amounts.wholes, starts))
    seconds, scale = [frames[start]["seconds"] for start in starts.tolist()], 1 if quantities.counts_objects else 100

    def draw(axes: Any) -> None:
        marker = "o" if len(starts) <= 40 else None
        drawn = [
            axes.plot(seconds, scale * values[:, column], color=colour, marker=marker, markersize=3)[0]
            for column, colour in lines.values()
        ]
        axes.set(xlabel="seconds", ylabel=label, ylim=(0, None))
        add_legend_above(axes, drawn, list(map(shorten_label, lines)))

    pooled = f"pooled over {step} frames" if step > 1 else "in each frame"
    return plot(draw, f"{file}: uncorrected model predictions, {pooled}.", (FULL[0], 3.0), f"{Path(file).stem} {label}")


def _galleries(shown: Sequence[Shown], folder: RunFolder) -> list[Gallery]:
    if not shown or not folder.examples.is_dir():
        return []

    def caption(entry: Shown) -> str:
        name = image_name(entry["id"])
        return name if entry["confidence"] is None else f"{name}, confidence {entry['confidence']:.2f}"

    pictures = [picture(open_thumbnail(folder.examples, entry["file"]), caption(entry), photo=True) for entry in shown]
    return [Gallery(pictures[start : start + 2], columns=2) for start in range(0, len(pictures), 2)]
