"""Signs that an instance run's labels, model or settings distort its scores."""

from collections.abc import Iterator

import numpy as np

from ..errors import count, format_list
from ..schema import RunProtocol, RunWarning
from .instance_errors import MatchResult, f1_scores
from .instance_hints import numbering_hints
from .matching import DetectionTable

_CAUTIOUS_GAP = 0.15
"""A model is called cautious if its precision exceeds its recall by more than this."""
CAUTIOUS_ADVICE = "choose the threshold on validation data, as metrics.score_threshold=val does."


def instance_warnings(result: MatchResult, protocol: RunProtocol) -> list[RunWarning]:
    table = result.table
    return [
        *numbering_hints(table, protocol),
        *_count_warnings(result, protocol),
        *_model_warnings(table, protocol),
        *_label_warnings(table),
    ]


def _count_warnings(result: MatchResult, protocol: RunProtocol) -> Iterator[RunWarning]:
    table, counts = result.table, result.counts()
    if not counts["objects"]:
        yield RunWarning(
            "no_objects",
            "No image has a labelled object, so AP is undefined and every detection is false. Check the labels.",
        )
    dropped = ~table.kept
    if dropped.any():
        capped_images = len(np.unique(table.image[dropped]))
        yield RunWarning(
            "detections_capped",
            f"metrics.max_detections={table.rules.max_detections} drops {count(int(dropped.sum()), 'detection')} "
            f"in {count(capped_images, 'image')}, so crowded scenes are under-scored. The default is no cap.",
        )
    scores = f1_scores(counts["true_positives"], counts["detections"], counts["objects"])
    if scores["precision"] - scores["recall"] > _CAUTIOUS_GAP:
        advice = "." if "tuning" in protocol else f", and {CAUTIOUS_ADVICE}"
        yield RunWarning(
            "cautious_model",
            f"The model is cautious: {scores['precision']:.0%} of its detections are right, but it finds only "
            f"{scores['recall']:.0%} of the objects. See recall by size and by density{advice}",
        )


def _model_warnings(table: DetectionTable, protocol: RunProtocol) -> Iterator[RunWarning]:
    rules = table.rules
    if "outputs" in protocol and not rules.class_agnostic:
        objects = np.bincount(table.object_label[~table.crowd], minlength=table.classes)
        labelled = [name for label, name in enumerate(protocol["labels"]["names"]) if objects[label]]
        outputs = set(protocol["outputs"])
        unknown = [name for name in labelled if name not in outputs]
        if unknown:
            yield RunWarning(
                "classes_without_output",
                f"The model has no class for {format_list(unknown)}, so all such objects are missed. To ask only "
                "whether objects are found, add metrics.class_agnostic=true.",
            )
    score_floor = protocol.get("model_settings", {}).get("score_floor", 0)
    if score_floor > rules.score_threshold:
        yield RunWarning(
            "score_floor",
            f"The model drops detections that score under {score_floor:g}, which is above metrics.score_threshold.",
        )
    if len(table.score) and not 0 <= table.score.min() <= table.score.max() <= 1:
        yield RunWarning(
            "score_range",
            f"Scores run from {table.score.min():g} to {table.score.max():g}, not from 0 to 1. AP holds, but "
            f"F1 counts all that score at least {rules.score_threshold:g}.",
        )


def _label_warnings(table: DetectionTable) -> Iterator[RunWarning]:
    empty = int((~table.crowd & (table.object_area == 0)).sum())
    if empty:
        yield RunWarning(
            "empty_objects", f"The labels hold {count(empty, 'object')} without a pixel, which no detection can match."
        )
    tiny = int((table.object_area < 3).sum())
    if tiny > max(len(table.object_area) / 4, 10):
        yield RunWarning(
            "tiny_objects", f"{tiny:,} labelled objects have under 3 pixels. Were the masks smoothed or resized?"
        )
