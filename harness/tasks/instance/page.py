"""The report's sections for an instance run."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from PIL import Image

from ...errors import count
from ...render.figures import Picture, picture, shorten_label
from ...render.formatting import image_name, percent
from ...render.page import Columns, Gallery, PictureLabels, Section
from ...render.table import Table
from ...results.examples import Example, load_examples
from ...results.folder import RunFolder
from ...schema import RunProtocol
from ..image_table import image_sections
from ..tables import all_scores_section, slice_sections
from .image_table import image_table
from .labels import Label, label_texts, placed_labels
from .panels import STATUS_STYLES, YELLOW, dim, load_layers, with_regions
from .plots import precision_recall_plots
from .tables import InstanceResults, class_table, density_table, error_table, size_table

_NOT_ERRORS = ("found", "correct", "crowd", "in_crowd")
_ERRORS = "errors only"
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


def _example_gallery(example: Example, folder: RunFolder, protocol: RunProtocol) -> Gallery:
    photo, id_maps = load_layers(example, folder.examples)
    dimmed = dim(photo)
    pictures = [_photo(photo, "image")] if "image" in example["files"] else []
    errors_only = dimmed
    legend: dict[str, str] = {}
    labels: dict[str, list[Label]] = {_ERRORS: []}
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
        texts = label_texts(example, layer, protocol)
        labels[layer] = placed_labels(id_maps[layer], texts, list(map(bool, colours)))
        labels[_ERRORS] += placed_labels(id_maps[layer], texts, list(map(bool, error_colours)))
    pictures.append(_photo(errors_only, _ERRORS))
    title = f"{example['rank'].capitalize()}: {image_name(example['id'])}, F1 {percent(example['score'])}"
    height, width, _ = photo.shape
    return Gallery(
        pictures,
        title,
        legend=list(legend.items()),
        image_id=example["id"],
        overlay_opacity=1 if "image" in example["files"] else None,
        labels={caption: PictureLabels((width, height), entries) for caption, entries in labels.items() if entries},
    )


def _crop_picture(crop: Example, class_name: str, folder: RunFolder) -> Picture:
    photo, id_maps = load_layers(crop, folder.examples)
    outlined = with_regions(photo, id_maps["prediction"], [YELLOW], fill=0)
    where = image_name(shorten_label(crop["id"]))
    return _photo(outlined, f"{shorten_label(class_name)}, score {crop['score']:.2f}, in {where}")


def _review_section(results: InstanceResults, crops: Sequence[Example], folder: RunFolder) -> Section:
    """The detections that touch no label: as crops, or as a table if the run saved no pictures."""
    review = results["review"]
    summary = (
        f"Confident detections that overlap no labelled object: {review['total']:,}. They count as false positives, "
        "but some may be real objects that were never labelled. These are the most confident."
    )
    if crops:
        classes = {(detection["id"], detection["detection"]): detection["class"] for detection in review["detections"]}
        pictures = [_crop_picture(crop, classes[crop["id"], crop["detection"]], folder) for crop in crops]
        return Section("Detections on background", [summary, Gallery(pictures, columns=6)])
    rows = []
    for detection in review["detections"][:_MAX_REVIEW_ROWS]:
        box = ", ".join(f"{side:z.0f}" for side in detection["box"])
        rows.append((detection["id"], detection["class"], box, detection["score"]))
    table = Table(["image id", "class", "box: x, y, width, height", "score"], rows, left=3)
    return Section("Detections on background", [summary, table])


def report_sections(results: InstanceResults, folder: RunFolder) -> Iterator[Section]:
    yield Section("Classes", [class_table(results)])
    yield Section("Precision and recall", [Columns(list(precision_recall_plots(results)))])
    yield _error_section(results)
    yield from slice_sections(results)
    examples = load_examples(folder.examples)
    if results["review"]["total"]:
        yield _review_section(results, [example for example in examples if example["rank"] == "review"], folder)
    yield from image_sections(results, folder, partial(image_table, results))
    whole_images = [example for example in examples if example["rank"] != "review"]
    if galleries := [_example_gallery(example, folder, results["protocol"]) for example in whole_images]:
        introduction = (
            "The worst, median and best images, by their own F1. Click one to open it large, with each object's class "
            "and each detection's class and score."
        )
        yield Section("Examples", [introduction, *galleries])
    yield all_scores_section(results)
