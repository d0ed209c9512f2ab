"""Each image's scores in a semantic run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...labels import LabelSpace
from ...render.image_table import ClassColumn, ImageTable, NumberColumn, TextColumn
from ...schema import MetricInfo, Record, Results
from ...scores.confusions import Confusions
from ...scores.semantic import class_iou, image_miou
from ...scores.statistic import ratio
from ..image_table import headline_table

_NOTE = (
    "Scores are in %, per image, so their mean is not the run's score. The largest error is the confusion with the "
    "most pixels. Choosing a class shows only the images in which it is labelled or predicted."
)


def _largest_errors(confusions: Confusions, names: Sequence[str]) -> list[str]:
    names = [*names, "the ignored value"]
    wrong = np.flatnonzero(confusions.scored & (confusions.truth != confusions.predicted))
    largest_first = wrong[np.argsort(-confusions.pixels[wrong], kind="stable")]
    images, firsts = np.unique(confusions.image[largest_first], return_index=True)
    errors = [""] * confusions.images
    for image, cell in zip(images, largest_first[firsts], strict=True):
        errors[image] = f"{names[confusions.truth[cell]]} taken for {names[confusions.predicted[cell]]}"
    return errors


def image_table(results: Results, records: Sequence[Record]) -> ImageTable:
    labels = LabelSpace.from_description(results["protocol"]["labels"])
    confusions = Confusions.of(records, len(labels))
    counts = confusions.class_counts()
    correct, labelled, _ = counts.values
    iou = NumberColumn("IoU", class_iou(counts.values), MetricInfo())
    return replace(
        headline_table(results, records, image_miou(counts, labels).tolist()),
        numbers=[
            NumberColumn(
                "pixel accuracy", ratio(counts.sum_by_image(correct), counts.sum_by_image(labelled)), MetricInfo()
            ),
            NumberColumn("labelled classes", counts.sum_by_image(labelled > 0)),
        ],
        texts=[TextColumn("largest error", _largest_errors(confusions, labels.names))],
        class_score=ClassColumn(iou, counts.image, counts.label, labels.names),
        note=_NOTE,
    )
