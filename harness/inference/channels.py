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
    kept: tuple[int, ...]
    """The outputs that take part in the argmax."""
    classes: tuple[int, ...]
    """The class index of each kept output; `labels.void` for the ignored value."""


def match_channels(outputs: Sequence[str | None], labels: LabelSpace) -> Channels:
    """Match by name. Outputs without names are in the order of the classes, or of the mask values."""
    keys = [None if name is None else name_key(str(name)) for name in outputs]
    index = dict.fromkeys(_IGNORED_NAMES | set(map(name_key, labels.ignored_names)), labels.void)
    index = index if labels.ignored else {}
    index |= {name_key(name): i for i, name in enumerate(labels.names)}
    exact = {name: i for i, name in enumerate(labels.names)}
    found = [exact.get(str(name), index.get(key or "")) for name, key in zip(outputs, keys, strict=True)]
    by_name = [i for i in found if i is not None]
    if len(by_name) < len(found) or sorted(i for i in by_name if i != labels.void) != [*range(len(labels))]:
        by_name = _by_position(outputs, found, labels)
    kept = [c for c, i in enumerate(by_name) if i != labels.void or labels.predict_ignored]
    return Channels(len(outputs), tuple(kept), tuple(by_name[c] for c in kept))


def _by_position(outputs: Sequence[str | None], found: list[int | None], labels: LabelSpace) -> list[int]:
    orders = [list(labels.names), labels.names_by_value or []]
    names = next((order for order in orders if len(order) == len(outputs)), None)
    if names is None:
        ignored = len(orders[1]) > len(labels)
        raise LabelMismatch(
            f"The model has {count(len(outputs), 'output')}, but the dataset has {count(len(labels), 'class')}"
            f"{f' ({len(orders[1])} with the ignored value)' if ignored else ''}: {format_list(labels.names)}. "
            "Use weights made for this dataset, or fine-tune these with train.py."
        )
    classes = [labels.names.index(name) if name in labels.names else labels.void for name in names]
    named = [c for c, name in enumerate(outputs) if name is not None and found[c] != classes[c]]
    pairs = format_list(f"output {c} is {outputs[c]!r} against {names[c]!r}" for c in named)
    # A few other spellings are a small matter. A known name in the wrong place is not.
    if 3 * len(named) > len(outputs) or any(found[c] is not None for c in named):
        raise LabelMismatch(
            f"The model's classes are not the dataset's: {pairs}. Use weights made for this dataset. If only "
            "the names differ, add model.classes=ordered, or name each output with model.classes=[...]."
        )
    if named:
        warn("classes_by_position", f"Outputs were matched to classes by position, though some names differ: {pairs}.")
    return classes
