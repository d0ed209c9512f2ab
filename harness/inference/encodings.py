"""Saved masks in other values than the dataset's: reading them, and noticing them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..class_maps import ClassMap, ClassMapping
from ..data.base import SegmentationData
from ..data.formats.grid import Window
from ..data.formats.masks import read_class_mask
from ..data.options import DataOptions
from ..data.sample import Item, Source
from ..errors import UserError, count, did_you_mean, format_list, repeated
from ..labels import MAX_VALUE, LabelSpace, require_class
from ..log import warn
from .channels import mapped_class

Encoding = str | Sequence[int]
"""`model.encoding`: a name, or the saved value of each of the dataset's own classes."""

_PROBED_MASKS = 4
# An encoding is worth a hint when it adds this much pixel accuracy and multiplies it by this much.
_MIN_GAIN, _MIN_FACTOR = 0.15, 1.5


def _with_values(labels: LabelSpace, values: Sequence[int]) -> LabelSpace:
    """255 is a prediction of no class, unless a class has it."""
    return labels.renumbered(values, [] if 255 in values else [255])


def _shifted(labels: LabelSpace, shift: int) -> LabelSpace:
    """The ignored values move too. A byte wraps around, and 255 often stays as it is."""
    values = [value + shift for value in labels.values]
    moved = [value + shift for value in labels.ignored]
    ignored = dict.fromkeys([*moved, *(value % 256 for value in moved), 255])
    merged = tuple((value + shift, first + shift) for value, first in labels.merged_values)
    taken = {*values, *(value for value, _ in merged)}
    renumbered = labels.renumbered(values, [value for value in ignored if value not in taken and value <= MAX_VALUE])
    return replace(renumbered, merged_values=merged)


def named_encodings(data: SegmentationData) -> dict[str, LabelSpace]:
    """The dataset's own come first."""
    labels = data.labels
    values = [*labels.values, *(value for value, _ in labels.merged_values)]
    general = {"indices": _with_values(labels, range(len(labels)))}
    if max(values) < MAX_VALUE:
        general["plus_one"] = _shifted(labels, 1)
    if min(values) > 0:
        general["minus_one"] = _shifted(labels, -1)
    of_dataset = dict(data.prediction_encodings())
    return of_dataset | {name: encoding for name, encoding in general.items() if name not in of_dataset}


def encoded_labels(data: SegmentationData, encoding: Encoding) -> LabelSpace:
    """The dataset's own classes, with the values that `model.encoding` says."""
    labels, named = data.labels, named_encodings(data)
    if isinstance(encoding, str) and encoding in named:
        return named[encoding]
    if not isinstance(encoding, list | tuple):
        raise UserError(
            f"model.encoding={encoding} does not apply to {data.name}.{did_you_mean(str(encoding), named)} Choose "
            f"from {format_list(named, 20)}, or list the saved value of each class."
        )
    are_values = all(type(value) is int and 0 <= value <= MAX_VALUE for value in encoding)
    if not are_values or len(encoding) != len(labels) or repeated(encoding):
        raise UserError(
            f"model.encoding={encoding} must list {count(len(labels), 'different whole number')} from 0 to "
            f"{MAX_VALUE}, one for each of {format_list(labels.names)}. To merge values, use model.class_map."
        )
    return _with_values(labels, encoding)


@dataclass(frozen=True)
class MaskReader:
    """From a saved mask to indices of the scored classes."""

    labels: LabelSpace
    """What the file's values are read as."""
    table: np.ndarray | None
    """The scored class of each index of `labels`. None where they are the same."""

    @classmethod
    def of(cls, labels: LabelSpace, mapping: ClassMapping, class_map: ClassMap | None) -> "MaskReader":
        """`labels` has the dataset's own classes. `class_map` gives a value, or such a class, another class."""
        index_type = mapping.labels.index_type
        if not class_map:
            return cls(labels, np.array(mapping.table, index_type) if mapping.moves_pixels else None)
        classes = {value: mapping.table[index] for value, index in labels.index_by_value.items()}
        for key, target in class_map.items():
            if key not in labels.names and key.isdecimal() and int(key) <= MAX_VALUE:
                values = [int(key)]
            else:
                index = labels.names.index(require_class("model.class_map", key, labels.names))
                values = [value for value, of_value in labels.index_by_value.items() if of_value == index]
            classes |= dict.fromkeys(values, mapped_class(mapping, target))
        void = mapping.labels.void
        if set(classes.values()) == {void}:
            raise UserError(
                "model.class_map maps none of the masks' values to a class of the dataset. Map at least one value."
            )
        # Each value is first read as a class of its own.
        by_value = LabelSpace.of(
            list(map(str, sorted(classes))),
            sorted(classes),
            ignore=[value for value in classes if classes[value] == void],
        )
        table = np.array([*(classes[value] for value in by_value.values), void], index_type)
        return cls(replace(by_value, colour_table=labels.colour_table), table)

    def read(self, file: Source, options: DataOptions, window: Window | None = None) -> np.ndarray:
        indices = read_class_mask(file, self.labels, options.palette, options.soft_edges, window, is_prediction=True)
        return indices if self.table is None else self.table[indices]


def encoding_advice(data: SegmentationData, file: Source, window: Window | None = None) -> str:
    """The remedy for a saved mask with unknown values, with the encodings that would know them all."""
    fitting = []
    for name, labels in named_encodings(data).items():
        with suppress(UserError):
            read_class_mask(file, labels, data.options.palette, window=window)
            fitting.append(f"model.encoding={name}")
    if fitting:
        return f"If the masks number the classes otherwise, say how. Its values would fit {' or '.join(fitting)}."
    return (
        "Check that the file belongs to this dataset. If the masks number the classes otherwise, list each class's "
        "value in model.encoding=[...], or pair them as in model.class_map={0:name,1:other,2:null}."
    )


def warn_of_likelier_encoding(data: SegmentationData, labels: LabelSpace, masks: Sequence[tuple[Item, Source]]) -> None:
    """Warn if a few of the masks match their truth far better in one of the dataset's encodings than in `labels`.

    The records cannot show this, as they count all ignored values as one.
    """
    encodings: dict[str | None, LabelSpace] = {None: labels}
    encodings |= data.prediction_encodings().items()
    if len(encodings) == 1:
        return
    correct, scored = dict.fromkeys(encodings, 0), 0
    probed = masks[:: max(len(masks) // _PROBED_MASKS, 1)][:_PROBED_MASKS]
    for item, file in probed:
        if item.truth is None:
            continue
        with suppress(UserError):  # Scoring will name the fault.
            truth = np.asarray(data.truth_of(item, None)[0])
            window = item.window.area if item.window else None
            scored += int(np.count_nonzero(truth != labels.void))
            for name, encoding in encodings.items():
                with suppress(UserError):
                    mask = read_class_mask(file, encoding, data.options.palette, window=window)
                    indices = _stretched(mask, truth.shape)
                    correct[name] += int(np.count_nonzero((indices == truth) & (truth != labels.void)))
    best = max(correct, key=lambda name: correct[name])
    if scored and correct[best] >= max(correct[None] + _MIN_GAIN * scored, correct[None] * _MIN_FACTOR):
        warn(
            "class_numbering",
            f"The saved masks look like {best}: with that encoding, {correct[best] / scored:.0%} of the pixels in "
            f"{count(len(probed), 'mask')} are right, against {correct[None] / scored:.0%} in the dataset's own "
            f"values. Nothing was changed; to read them that way, add model.encoding={best}.",
        )


def _stretched(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if mask.shape == tuple(size):
        return mask
    return mask[np.ix_(*(np.arange(new) * old // new for old, new in zip(mask.shape, size, strict=True)))]
