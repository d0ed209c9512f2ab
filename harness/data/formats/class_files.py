"""Files that name classes: plain lists, JSON, and those of Roboflow, CVAT and labelme."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError, format_list, repeated
from ...files import read_json, read_text
from ...labels import MAX_VALUE, Colour, name_key
from ...log import warn
from .coco_file import as_number
from .metadata import clean_name

LABELME_IGNORE = "__ignore__"
_ROBOFLOW_COLUMNS = ("pixel value", "class")
_CVAT_HEADER = re.compile(r"#\s*label\s*:\s*colou?r", re.IGNORECASE)
_CVAT_ROW = re.compile(r"(.+?)\s*:\s*([^:]*):[^:]*:[^:]*")
_HEADINGS = ("pixel value", "class", "classes", "class name", "name", "names", "label", "labels")
_SEPARATOR = re.compile(r"[,;:=|\t]")
_NUMBER_COLUMN = re.compile(r"^\d+\s+\S|\S\s+\d+$")

Lines = list[tuple[int, str]]
"""The number and the text of each line that is not blank."""


class ClassFile(NamedTuple):
    names: list[str]
    values: list[int] | None = None
    colours: list[Colour] | None = None
    ignored: tuple[int, ...] = ()
    """Values that the tool writes for pixels that are not to be scored."""
    heading: str | None = None
    """The first line, if it is no class."""


def read_class_file(path: Path) -> ClassFile:
    """A file that is neither JSON nor recognised by its heading has one name a line."""
    if path.suffix.lower() == ".json":
        return _read_json_table(path)
    lines = _lines(path)
    table = _roboflow_table(lines, path) or _cvat_table(lines, path) or _labelme_table(lines)
    if table is None:
        table = ClassFile([text for _, text in lines])
        _warn_if_table(table.names, path)
    if not table.names:
        raise _no_class(path)
    for what, column in [("names", table.names), ("values", table.values), ("colours", table.colours)]:
        if repeats := repeated(column or ()):
            raise UserError(f"{path}: the class {what} must differ, but these repeat: {format_list(repeats)}.")
    return table


def read_names(path: Path) -> list[str]:
    """One name a line, for formats that count a class by its line."""
    if not (lines := _lines(path)):
        raise _no_class(path)
    return [text for _, text in lines]


def _lines(path: Path) -> Lines:
    return [(number, text) for number, text in enumerate(map(clean_name, read_text(path).splitlines()), 1) if text]


def _no_class(path: Path) -> UserError:
    return UserError(f"{path} names no class. Write one name per line, or a JSON list or table of them.")


def is_background(name: str) -> bool:
    """Whether a class is called `background`, as CVAT writes it, or `_background_`, as labelme does."""
    return name_key(name) == "background"


def mask_value(given: object) -> int | None:
    """Read 7, 7.0 and "7" as 7. None for anything that is not a whole number, 0 or more."""
    number = as_number(str(given))
    return int(number) if number is not None and number.is_integer() and 0 <= number < 1e9 else None


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        return [clean_name(cell) for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # a line longer than any name
        return [text]


def _roboflow_table(lines: Lines, path: Path) -> ClassFile | None:
    """`Pixel Value, Class` and then rows such as `1, Road`. A spreadsheet may have put a title above them."""
    for position, (_, text) in enumerate(lines[:10]):
        for delimiter in ",;\t|":
            header = [name_key(cell) for cell in _cells(text, delimiter)]
            if set(_ROBOFLOW_COLUMNS) <= set(header):
                return _roboflow_rows(header, lines[position + 1 :], delimiter, path)._replace(heading=text)
    return None


def _roboflow_rows(header: list[str], lines: Lines, delimiter: str, path: Path) -> ClassFile:
    value_column, name_column = map(header.index, _ROBOFLOW_COLUMNS)
    rows = []
    for number, text in lines:
        cells = _cells(text, delimiter)
        if not any(cells):
            continue
        cells += [""] * len(header)
        # Roboflow does not quote a name that has a comma.
        name_cells = cells[name_column:] if name_column == len(header) - 1 else [cells[name_column]]
        value, name = (
            mask_value(re.sub(r",00?$", "", cells[value_column])),
            f"{delimiter} ".join(filter(None, name_cells)),
        )
        if value is None or value > MAX_VALUE or not name:
            raise UserError(f"{path}, line {number} is not a pixel value and a class: {text[:60]!r}. Write `1, road`.")
        rows.append((value, name))
    return _sorted_table(rows)


def _sorted_table(rows: list[tuple[int, str]]) -> ClassFile:
    return ClassFile([name for _, name in sorted(rows)], sorted(value for value, _ in rows))


def _cvat_table(lines: Lines, path: Path) -> ClassFile | None:
    """A comment, and then rows such as `road:128,64,128::`. A spreadsheet may have quoted or padded them."""
    lines = [(number, text.replace('"', "")) for number, text in lines if not re.fullmatch(r"(sep=)?[,;\t]+", text)]
    rows = [(number, text) for number, text in lines if not text.startswith("#")]
    if not lines or not lines[0][1].startswith("#"):
        return None
    if not _CVAT_HEADER.match(lines[0][1]) and not (rows and _CVAT_ROW.fullmatch(rows[0][1])):
        return None
    matches = [_CVAT_ROW.fullmatch(text) for _, text in rows]
    has_colours = any(match and match[2] for match in matches)
    names, colours = [], []
    for (number, text), match in zip(rows, matches, strict=True):
        channels = [mask_value(channel) for channel in re.split(r"[,;\t]", match[2])] if match else []
        colour = tuple(channel for channel in channels if channel is not None and channel < 256)
        if match is None or (has_colours and not len(colour) == len(channels) == 3):
            raise UserError(
                f"{path}, line {number} is not a class and its colour: {text[:60]!r}. Write `road:128,64,128::`."
            )
        names.append(match[1])
        colours.append(colour)
    return ClassFile(names, colours=colours if has_colours else None, heading=lines[0][1])


def _labelme_table(lines: Lines) -> ClassFile | None:
    """labelme counts from -1, which its PNG masks hold as 255."""
    if not lines or lines[0][1] != LABELME_IGNORE:
        return None
    return ClassFile([text for _, text in lines[1:]], ignored=(255, -1), heading=LABELME_IGNORE)


def _warn_if_table(names: list[str], path: Path) -> None:
    rows = names[1:]
    # In `class 1` and `class 2`, the number is a part of the name.
    is_series = len({re.sub(r"\d", "", name) for name in names}) < len(names)
    has_numbers = all(_NUMBER_COLUMN.search(name) for name in rows) and not is_series
    has_separators = 2 * sum(bool(_SEPARATOR.search(name)) for name in names) > len(names)
    has_columns = bool(rows) and (has_numbers or has_separators or name_key(names[0]) in _HEADINGS)
    if has_columns or any(name.startswith("#") or name == LABELME_IGNORE for name in names):
        warn(
            "class_file",
            f"{path} looks like a table, but is read as one name per line: {format_list(map(repr, names), 2)}. If a "
            "line is a heading, the names after it shift. Keep only the names, in the order of their values.",
        )


def _read_json_table(path: Path) -> ClassFile:
    """A list of names, a table from name to value, or one from value to name."""
    table = read_json(path)
    if not table:
        raise _no_class(path)
    if isinstance(table, list) and all(isinstance(name, str) for name in table):
        return ClassFile(list(map(clean_name, table)))
    cause = ""
    if isinstance(table, dict):
        as_written = list(table.items())
        swapped = [(name, value) for value, name in as_written]
        for pairs in (as_written, swapped):
            invalid = [(name, value) for name, value in pairs if not isinstance(name, str) or mask_value(value) is None]
            if not invalid:
                return _sorted_table([(mask_value(value) or 0, clean_name(name)) for name, value in pairs])
            if len(invalid) < len(pairs):
                name, value = invalid[0]
                cause = f": {name!r:.40} with {value!r:.40} is not a name with a whole number, 0 or more"
    raise UserError(f'{path} is not a class table{cause}. Write ["road", "water"] or {{"road": 1, "water": 2}}.')
