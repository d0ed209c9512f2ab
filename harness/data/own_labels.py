"""The label space of a user's semantic data, from the `dataset.*` keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import as_path, read_json, read_text
from ..labels import MAX_VALUE, LabelSpace
from .metadata import clean_text


def read_class_file(path: Path) -> tuple[list[str], list[int] | None]:
    """Read names, one a line; or JSON: a list, name to value, or value to name. Returns names and values."""
    if path.suffix.lower() != ".json":
        return [name for line in read_text(path).splitlines() if (name := clean_text(line))], None
    table = read_json(path)
    if isinstance(table, list) and all(isinstance(name, str) for name in table):
        return table, None
    if isinstance(table, dict):
        for names, values in [(table.keys(), table.values()), (table.values(), table.keys())]:
            if all(isinstance(n, str) for n in names) and all(_is_value(str(v).strip()) for v in values):
                rows = sorted(zip(map(int, values), names, strict=True))
                return [name for _, name in rows], [value for value, _ in rows]
    raise UserError(f'{path} is not a class table. Write it as ["road", "water"] or {{"road": 1, "water": 2}}.')


def _is_value(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _whole_numbers(key: str, given: Any, low: int, high: int) -> list[int]:
    numbers = list(given) if isinstance(given, list | tuple) else [given]
    if not all(type(number) is int and low <= number <= high for number in numbers):
        raise UserError(f"{key}={given} must hold whole numbers from {low} to {high}.")
    return numbers


def own_labels(
    classes: Sequence[str] | str | None,
    values: Sequence[int] | None = None,
    colours: Sequence[Sequence[int]] | None = None,
    ignore: int | Sequence[int] | str | None = "auto",
) -> LabelSpace:
    """`ignore="auto"` is 255, unless a class has that value."""
    if not classes or not isinstance(classes, str | list | tuple):
        raise UserError("Name the classes in the order of their mask values: dataset.classes=[road,water].")
    if isinstance(classes, str):
        classes, listed = read_class_file(as_path(classes))
        values = listed if values is None else values
    if values is None:
        values = list(range(len(classes)))
    values = _whole_numbers("dataset.values", values, 0, MAX_VALUE)
    if colours is not None and (
        not isinstance(colours, list | tuple)
        or any(len(_whole_numbers("dataset.colours", colour, 0, 255)) != 3 for colour in colours)
    ):
        raise UserError("Give one RGB colour a class, as in dataset.colours=[[0,0,0],[255,0,0]].")
    if ignore == "auto":
        ignore = [] if 255 in values else [255]
    ignored = _whole_numbers("dataset.ignore", [] if ignore is None else ignore, -MAX_VALUE, MAX_VALUE)
    return LabelSpace.of(classes, values, colours, ignored)
