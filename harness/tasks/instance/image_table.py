"""Each image's scores and errors in an instance run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...render.image_table import ClassColumn, ImageTable, NumberColumn
from ...schema import MetricInfo, Record, Results, metric_part
from ...scores.instance import match_result_of
from ...scores.instance_errors import f1_scores
from ..image_table import headline_table

_FALSE_DETECTIONS = {
    "no_label": "on background",
    "poor_outline": "poor outline",
    "wrong_class": "wrong class",
    "duplicate": "duplicate",
}
_NOTE = (
    "F1 is in %, per image, and undefined without objects or detections. The rest are counts, at the run's "
    "thresholds. Choosing a class shows only the images in which it is labelled or detected."
)


def image_table(results: Results, records: Sequence[Record]) -> ImageTable:
    matched = match_result_of([metric_part(record, "matches") for record in records], results["protocol"])
    table = matched.table
    found, detections, objects = matched.per_image()
    counts = {"objects": objects, "detections": detections, "missed": objects - found}
    for status, name in _FALSE_DETECTIONS.items():
        counts[name] = np.bincount(table.image[matched.status == status], minlength=table.images)
    cells = table.count_by_class(
        table.detection_entries(matched.true_positive),
        table.detection_entries(matched.counted),
        table.object_entries(~table.crowd),
    )
    class_f1 = NumberColumn("F1", f1_scores(*cells.values)["f1"], MetricInfo())
    return replace(
        headline_table(results, records, matched.image_f1().tolist()),
        numbers=[NumberColumn(name, values) for name, values in counts.items()],
        class_score=ClassColumn(class_f1, cells.image, cells.label, results["protocol"]["labels"]["names"]),
        note=_NOTE,
    )
