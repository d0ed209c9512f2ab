"""The report's sections for an instance run."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from ...errors import count
from ...render.figures import Picture, picture, shorten_label
from ...render.formatting import percent
from ...render.page import Columns, Gallery, Section
from ...render.table import Table
from ...results.examples import Example, load_examples
from ...results.folder import RunFolder
from ..tables import all_scores_section, slice_sections
from .panels import STATUS_STYLES, YELLOW, dim, load_layers, with_regions
from .plots import precision_recall_plots
from .tables import InstanceResults, class_table, density_table, error_table, size_table

_NOT_ERRORS = ("found", "correct", "crowd", "in_crowd")
_MAX_REVIEW_ROWS = 12


def _error_section(results: InstanceResults) -> Section:
    counts = results["counts"]
    summary = (
        f"The labels hold {count(counts['objects'], 'object')}. The model made "
        f"{count(counts['detections'], 'confident detection')}, of which {counts['true_positives']:,} match one."
    )
    breakdown = Columns([size_table(results), density_table(results)])
    return Section("Errors", [summary, error_table(results), breakdown])


def _photo(pixels: np.ndarray, caption: str) -> Picture:
    return picture(Image.fromarray(pixels), caption, photo=True)


def _example_gallery(example: Example, folder: RunFolder) -> Gallery:
    photo, id_maps = load_layers(example, folder.examples)
    dimmed = dim(photo)
    pictures = [_photo(photo, "image")] if "image" in example["files"] else []
    errors_only = dimmed
    legend: dict[str, str] = {}
    for layer, statuses in [("truth", example["truth_status"]), ("prediction", example["prediction_status"])]:
        colours: list[str | None] = []
        error_colours: list[str | None] = []
        for status in statuses:
            colour = None  # A status without a style, such as `unconfident`, is not drawn.
            if status in STATUS_STYLES:
                name, colour = STATUS_STYLES[status]
                legend[name] = colour
            colours.append(colour)
            error_colours.append(None if status in _NOT_ERRORS else colour)
        pictures.append(_photo(with_regions(dimmed, id_maps[layer], colours), layer))
        errors_only = with_regions(errors_only, id_maps[layer], error_colours)
    pictures.append(_photo(errors_only, "errors only"))
    title = f"{example['rank'].capitalize()}: {example['id']}, F1 {percent(example['score'])}"
    return Gallery(pictures, title, legend=list(legend.items()))


def _crop_picture(crop: Example, folder: RunFolder) -> Picture:
    photo, id_maps = load_layers(crop, folder.examples)
    outlined = with_regions(photo, id_maps["prediction"], [YELLOW], fill=0)
    return _photo(outlined, f"{shorten_label(crop['id'])}, {crop['score']:.2f}")


def _review_section(results: InstanceResults, crops: Sequence[Example], folder: RunFolder) -> Section:
    """The detections that touch no label: as crops, or as a table if the run saved no pictures."""
    review = results["review"]
    summary = (
        f"Confident detections that touch no label: {review['total']:,}. They count as false, but some may be real "
        "objects that were never labelled. These are the most confident."
    )
    if crops:
        return Section("On no label", [summary, Gallery([_crop_picture(crop, folder) for crop in crops], columns=6)])
    rows = []
    for detection in review["detections"][:_MAX_REVIEW_ROWS]:
        box = ", ".join(f"{side:.0f}" for side in detection["box"])
        rows.append((detection["id"], detection["class"], box, detection["score"]))
    table = Table(["image", "class", "box: x, y, width, height", "score"], rows, left=3)
    return Section("On no label", [summary, table])


def report_sections(results: InstanceResults, folder: RunFolder) -> Iterator[Section]:
    yield Section("Classes", [class_table(results)])
    yield Section("Precision and recall", [Columns(list(precision_recall_plots(results)))])
    yield _error_section(results)
    yield from slice_sections(results)
    examples = load_examples(folder.examples)
    if results["review"]["total"]:
        yield _review_section(results, [example for example in examples if example["rank"] == "review"], folder)
    if galleries := [_example_gallery(example, folder) for example in examples if example["rank"] != "review"]:
        yield Section("Examples", ["The worst, median and best images, by their own F1.", *galleries])
    yield all_scores_section(results)
