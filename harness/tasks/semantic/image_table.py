"""Each image's scores in a semantic run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...labels import LabelSpace
from ...render.image_table import ImageTable, NumberColumn, TextColumn
from ...schema import MetricInfo, Record, Results
from ...scores.confusions import Confusions
from ...scores.semantic import class_iou
from ...scores.statistic import defined_mean, ratio
from ..image_table import headline_table

_NOTE = (
    "Scores are in %, each of one image alone, so their mean is not the run's. The largest error is the confusion with "
    "the most pixels. A class keeps the images in which it is labelled or predicted."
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
    iou, correct, labelled = class_iou(counts), counts[:, 0], counts[:, 1]
    return replace(
        headline_table(results, records, defined_mean(iou.take(labels.in_mean, axis=-1)).tolist()),
        numbers=[
            NumberColumn("pixel accuracy", ratio(correct.sum(axis=1), labelled.sum(axis=1)), MetricInfo()),
            NumberColumn("labelled classes", np.count_nonzero(labelled, axis=1)),
        ],
        texts=[TextColumn("largest error", _largest_errors(confusions, labels.names))],
        class_score=NumberColumn("IoU", iou, MetricInfo()),
        classes=labels.names,
        note=_NOTE,
    )
