"""Reading a COCO results file. Masks and boxes stay text until their image is scored."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NotRequired, Self, TypedDict

import msgspec
from msgspec import Meta, Raw

from ...errors import UserError
from ...files import read_json
from ..instances import Id, as_id
from .coco_file import MAX_BOX_EXTENT, as_box
from .deferred_json import NULL, defer, pack, parse, unpack


class Entry(msgspec.Struct, gc=False):
    """One result, unchecked."""

    image_id: Any = None
    file_name: Any = None
    category_id: Any = None
    score: Any = None
    segmentation: Raw = NULL
    bbox: Raw = NULL


class _WholeCocoFile(TypedDict):
    annotations: list[Entry]
    images: NotRequired[Any]
    categories: NotRequired[Any]


class ResultsFile(NamedTuple):
    entries: list[Entry]
    image_names: list[tuple[Id, str]]
    """Only a whole COCO file has names."""
    category_names: list[tuple[Id, str]]


def entry_error(path: Path, number: int, fault: str) -> UserError:
    return UserError(f"{path}: entry {number} {fault}")


def _count_readable_entries(text: str) -> int:
    """How many entries of a damaged JSON list can be read."""
    decoder = json.JSONDecoder()
    separator = re.compile(r"\s*[\[,]\s*")
    position = readable = 0
    with suppress(ValueError):
        while match := separator.match(text, position):
            _, position = decoder.raw_decode(text, match.end())
            readable += 1
    return readable


def _named_ids(rows: Any, name_field: str) -> list[tuple[Id, str]]:
    """The id and name of each well-formed row in a COCO file's table of images or categories."""
    if not isinstance(rows, list):
        return []
    pairs = ((as_id(row.get("id")), row.get(name_field)) for row in rows if type(row) is dict)
    return [(row_id, name) for row_id, name in pairs if row_id is not None and isinstance(name, str)]


def _as_entry(row: Any, path: Path, number: int) -> Entry:
    if type(row) is not dict:
        raise entry_error(path, number, "is not an object with keys. Write the file again.")
    return Entry(
        **{key: row.get(key) for key in ("image_id", "file_name", "category_id", "score")},
        segmentation=defer(row.get("segmentation")),
        bbox=defer(row.get("bbox")),
    )


def read_results(path: Path) -> ResultsFile:
    """A list of results, or a whole COCO file that has them as its annotations."""
    try:
        content = read_json(path, list[Entry] | _WholeCocoFile)
    except UserError as error:
        cause = error.__cause__
        if isinstance(cause, json.JSONDecodeError) and cause.doc.lstrip().startswith("["):
            raise UserError(f"{error} The fault lies in entry {_count_readable_entries(cause.doc)}.") from error
        raise
    tables = content if isinstance(content, dict) else {"annotations": content}
    entries = tables.get("annotations")
    if not isinstance(entries, list):
        raise UserError(
            f"{path} is not a COCO results file: a list of objects with image_id, category_id, "
            "segmentation and score. Check model.path. With save_predictions=true, a run has one in predictions/."
        )
    if entries and type(entries[0]) is not Entry:
        entries = [_as_entry(row, path, number) for number, row in enumerate(entries)]
    names = _named_ids(tables.get("images"), "file_name"), _named_ids(tables.get("categories"), "name")
    return ResultsFile(entries, *names)


_Corner = Annotated[float, Meta(gt=-MAX_BOX_EXTENT / 4, lt=MAX_BOX_EXTENT / 4)]
_Side = Annotated[float, Meta(ge=0, lt=MAX_BOX_EXTENT / 4)]
_VALID_BOXES = msgspec.json.Decoder(list[tuple[_Corner, _Corner, _Side, _Side]])


@lru_cache(maxsize=1)
def _unpack_boxes(packed: bytes, path: Path) -> list[list[float] | None]:
    try:
        return list(map(list, _VALID_BOXES.decode(packed)))
    except msgspec.DecodeError:
        return list(map(as_box, parse(packed, path)))


@dataclass(frozen=True)
class ImageResults:
    """The checked results of one image. Each list has an item for each result."""

    path: Path
    numbers: list[int]
    """The positions in the file's list, for error messages."""
    labels: list[int]
    scores: list[float]
    packed_segmentations: bytes
    packed_boxes: bytes

    @classmethod
    def of(cls, path: Path, numbers: list[int], entries: Sequence[Entry], labels: list[int]) -> Self:
        scores = [entry.score for entry in entries]
        segmentations, boxes = [entry.segmentation for entry in entries], [entry.bbox for entry in entries]
        return cls(path, numbers, labels, scores, pack(segmentations), pack(boxes))

    def segmentations(self) -> list[Any]:
        return unpack(self.packed_segmentations, self.path)

    def boxes(self) -> list[list[float] | None]:
        """None where a result has no valid box."""
        return _unpack_boxes(self.packed_boxes, self.path)

    def where(self, index: int) -> str:
        return f"{self.path}: entry {self.numbers[index]}"
