"""The label space of a user's semantic data, from the `dataset.*` keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import as_path, read_json, read_text
from ..labels import MAX_VALUE, LabelSpace
from .formats.metadata import clean_name


def read_class_file(path: Path) -> tuple[list[str], list[int] | None]:
    """Read names, one a line; or JSON: a list, name to value, or value to name. Returns names and values."""
    if path.suffix.lower() == ".json":
        table = read_json(path)
    else:
        table = [line for line in read_text(path).splitlines() if clean_name(line)]
    if not table:
        raise UserError(f"{path} names no class. Write one name a line, or a JSON list or table of them.")
    if isinstance(table, list) and all(isinstance(name, str) for name in table):
        return list(map(clean_name, table)), None
    cause = ""
    if isinstance(table, dict):
        as_written = list(table.items())
        swapped = [(name, value) for value, name in as_written]
        for pairs in (as_written, swapped):
            invalid = [(name, value) for name, value in pairs if not isinstance(name, str) or _mask_value(value) < 0]
            if not invalid:
                rows = sorted((_mask_value(value), clean_name(name)) for name, value in pairs)
                return [name for _, name in rows], [value for value, _ in rows]
            if len(invalid) < len(pairs):
                name, value = invalid[0]
                cause = f": {name!r:.40} with {value!r:.40} is not a name with a whole number, 0 or more"
    raise UserError(f'{path} is not a class table{cause}. Write ["road", "water"] or {{"road": 1, "water": 2}}.')


def _mask_value(given: object) -> int:
    """Read 7, 7.0 and "7" as 7. Returns -1 for anything that is not a mask value."""
    text = str(given).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 10 else -1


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
    if isinstance(classes, str):
        classes, file_values = read_class_file(as_path(classes))
        if values is None:
            values = file_values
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
        raise UserError("Give one RGB colour a class, as in dataset.colours=[[0,0,0],[255,0,0]].")
    if ignore == "auto":
        ignore = [] if any(255 in row for row in rows) else [255]
    ignored = _whole_numbers("dataset.ignore", [] if ignore is None else ignore, -MAX_VALUE, MAX_VALUE)
    return LabelSpace.of(classes, rows, colours, ignored)
