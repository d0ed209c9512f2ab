"""Each image's scores and errors in an instance run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...render.image_table import ImageTable, NumberColumn
from ...schema import MetricInfo, Record, Results, metric_part
from ...scores.instance import match_result_of
from ...scores.statistic import ratio
from ..image_table import headline_table

_FALSE_DETECTIONS = {
    "no_label": "on no label",
    "poor_outline": "poor outline",
    "wrong_class": "wrong class",
    "duplicate": "duplicate",
}
_NOTE = (
    "F1 is in %, of one image alone, and undefined without objects or detections. The rest are counts, at the run's "
    "thresholds. A class keeps the images in which it is labelled or detected."
)


def image_table(results: Results, records: Sequence[Record]) -> ImageTable:
    matched = match_result_of([metric_part(record, "matches") for record in records], results["protocol"])
    table = matched.table
    found, detections, objects = matched.per_image()
    counts = {"objects": objects, "detections": detections, "missed": objects - found}
    for status, name in _FALSE_DETECTIONS.items():
        counts[name] = np.bincount(table.image[matched.status == status], minlength=table.images)
    class_totals = table.count_detections(matched.counted) + table.count_objects(~table.crowd)
    class_f1 = ratio(2 * table.count_detections(matched.true_positive), class_totals)
    return replace(
        headline_table(results, records, matched.image_f1().tolist()),
        numbers=[NumberColumn(name, values) for name, values in counts.items()],
        class_score=NumberColumn("F1", class_f1, MetricInfo()),
        classes=results["protocol"]["labels"]["names"],
        note=_NOTE,
    )
