"""The sign that detections number their classes otherwise than the labels: the right masks, of the wrong class."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from ..errors import count, format_list
from ..schema import RunProtocol, RunWarning
from .matching import DetectionTable

# Renumbering is worth a hint when it names this share of the outlined objects rightly, and this many times as many.
_MIN_SHARE, _MIN_FACTOR = 0.6, 1.5
_NEARLY = 0.9
_MIN_OBJECTS_FOR_ANY_ORDER = 5
"""With fewer, some order of the classes nearly always fits."""


def numbering_hints(table: DetectionTable, protocol: RunProtocol) -> Iterator[RunWarning]:
    confusions = _class_confusions(table)
    outlined = confusions.total()
    right = sum(number for (predicted, true), number in confusions.items() if predicted == true)

    def right_under(mapping: Mapping[int, int]) -> int:
        return sum(confusions[pair] for pair in mapping.items())

    candidates = dict(_candidate_mappings(confusions))
    shift = max(candidates, key=lambda shift: right_under(candidates[shift]))
    # A free order always gains a little on a true shift, from the model's own mistakes.
    if shift is None:
        enough = _NEARLY * right_under(candidates[None])
        shift = next((step for step in (-1, 1) if right_under(candidates[step]) >= enough), None)
    renumbered = right_under(candidates[shift])
    if renumbered >= max(_MIN_SHARE * outlined, _MIN_FACTOR * right, 1):
        names = protocol["labels"]["names"]
        moves = [f"{names[old]} as {names[new]}" for old, new in sorted(candidates[shift].items()) if old != new]
        yield RunWarning(
            "class_numbering",
            f"The predictions may number the classes differently: of {count(outlined, 'object')} that they "
            f"outline, {right:,} get the right class, and {renumbered:,} would by reading {format_list(moves, 8)}. "
            f"Nothing was changed; {_remedy(protocol, shift)}",
        )


def _class_confusions(table: DetectionTable) -> Counter[tuple[int, int]]:
    """How often each (predicted, true) class occurs, with each object's most confident detection of any class."""
    pairs = table.pairs
    pairs = pairs.select(np.flatnonzero((pairs.iou >= table.rules.iou_threshold) & ~table.crowd[pairs.object]))
    score, best_score = table.score[pairs.detection], np.full(len(table.crowd), -np.inf)
    np.maximum.at(best_score, pairs.object, score)
    pairs = pairs.select(np.flatnonzero(score == best_score[pairs.object]))
    objects, first = np.unique(pairs.object, return_index=True)
    keys = table.label[pairs.detection[first]] * table.classes + table.object_label[objects]
    return Counter({divmod(key, table.classes): number for key, number in Counter(keys.tolist()).items()})


def _candidate_mappings(confusions: Counter[tuple[int, int]]) -> Iterator[tuple[int | None, Mapping[int, int]]]:
    """The true class of each predicted one, with the shift that gives it. The simplest come first."""
    for shift in (-1, 1):
        yield shift, {predicted: true for predicted, true in confusions if true == predicted + shift}
    if confusions.total() >= _MIN_OBJECTS_FOR_ANY_ORDER:
        one_to_one: dict[int, int] = {}
        taken = set()
        for (predicted, true), _ in confusions.most_common():
            if predicted not in one_to_one and true not in taken:
                taken.add(true)
                one_to_one[predicted] = true
        yield None, one_to_one


def _remedy(protocol: RunProtocol, shift: int | None) -> str:
    inference, values = protocol["inference"], list(protocol["labels"]["values"])
    if inference.get("mode") != "saved":
        return "check the order of the model's classes, and set it with model.classes=[...]."
    is_consecutive = isinstance(values[0], int) and values == list(range(values[0], values[0] + len(values)))
    saved_ids_are_values = "encoding" not in inference or (inference["encoding"] == "indices" and values[0] == 0)
    if shift and is_consecutive and saved_ids_are_values and not protocol.get("class_map"):
        if shift == 1:
            return "if each id is one lower than the dataset's, add model.encoding=minus_one."
        return "if each id is one higher than the dataset's, as Ultralytics writes them, add model.encoding=plus_one."
    return "state what the saved ids mean with model.encoding, or with model.class_map={0:name,1:other}."
