"""The label space of a user's semantic data, from the `dataset.*` keys."""

from collections.abc import Sequence
from typing import Any

from ..errors import UserError
from ..files import as_path
from ..labels import MAX_VALUE, LabelSpace
from .formats.class_files import read_class_file


def _whole_numbers(key: str, given: Any, low: int, high: int) -> list[int]:
    numbers = list(given) if isinstance(given, list | tuple) else [given]
    if not all(type(number) is int and low <= number <= high for number in numbers):
        raise UserError(f"{key}={given} must hold whole numbers from {low} to {high}.")
    return numbers


def user_labels(
    classes: Sequence[str] | str | None,
    values: Sequence[int | Sequence[int]] | None = None,
    colours: Sequence[Sequence[int]] | None = None,
    ignore: int | Sequence[int] | str | None = "auto",
) -> LabelSpace:
    """Check the `dataset.*` keys and build their label space. `ignore="auto"` is 255, unless a class has that value."""
    if not classes or not isinstance(classes, str | list | tuple):
        raise UserError("Name the classes in the order of their mask values: dataset.classes=[road,water].")
    ignored_by_file: Sequence[int] = ()
    if isinstance(classes, str):
        table = read_class_file(as_path(classes))
        if table.heading and isinstance(values, list | tuple) and len(values) == len(table.names) + 1:
            # The user has given the heading a value of its own, to keep the names in place.
            classes = [table.heading, *table.names]
        else:
            classes, ignored_by_file = table.names, table.ignored
            values = table.values if values is None else values
            colours = table.colours if colours is None else colours
    if values is None:
        values = list(range(len(classes)))
    given = values if isinstance(values, list | tuple) else [values]
    rows = [_whole_numbers("dataset.values", row, 0, MAX_VALUE) for row in given]
    if not all(rows):
        raise UserError(f"dataset.values={values} gives a class no value. Write it as [0,[1,2],3].")
    if colours is not None and (
        not isinstance(colours, list | tuple)
        or any(len(_whole_numbers("dataset.colours", colour, 0, 255)) != 3 for colour in colours)
    ):
        raise UserError("Give one RGB colour per class, as in dataset.colours=[[0,0,0],[255,0,0]].")
    if ignore == "auto":
        ignore = [] if any(255 in row for row in rows) else [255]
    ignored = _whole_numbers("dataset.ignore", [] if ignore is None else ignore, -MAX_VALUE, MAX_VALUE)
    ignored += [value for value in ignored_by_file if not any(value in row for row in [ignored, *rows])]
    return LabelSpace.of(classes, rows, colours, ignored)
