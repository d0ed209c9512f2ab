"""The report's sections for a semantic run."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from ...render.figures import VERMILION, Picture, open_thumbnail, picture, rgb
from ...render.formatting import image_name, percent
from ...render.page import MASK_OPACITY, Block, Columns, Gallery, Section
from ...render.table import Score, Table
from ...results.examples import Example, load_examples
from ...results.folder import RunFolder
from ...schema import LabelDescription
from ..image_table import image_sections
from ..tables import all_scores_section, slice_sections
from .image_table import image_table
from .panels import IGNORED_COLOUR, class_colours, class_indices
from .plots import confusion_plot, coverage_plot, frequency_plot, largest_first, reliability_plot
from .tables import SemanticResults, category_table, class_table, cover_table

_MAX_CONFUSIONS = 8
_MAX_LEGEND_CLASSES = 30
_RIGHT, _WRONG = (226, 232, 238), rgb(VERMILION)


def _commonest_confusions(matrix: np.ndarray, names: list[str]) -> Table | str:
    errors = matrix.copy()
    np.fill_diagonal(errors, 0)
    rows = []
    for flat_index in largest_first(errors)[:_MAX_CONFUSIONS]:
        truth, predicted = np.unravel_index(flat_index, errors.shape)
        pixels = errors[truth, predicted]
        description = f"{percent(pixels / matrix[truth].sum())}% of {names[truth]} is predicted as {names[predicted]}"
        rows.append((description, Score(pixels / errors.sum())))
    if not rows:
        return "No pixel is wrong."
    return Table(["the most common confusions", "% of all errors"], rows)


def _confusion_section(results: SemanticResults) -> Section:
    matrix = np.array(results["confusion"], np.int64)
    names = [*results["per_class"], "the ignored value"]
    blocks: list[Block] = [confusion_plot(matrix, names), _commonest_confusions(matrix, names)]
    # The matrix has no row for the ignored value.
    true_pixels = np.append(matrix.sum(axis=1), 0)
    fits_side_by_side = np.count_nonzero(matrix.sum(axis=0) + true_pixels) <= 10
    return Section("Confusions", [Columns(blocks)] if fits_side_by_side else blocks)


def _coloured_map(indices: np.ndarray, colours: np.ndarray, caption: str) -> Picture:
    if len(colours) > 256:
        return picture(Image.fromarray(colours[indices]), caption)
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours.tobytes())
    return picture(image, caption)


def _example_gallery(example: Example, folder: RunFolder, labels: LabelDescription) -> Gallery:
    layers = {layer: open_thumbnail(folder.examples, name) for layer, name in example["files"].items()}
    names, colours = class_colours(labels)
    ignored_index = len(names) - 1
    truth, prediction = class_indices(layers["truth"], labels), class_indices(layers["prediction"], labels)
    error_colours = np.array([_RIGHT, _WRONG, IGNORED_COLOUR], np.uint8)
    errors = np.where(truth == ignored_index, 2, truth != prediction)

    pictures = [picture(layers["image"], "image", photo=True)] if "image" in layers else []
    pictures += [
        _coloured_map(truth, colours, "truth"),
        _coloured_map(prediction, colours, "prediction"),
        _coloured_map(errors, error_colours, "error: wrong in orange, ignored in black"),
    ]
    pixels = np.bincount(np.concatenate([truth.ravel(), prediction.ravel()]))
    legend = [(names[index], colours[index].tolist()) for index in largest_first(pixels)[:_MAX_LEGEND_CLASSES]]
    title = f"{example['rank'].capitalize()}: {image_name(example['id'])}, mIoU {percent(example['score'])}"
    opacity = MASK_OPACITY if "image" in layers else None
    return Gallery(pictures, title, legend=legend, image_id=example["id"], overlay_opacity=opacity)


def report_sections(results: SemanticResults, folder: RunFolder) -> Iterator[Section]:
    yield Section("Classes", [class_table(results), frequency_plot(results)])
    if "per_category" in results:
        yield Section("Categories", [category_table(results)])
    yield _confusion_section(results)
    yield from slice_sections(results)
    if "cover" in results:
        yield Section("Coral cover", ["Each kind's share of the benthic pixels, in %.", cover_table(results)])
    if "calibration" in results:
        yield Section("Calibration", [Columns([reliability_plot(results), coverage_plot(results)])])
    yield from image_sections(results, folder, partial(image_table, results))
    if examples := load_examples(folder.examples):
        galleries = [_example_gallery(example, folder, results["protocol"]["labels"]) for example in examples]
        introduction = "The worst, median and best images, by their own mIoU. Click one to open it large."
        yield Section("Examples", [introduction, *galleries])
    yield all_scores_section(results)
