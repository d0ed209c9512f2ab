"""Which class of the dataset each output of a semantic model stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UserError, count, format_list
from ..labels import LabelSpace, name_key
from ..log import warn

_IGNORED_NAMES = {"unlabelled", "unlabeled", "ignore", "ignored", "void", "no data", "nodata"}


class LabelMismatch(UserError):
    """The model predicts other classes than the dataset has."""


@dataclass(frozen=True)
class Channels:
    total: int
    """The number of the model's outputs."""
    kept: tuple[int, ...]
    """The outputs that take part in the argmax."""
    classes: tuple[int, ...]
    """The class index of each kept output; `labels.void` for the ignored value."""


def match_channels(outputs: Sequence[str | None], labels: LabelSpace) -> Channels:
    """Match by name. Outputs without names are in the order of the classes, or of the mask values."""
    by_name = _by_name(outputs, labels)
    classes = [index for index in by_name if index is not None]
    every_output_matched = len(classes) == len(outputs)
    every_class_once = sorted(index for index in classes if index != labels.void) == list(range(len(labels)))
    if not (every_output_matched and every_class_once):
        classes = _by_position(outputs, by_name, labels)
    kept = [channel for channel, index in enumerate(classes) if index != labels.void or labels.predict_ignored]
    return Channels(len(outputs), tuple(kept), tuple(classes[channel] for channel in kept))


def _by_name(outputs: Sequence[str | None], labels: LabelSpace) -> list[int | None]:
    """The class index that each output's name stands for, or None. An exact match wins over one by `name_key`."""
    exact = {name: index for index, name in enumerate(labels.names)}
    loose: dict[str, int] = {}
    if labels.ignored:
        loose = dict.fromkeys(_IGNORED_NAMES | set(map(name_key, labels.ignored_names)), labels.void)
    loose |= {name_key(name): index for index, name in enumerate(labels.names)}
    indices = []
    for name in outputs:
        key = "" if name is None else name_key(str(name))
        indices.append(exact.get(str(name), loose.get(key)))
    return indices


def _by_position(outputs: Sequence[str | None], by_name: list[int | None], labels: LabelSpace) -> list[int]:
    """The class index of each output by its position. Refuses outputs whose names contradict that."""
    names = _names_in_output_order(len(outputs), labels)
    classes = [labels.names.index(name) if name in labels.names else labels.void for name in names]
    misnamed = [
        channel for channel, name in enumerate(outputs) if name is not None and by_name[channel] != classes[channel]
    ]
    pairs = format_list(f"output {channel} is {outputs[channel]!r} against {names[channel]!r}" for channel in misnamed)
    # Up to a third of the names may be spelled differently, but no known name may be in the wrong place.
    if 3 * len(misnamed) > len(outputs) or any(by_name[channel] is not None for channel in misnamed):
        raise LabelMismatch(
            f"The model's classes are not the dataset's: {pairs}. Use weights made for this dataset. If only "
            "the names differ, add model.classes=ordered, or name each output with model.classes=[...]."
        )
    if misnamed:
        warn("classes_by_position", f"Outputs were matched to classes by position, though some names differ: {pairs}.")
    return classes


def _names_in_output_order(output_count: int, labels: LabelSpace) -> Sequence[str | None]:
    """The names of the classes, or else of the mask values, whichever are as many as the outputs."""
    if output_count == len(labels.names):
        return labels.names
    by_value = labels.names_by_value or []
    if output_count == len(by_value):
        return by_value
    with_ignored = f" ({len(by_value)} with the ignored value)" if len(by_value) > len(labels) else ""
    raise LabelMismatch(
        f"The model has {count(output_count, 'output')}, but the dataset has {count(len(labels), 'class')}"
        f"{with_ignored}: {format_list(labels.names)}. "
        "Use weights made for this dataset, or fine-tune these with train.py."
    )
