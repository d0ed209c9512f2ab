"""A user's CSV file of facts about samples, whose columns become slices."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...errors import UserError, count, format_list
from ...files import read_text
from ...labels import name_key
from ...log import warn
from ..listing import clean_id
from ..sample import Item
from .masks import MASK_EXTENSIONS

MISSING = "(missing)"
_ID_COLUMNS = ("id", "sample id", "image id", "file name", "filename", "image", "file", "name")


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [clean_name(cell) for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Save it again as CSV.") from error


def clean_text(cell: str) -> str:
    return cell.replace("\xa0", " ").strip(" \t\r\n\u200b\ufeff")


def clean_name(cell: str) -> str:
    """An accent typed on a Mac equals one typed elsewhere."""
    return unicodedata.normalize("NFC", clean_text(cell))


def read_table(path: Path, id_columns: Sequence[str] = _ID_COLUMNS) -> dict[str, dict[str, str]]:
    """Map each id to its other columns. The header is the first row that names an id column."""
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, path)
        for _, header in rows:
            keys = [name_key(cell) for cell in header]
            if (name := next((name for name in id_columns if name in keys), None)) and len(header) > 1:
                return _by_id(header, keys.index(name), rows, path)
    raise UserError(f"{path} has no header with an id column and at least one more. Name the first one `id`.")


def _by_id(
    header: list[str], id_column: int, rows: Iterator[tuple[int, list[str]]], path: Path
) -> dict[str, dict[str, str]]:
    if twice := {name for name in header if name and header.count(name) > 1}:
        raise UserError(f"{path} has two columns named {format_list(twice)}. Rename one.")
    table: dict[str, dict[str, str]] = {}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(f"{path}, line {line} has more cells than the header. Quote text with commas.")
        cells = (cells + [""] * len(header))[: len(header)]
        facts = {name: cells[i] for i, name in enumerate(header) if name and i != id_column}
        if cells[id_column] and table.setdefault(clean_id(cells[id_column]), facts) != facts:
            raise UserError(f"{path}, line {line} repeats the id {cells[id_column]}. Keep one row a sample.")
    return table


def _without_extension(name: str) -> str:
    extension = PurePosixPath(name).suffix
    return name.removesuffix(extension) if extension.lower() in MASK_EXTENSIONS else name


def file_stems(item: Item) -> list[str]:
    """The names by which other files may refer to a sample: its id, its image's name and its mask's."""
    sources = [source for source in (item.image, item.truth) if source is not None]
    return list(dict.fromkeys([item.id, *(_without_extension(clean_id(s.name)) for s in sources if s.name)]))


def _meaning(value: str) -> str | float:
    text = unicodedata.normalize("NFKC", value).rstrip(".")
    try:
        return float(text.replace(",", ".")) if text[-1:].isdigit() and "_" not in text else name_key(text)
    except ValueError:
        return name_key(text)


def _warn_of_spellings(table: dict[str, dict[str, str]], columns: Sequence[str], path: Path) -> None:
    """They are not merged, since `a` and `A`, or `1.1` and `1.10`, may really be two sites."""
    for column in columns:
        spellings = defaultdict(set)
        for value in {facts[column] for facts in table.values()} - {""}:
            spellings[_meaning(value)].add(value)
        if alike := sorted(" and ".join(map(repr, sorted(own))) for own in spellings.values() if len(own) > 1):
            warn(
                "metadata",
                f"{path}, column {column}: {format_list(alike, 3)} count as different values. If they are one, "
                "spell it so.",
            )


def add_metadata(items: Sequence[Item], path: Path, aliases: Callable[[Item], list[str]] = lambda _: []) -> list[Item]:
    if not (table := read_table(path)):
        raise UserError(f"{path} has a header but no rows. Add one for each sample.")
    rows = {_without_extension(key): facts for key, facts in table.items()}
    columns = list(next(iter(table.values())))
    _warn_of_spellings(table, columns, path)
    found = [next((rows[name] for name in [*file_stems(i), *aliases(i)] if name in rows), None) for i in items]
    if absent := [item.id for item, facts in zip(items, found, strict=True) if facts is None]:
        if len(absent) == len(items):
            raise UserError(
                f"No id in {path} ({format_list(table, 3)}) is a sample's ({format_list(absent, 3)}). "
                "Use the samples' ids or file names."
            )
        warn(
            "metadata",
            f"{path} has no row for {count(len(absent), 'sample')}: {format_list(absent)}. They slice as {MISSING}.",
        )
    return [
        replace(item, tags={**item.tags, **{name: (facts or {}).get(name) or MISSING for name in columns}})
        for item, facts in zip(items, found, strict=True)
    ]
