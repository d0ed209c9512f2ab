"""A dataset's classes, and the mapping between its own mask values and class indices.

Inside the harness a class is its index in `names`, and every ignored value is the one index `void`.
"""

import colorsys
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from .errors import UserError, did_you_mean, format_list, repeated
from .limits import check_limit
from .schema import LabelDescription

Colour = tuple[int, ...]
MAX_VALUE = 65_535
UNLABELLED = "unlabelled"

# Paul Tol's "muted" scheme, which stays distinct for colour-blind readers.
_FIRST_COLOURS = ["332288", "ddcc77", "117733", "cc6677", "88ccee", "882255", "44aa99", "999933", "aa4499"]

_DESCRIBED_IF_SET = ("merged_values", "exclude_from_mean", "second_mean_without", "class_map")


class UnknownValues(UserError):
    """A mask holds a value that is neither a class nor ignored."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return (
            f"{self.fault} Check that the file belongs to this dataset and release; for your own data, set "
            "dataset.classes, dataset.values and dataset.ignore."
        )


def name_key(name: str) -> str:
    """A name in the form in which names are compared, ignoring case, spacing, underscores and Unicode form."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The entry of `names` that is meant. An exact match wins over one by `name_key`."""
    if name in names:
        return name
    return next((candidate for candidate in names if name_key(candidate) == name_key(name)), None)


def require_class(key: str, name: str, names: Sequence[str]) -> str:
    """The class that the setting `key` means by `name`."""
    if (match := find_name(name, names)) is None:
        raise UserError(
            f"{key} names {name}, which is not among the classes: {format_list(names, 20)}.{did_you_mean(name, names)}"
        )
    return match


def _default_colour(index: int) -> Colour:
    if index < len(_FIRST_COLOURS):
        return tuple(bytes.fromhex(_FIRST_COLOURS[index]))
    rgb = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.45 + index % 3 * 0.2, 0.95 - index % 2 * 0.25)
    return tuple(round(255 * channel) for channel in rgb)


def _check_column(what: str, column: Sequence[object], classes: int) -> None:
    """Require one distinct name, value or colour for each class."""
    if len(column) != classes:
        raise UserError(f"There are {classes} classes but {len(column)} {what}. Give one per class.")
    if repeats := repeated(column):
        raise UserError(f"The class {what} must differ, but these repeat: {format_list(repeats)}.")


@dataclass(frozen=True)
class LabelSpace:
    names: tuple[str, ...]
    """The scored classes."""
    values: tuple[int, ...]
    """The mask value, or category id, of each."""
    colours: tuple[Colour, ...]
    ignored: tuple[int, ...] = ()
    """Mask values whose pixels are not scored."""
    ignored_names: tuple[str, ...] = ()
    predict_ignored: bool = True
    """Whether a model's output for the ignored value takes part in the argmax."""
    colour_table: dict[Colour, int] = field(default_factory=dict, compare=False)
    """The mask value of each colour, where the dataset defines colour masks."""
    merged_values: tuple[tuple[int, int], ...] = ()
    """Further mask values of a class, each paired with the class's entry in `values`."""
    exclude_from_mean: tuple[str, ...] = ()
    """Classes that are in the confusion matrix, but in no mean over classes."""
    second_mean_without: tuple[str, ...] = ()
    """Classes that a second mIoU leaves out, where papers differ on whether they count."""
    class_map: tuple[tuple[str, str | None], ...] = ()
    """Under a class map, the old and new name of each of the dataset's own classes, and last of its ignored pixels."""
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """Other names by which models know a class."""

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        values: Sequence[int | Sequence[int]] | None = None,
        colours: Sequence[Sequence[int]] | None = None,
        ignore: Sequence[int] = (),
        predict_ignored: bool = True,
        *,
        exclude_from_mean: Sequence[str] = (),
        second_mean_without: Sequence[str] = (),
        aliases: Mapping[str, Sequence[str]] | None = None,
    ) -> "LabelSpace":
        """Build from one table. A row whose value is in `ignore` is not a scored class.

        A row may have several values, of which saved predictions get the first.
        """
        check_limit("classes", len(names), "The list of classes")
        names = [str(name) for name in names]
        given = range(len(names)) if values is None else values
        row_values = [list(row) if isinstance(row, Sequence) else [row] for row in given]
        # An ignored value among a row's several leaves the others a class.
        row_values = [[value for value in row if value not in ignore] or row for row in row_values]
        first_values = [row[0] for row in row_values]
        _check_column("names", names, len(names))
        _check_column("values", first_values, len(names))
        all_values = [value for row in row_values for value in row]
        _check_column("values", all_values, len(all_values))
        if colours is None:
            row_colours = [_default_colour(index) for index in range(len(names))]
            colour_table = {}
        else:
            row_colours = [tuple(colour) for colour in colours]
            _check_column("colours", row_colours, len(names))
            colour_table = dict(zip(row_colours, first_values, strict=True))
        scored = [row for row, value in enumerate(first_values) if value not in ignore]
        if not scored:
            raise UserError("No class is left to score. Check dataset.classes and dataset.ignore.")
        classes = tuple(names[row] for row in scored)
        name_of_value = dict(zip(first_values, names, strict=True))
        return cls(
            names=classes,
            values=tuple(first_values[row] for row in scored),
            colours=tuple(row_colours[row] for row in scored),
            ignored=tuple(ignore),
            ignored_names=tuple(name_of_value.get(value, UNLABELLED) for value in ignore),
            predict_ignored=predict_ignored,
            colour_table=colour_table,
            merged_values=tuple((value, first_values[row]) for row in scored for value in row_values[row][1:]),
            exclude_from_mean=tuple(require_class("exclude_from_mean", name, classes) for name in exclude_from_mean),
            second_mean_without=tuple(
                require_class("second_mean_without", name, classes) for name in second_mean_without
            ),
            aliases={require_class("aliases", name, names): tuple(others) for name, others in (aliases or {}).items()},
        )

    def renumbered(self, values: Sequence[int], ignore: Sequence[int] = ()) -> "LabelSpace":
        """The same classes in masks that hold other values, one for each class."""
        _check_column("values", values, len(self))
        new_value = dict(zip(self.values, values, strict=True))
        if ignore:
            new_value |= dict.fromkeys(self.ignored, ignore[0])
        return replace(
            self,
            values=tuple(values),
            merged_values=(),
            ignored=tuple(ignore),
            ignored_names=(UNLABELLED,) * len(ignore),
            colour_table={colour: new_value[old] for colour, old in self.colour_table.items() if old in new_value},
        )

    def describe(self) -> LabelDescription:
        left_out = ["colour_table", "aliases", *(key for key in _DESCRIBED_IF_SET if not getattr(self, key))]
        return cast(LabelDescription, {key: value for key, value in asdict(self).items() if key not in left_out})

    @classmethod
    def from_description(cls, described: LabelDescription) -> "LabelSpace":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in described.items()
        }
        for key in ("colours", "merged_values", "class_map"):
            fields[key] = tuple(map(tuple, fields.get(key, ())))
        return cls(**fields)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def void(self) -> int:
        """The index of ignored pixels, one past the last class."""
        return len(self.names)

    @property
    def in_mean(self) -> list[int]:
        """The indices of the classes that a mean over classes takes."""
        return [index for index, name in enumerate(self.names) if name not in self.exclude_from_mean]

    @property
    def index_by_value(self) -> dict[int, int]:
        """The class index of every value that a mask may hold."""
        indices = {value: index for index, value in enumerate(self.values)}
        indices |= {value: indices[first] for value, first in self.merged_values}
        return indices | dict.fromkeys(self.ignored, self.void)

    @property
    def names_by_value(self) -> list[str] | None:
        """The name of each value from 0 to the highest class, or None if those values have a gap."""
        if self.class_map or self.merged_values:
            return None
        named = dict(zip(self.ignored + self.values, self.ignored_names + self.names, strict=True))
        span = range(min(max(self.values), len(named)) + 1)
        return [named[value] for value in span] if all(value in named for value in span) else None

    @property
    def outputs(self) -> list[str]:
        """The name of each output channel of a new head for this dataset."""
        if self.predict_ignored and (names := self.names_by_value):
            return names
        return list(self.names)

    @property
    def index_type(self) -> type[np.integer[Any]]:
        return np.uint8 if self.void < 255 else np.int16

    @cached_property
    def _index_of_value(self) -> np.ndarray:
        """A lookup table from mask value to class index. Unknown values map to `void + 1`."""
        table = np.full(MAX_VALUE + 1, self.void + 1, self.index_type)
        indices = {value: index for value, index in self.index_by_value.items() if value >= 0}
        table[list(indices)] = list(indices.values())
        return table

    def encode(self, mask: np.ndarray, source: object) -> np.ndarray:
        """Turn the dataset's own values into class indices, and refuse any other value."""
        table = self._index_of_value
        if mask.dtype == table.dtype == np.uint8:
            indices = self._encode_bytes(np.ascontiguousarray(mask))
        else:
            clipped = np.clip(mask.astype(np.int64), 0, MAX_VALUE)
            indices = table[clipped]
            out_of_range = clipped != mask
            indices[out_of_range] = np.where(np.isin(mask[out_of_range], self.ignored), self.void, self.void + 1)
        if indices.max(initial=0) > self.void:
            raise UnknownValues(
                f"{source} holds values outside the label space: {format_list(np.unique(mask[indices > self.void]))}. "
                f"{self._known_values()}"
            )
        return indices

    def _encode_bytes(self, mask: np.ndarray) -> np.ndarray:
        """Several times faster than indexing, which first widens every pixel to 64 bits. Unknown values pass `void`."""
        table = self._index_of_value[:256]
        # Most datasets number their classes in a row, after the ignored value. Arithmetic is then faster than a table.
        before_first = np.uint8((self.values[0] - 1) % 256)
        indices = mask - before_first
        in_range = np.arange(int(indices.min(initial=255)), int(indices.max(initial=0)) + 1).astype(np.uint8)
        if not np.array_equal(table[in_range + before_first], np.minimum(in_range - 1, self.void)):
            return np.frombuffer(bytearray(mask).translate(table.tobytes()), np.uint8).reshape(mask.shape)
        indices -= 1
        # Against a row numpy uses vector instructions, and against one number it does not.
        return np.minimum(indices, np.full(mask.shape[-1], self.void, np.uint8), out=indices)

    def _known_values(self) -> str:
        values = [value for value, index in self.index_by_value.items() if index != self.void]
        low, high = min(values), max(values)
        consecutive = high - low + 1 == len(values)
        known = f"{low} to {high}" if consecutive and len(values) > 2 else format_list(values, 10)
        return f"The classes are {known}, and the ignored values are {format_list(self.ignored) or 'none'}."

    def decode(self, indices: np.ndarray) -> np.ndarray:
        """Turn class indices into the dataset's own values."""
        values = [*self.values, *self.ignored[:1]]
        return np.array(values, np.result_type(*map(np.min_scalar_type, values)))[indices]


def single_class_warning(labels: LabelSpace, index: int) -> str:
    """The warning for masks in which the class at `index` is the only one that is scored."""
    name, value = labels.names[index], labels.values[index]
    problem = f"The score is meaningless: predicting {name} everywhere gives an mIoU of 100"
    if len(labels) > 1:
        return (
            f"{problem}, since the masks hold no other scored class than this one (value {value}). "
            "Check the masks, dataset.values and dataset.ignore."
        )
    foreground = value or 255
    ignore_override = " dataset.ignore=null" if {0, foreground} & set(labels.ignored) else ""
    return (
        f"{problem}, since only that class (mask value {value}) is scored, and ignored pixels never count. Make the "
        f"background a class too. For masks of 0 and {foreground}, that is dataset.classes=[background,{name}] "
        f"dataset.values=[0,{foreground}]{ignore_override}."
    )
