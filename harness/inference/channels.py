"""Which class of the dataset each output of a semantic model stands for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..class_maps import ClassMap, ClassMapping
from ..errors import UserError, count, did_you_mean, format_list
from ..labels import LabelSpace, find_name, name_key, require_class
from ..log import warn

_IGNORED_NAMES = {"unlabelled", "unlabeled", "ignore", "ignored", "void", "no data", "nodata"}
_ACROSS = "To score a model of another dataset, pair the classes with model.class_map={theirs:ours,other:null}."


class LabelMismatch(UserError):
    """The model predicts other classes than the dataset has."""


@dataclass(frozen=True)
class Channels:
    total: int
    """The number of the model's outputs."""
    kept: tuple[int, ...]
    """The outputs that take part in the argmax."""
    classes: tuple[int, ...]
    """The class index of each kept output; `labels.void` for the ignored value. Under a map, several may share one."""
    one_logit: bool = False
    """Whether one output decides between two classes. It then counts as the second of two, beside a constant 0."""

    def select(self, logits: Tensor) -> Tensor:
        """The kept channels of a model's (B, total, h, w) logits."""
        if self.one_logit:
            # The softmax of (0, x) is the sigmoid of x.
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits[:, list(self.kept)] if len(self.kept) < logits.shape[1] else logits

    def has_one_for_each(self, labels: LabelSpace) -> bool:
        return _has_each_class_once(self.classes, labels)


def _has_each_class_once(classes: Sequence[int], labels: LabelSpace) -> bool:
    return sorted(index for index in classes if index != labels.void) == list(range(len(labels)))


def match_outputs(outputs: Sequence[str | None], mapping: ClassMapping, class_map: ClassMap | None = None) -> Channels:
    """Match to the scored classes. A model with the dataset's own classes follows its map, after the argmax.

    `class_map` is `model.class_map`.
    """
    source, labels = mapping.source, mapping.labels
    if len(outputs) == 1 and tuple(outputs) != labels.names:
        binary = [space for space in (labels, source) if len(space) == 2]
        if binary or (class_map and len(labels) > 1):
            pair = match_outputs(_both_sides(outputs[0], binary), mapping, class_map)
            return replace(pair, total=1, one_logit=True)
    if class_map:
        return _by_class_map(outputs, mapping, class_map)
    if not mapping.changes_classes:
        return match_channels(outputs, labels)
    # The dataset's own classes may leave the ignored value's output out of the argmax, which a new head must not.
    has_output_for_ignored = mapping.table[-1] != labels.void and tuple(outputs) == labels.names
    if has_output_for_ignored or (_by_name(outputs, source) is None and _by_name(outputs, labels) is not None):
        return match_channels(outputs, labels)
    try:
        channels = match_channels(outputs, source)
    except LabelMismatch:
        if len(outputs) != len(labels):
            raise
        return match_channels(outputs, labels)
    return replace(channels, classes=tuple(mapping.table[index] for index in channels.classes))


def match_channels(outputs: Sequence[str | None], labels: LabelSpace) -> Channels:
    """Match by name. Outputs without names are in the order of the classes, or of the mask values."""
    classes = _by_name(outputs, labels) or _by_position(outputs, labels)
    kept = [channel for channel, index in enumerate(classes) if index != labels.void or labels.predict_ignored]
    return Channels(len(outputs), tuple(kept), tuple(classes[channel] for channel in kept))


def _both_sides(name: str | None, binary: Sequence[LabelSpace]) -> list[str | None]:
    """The names of a single logit's negative and positive side. A name that it has is that of the positive one."""
    for labels in binary:
        if (index := _Names(labels).likeliest(name)) in (0, 1):
            return [labels.names[0 if index else 1], name]
    return [None, name]


class _Names:
    """The class indices that a name can stand for."""

    def __init__(self, labels: LabelSpace) -> None:
        self._exact = {name: index for index, name in enumerate(labels.names)}
        self._loose: dict[str, int] = {}
        if labels.ignored:
            self._loose = dict.fromkeys(_IGNORED_NAMES | set(map(name_key, labels.ignored_names)), labels.void)
        self._loose |= {name_key(name): index for index, name in enumerate(labels.names)}
        self._synonyms: dict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(labels.names):
            for alias in (name, *labels.aliases.get(name, ())):
                for synonym in _synonyms_in(alias):
                    self._synonyms[synonym].add(index)

    def certain(self, name: str | None) -> int | None:
        """The class of this very name. An exact match wins over one by `name_key`."""
        return None if name is None else self._exact.get(str(name), self._loose.get(name_key(str(name))))

    def possible(self, name: str | None) -> set[int]:
        """The classes that share any synonym with the name."""
        shared = (self._synonyms.get(synonym, ()) for synonym in _synonyms_in(str(name or "")))
        return {index for indices in (*shared, [self.certain(name)]) for index in indices if index is not None}

    def likeliest(self, name: str | None) -> int | None:
        """The class of this name, or else of its first synonym that only one class has."""
        if (index := self.certain(name)) is not None:
            return index
        candidates = (self._synonyms.get(synonym, set()) for synonym in _synonyms_in(str(name or "")))
        return next((min(indices) for indices in candidates if len(indices) == 1), None)


def _synonyms_in(name: str) -> list[str]:
    """The whole name, and then each part of a list such as `building;edifice`, without any spaces."""
    return [key for part in (name, *re.split("[,;]", name)) if (key := name_key(part).replace(" ", ""))]


def _by_name(outputs: Sequence[str | None], labels: LabelSpace) -> list[int] | None:
    """The class index of each output, if the names give every class exactly one."""
    classes = [index for index in map(_Names(labels).likeliest, outputs) if index is not None]
    return classes if len(classes) == len(outputs) and _has_each_class_once(classes, labels) else None


def names_the_classes(outputs: Sequence[str | None], labels: LabelSpace) -> bool:
    """Whether the outputs are named as these classes, and at most as their ignored value besides."""
    return _by_name(outputs, labels) is not None


def _by_position(outputs: Sequence[str | None], labels: LabelSpace) -> list[int]:
    """The class index of each output by its position. Refuses outputs whose names contradict that."""
    names, known = _names_in_output_order(len(outputs), labels), _Names(labels)
    classes = [labels.names.index(name) if name in labels.names else labels.void for name in names]
    misnamed = [
        channel
        for channel, name in enumerate(outputs)
        if name is not None and classes[channel] not in known.possible(name)
    ]
    # A name that is also at its right place is only a duplicate, as where `screen door` is shortened to `door`.
    in_place = {index for name, index in zip(outputs, classes, strict=True) if known.certain(name) == index}
    misplaced = [
        channel
        for channel in misnamed
        if (index := known.certain(outputs[channel])) is not None
        and not (index in in_place and name_key(str(outputs[channel])) in name_key(str(names[channel])).split())
    ]
    pairs = format_list(f"output {channel} is {outputs[channel]!r} against {names[channel]!r}" for channel in misnamed)
    # Up to a third of the names may be spelled differently, but no known name may be in the wrong place.
    if 3 * len(misnamed) > len(outputs) or misplaced:
        raise LabelMismatch(
            f"The model's classes are not the dataset's: {pairs}. Use weights made for this dataset. If only "
            f"the names differ, add model.classes=ordered, or name each output with model.classes=[...]. {_ACROSS}"
        )
    if misnamed:
        warn("classes_by_position", f"Outputs were matched to classes by position, though some names differ: {pairs}.")
    return classes


def mapped_class(mapping: ClassMapping, name: str | None) -> int:
    """The index of a class that `model.class_map` leads to: a scored one, or else one of the dataset's own."""
    source, labels = mapping.source, mapping.labels
    if name is None:
        return labels.void
    match = require_class("model.class_map", name, list(dict.fromkeys(labels.names + source.names)))
    return labels.names.index(match) if match in labels.names else mapping.table[source.names.index(match)]


def _by_class_map(outputs: Sequence[str | None], mapping: ClassMapping, class_map: ClassMap) -> Channels:
    """The map names an output or gives its position. Those that it leaves out go by name. All are in the argmax."""
    labels, names = mapping.labels, [str(name) for name in outputs if name is not None]
    positions = [str(channel) for channel in range(len(outputs))]
    classes: dict[int, int] = {}
    for key, target in class_map.items():
        if (name := find_name(key, names)) is not None:
            channels = [channel for channel, output in enumerate(outputs) if str(output) == name]
        elif key in positions:
            channels = [int(key)]
        else:
            raise UserError(
                f"model.class_map names {key}, which the model does not have. Its outputs are "
                f"{format_list(names, 20) or 'unnamed'}, or by position 0 to {len(outputs) - 1}."
                f"{did_you_mean(key, names)}"
            )
        classes |= dict.fromkeys(channels, mapped_class(mapping, target))
    own_names, scored_names = _Names(mapping.source), _Names(labels)
    for channel, name in enumerate(outputs):
        if (index := own_names.certain(name)) is not None:
            classes.setdefault(channel, mapping.table[index])
        elif (index := scored_names.certain(name)) is not None:
            classes.setdefault(channel, index)
        elif (index := own_names.likeliest(name)) is not None:
            classes.setdefault(channel, mapping.table[index])
    if unmatched := [name or channel for channel, name in enumerate(outputs) if channel not in classes]:
        raise LabelMismatch(
            f"These outputs of the model match no class of the dataset: {format_list(unmatched, 20)}. In "
            f"model.class_map, give each one of {format_list(labels.names, 20)}, or null to count it as a miss."
        )
    unreached = [index for index in range(len(labels)) if index not in classes.values()]
    if len(unreached) == len(labels):
        raise UserError("model.class_map maps none of the model's outputs to a class of the dataset. Map at least one.")
    if in_mean := [labels.names[index] for index in unreached if index in labels.in_mean]:
        warn(
            "classes_without_output",
            f"The model has no output for {format_list(in_mean, 20)}, so their IoU is 0 where they occur. To score "
            f"only the shared classes, ignore these, as in 'dataset.class_map={{{in_mean[0]}:null}}'.",
        )
    return Channels(len(outputs), tuple(range(len(outputs))), tuple(index for _, index in sorted(classes.items())))


def _names_in_output_order(output_count: int, labels: LabelSpace) -> Sequence[str | None]:
    """The names of the classes, or else of the mask values, whichever are as many as the outputs."""
    if output_count == len(labels.names):
        return labels.names
    by_value = labels.names_by_value or []
    if output_count == len(by_value):
        return by_value
    with_ignored = f" ({len(by_value)} with the ignored value)" if len(by_value) > len(labels) else ""
    raise LabelMismatch(
        f"The model has {count(output_count, 'output')}, but the dataset has "
        f"{count(len(labels), 'class')}{with_ignored}: {format_list(labels.names)}. Use weights made for this "
        f"dataset, or fine-tune these with segharness train. {_ACROSS}"
    )
