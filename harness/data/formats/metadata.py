"""A user's CSV file of facts about samples, whose columns become slices."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...errors import UserError, count, did_you_mean, format_list, repeated
from ...files import read_text
from ...labels import name_key
from ...log import warn
from ..faults import report_fault
from ..listing import clean_id
from ..sample import Item
from .masks import MASK_EXTENSIONS

MISSING = "(missing)"
_ID_COLUMNS = ("id", "sample id", "image id", "file name", "filename", "image", "file", "name")


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cleaned cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [clean_name(cell) for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Save it again as CSV.") from error


def clean_text(cell: str) -> str:
    """Strip whitespace, and the invisible characters that spreadsheets leave."""
    return cell.replace("\xa0", " ").strip(" \t\r\n\u200b\ufeff")


def clean_name(cell: str) -> str:
    """Clean text in Unicode's composed form, so that an accent typed on a Mac equals one typed elsewhere."""
    return unicodedata.normalize("NFC", clean_text(cell))


def read_table(path: Path, id_columns: Sequence[str] = _ID_COLUMNS) -> dict[str, dict[str, str]]:
    """Map each id to its other columns. The header is the first row that names an id column."""
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, path)
        for _, header in rows:
            keys = [name_key(cell) for cell in header]
            id_column = next((name for name in id_columns if name in keys), None)
            if id_column and len(header) > 1:
                return _rows_by_id(header, keys.index(id_column), rows, path)
    raise UserError(f"{path} has no header with an id column and at least one more. Name the first one `id`.")


def _rows_by_id(
    header: list[str], id_column: int, rows: Iterator[tuple[int, list[str]]], path: Path
) -> dict[str, dict[str, str]]:
    if repeats := set(repeated(name for name in header if name)):
        raise UserError(f"{path} has two columns named {format_list(repeats)}. Rename one.")
    table: dict[str, dict[str, str]] = {}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(f"{path}, line {line} has more cells than the header. Quote text with commas.")
        cells = (cells + [""] * len(header))[: len(header)]
        row = {name: cells[column] for column, name in enumerate(header) if name and column != id_column}
        if cells[id_column] and table.setdefault(clean_id(cells[id_column]), row) != row:
            raise UserError(f"{path}, line {line} repeats the id {cells[id_column]}. Keep one row per sample.")
    return table


def _without_extension(name: str) -> str:
    extension = PurePosixPath(name).suffix
    return name.removesuffix(extension) if extension.lower() in MASK_EXTENSIONS else name


def file_stems(item: Item) -> list[str]:
    """The names by which other files may refer to a sample: its id, its image's name and its mask's."""
    sources = [source for source in (item.image, item.truth) if source is not None]
    stems = [_without_extension(clean_id(source.name)) for source in sources if source.name]
    return list(dict.fromkeys([item.id, *stems]))


def spelling_key(value: str) -> str | float:
    """A key that is equal for different spellings of one word or one number."""
    text = unicodedata.normalize("NFKC", value).rstrip(".")
    try:
        return float(text.replace(",", ".")) if text[-1:].isdigit() and "_" not in text else name_key(text)
    except ValueError:
        return name_key(text)


def _warn_of_spellings(table: dict[str, dict[str, str]], columns: Sequence[str], path: Path) -> None:
    """Warn of values that look alike. They stay apart, since `a` and `A`, or `1.1` and `1.10`, may be two sites."""
    for column in columns:
        spellings = defaultdict(set)
        for value in {row[column] for row in table.values()} - {""}:
            spellings[spelling_key(value)].add(value)
        lookalikes = [sorted(variants) for variants in spellings.values() if len(variants) > 1]
        if lookalikes:
            listed = format_list(sorted(" and ".join(map(repr, variants)) for variants in lookalikes), 3)
            warn(
                "metadata",
                f"{path}, column {column}: {listed} count as different values. If they are the same value, use one "
                "spelling.",
            )


def add_metadata(items: Sequence[Item], path: Path, aliases: Callable[[Item], list[str]] = lambda _: []) -> list[Item]:
    """Tag each item with its row of the CSV file, which is found by the item's id, file names or aliases."""
    if not (table := read_table(path)):
        raise UserError(f"{path} has a header but no rows. Add one for each sample.")
    rows = {_without_extension(key): row for key, row in table.items()}
    columns = list(next(iter(table.values())))
    _warn_of_spellings(table, columns, path)

    def row_of(item: Item) -> dict[str, str] | None:
        names = [*file_stems(item), *aliases(item)]
        return next((rows[name] for name in names if name in rows), None)

    item_rows = [row_of(item) for item in items]
    if absent := [item.id for item, row in zip(items, item_rows, strict=True) if row is None]:
        if len(absent) == len(items):
            raise UserError(
                f"No id in {path} ({format_list(table, 3)}) matches a sample's id ({format_list(absent, 3)}). Use the "
                "samples' ids or file names."
            )
        warn(
            "metadata",
            f"{path} has no row for {count(len(absent), 'sample')}: {format_list(absent)}. They go in the slice "
            f"{MISSING}.",
        )
    tagged = []
    for item, row in zip(items, item_rows, strict=True):
        cells = row or {}
        tags = {column: cells.get(column) or MISSING for column in columns}
        tagged.append(replace(item, tags={**item.tags, **tags}))
    return tagged


def require_group_values(items: Sequence[Item], group: str) -> None:
    """Report a fault unless every item has a value for the tag that `dataset.group` names."""
    if ungrouped := [item.id for item in items if item.tags.get(group, MISSING) == MISSING]:
        report_fault(
            f"dataset.group={group} has no value for {format_list(ungrouped)}. Give each sample one in that "
            f"column of dataset.metadata.{did_you_mean(group, set(items[0].tags) - {group})}",
            "bad_metadata",
        )
