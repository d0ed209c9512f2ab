"""A table with a row for each image. A page holds it as data and shows some rows at a time, so it can be long."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

import numpy as np

from ..files import natural_key
from ..schema import MetricInfo
from .formatting import printable

COUNT = MetricInfo(unit="", digits=0)
# The JSON stands in an attribute between single quotes.
_ESCAPES = str.maketrans({mark: f"\\u{ord(mark):04x}" for mark in "'&<>"})


@dataclass(frozen=True)
class NumberColumn:
    name: str
    values: np.ndarray
    """NaN is undefined."""
    info: MetricInfo = COUNT

    @property
    def digits(self) -> int:
        return 1 if self.info.is_percent else self.info.digits

    def shown(self, values: np.ndarray) -> list[float | None]:
        """Some of the values, in their unit and rounded as tables show them."""
        scaled = (100 * values if self.info.is_percent else values).tolist()
        return [round(value, self.digits or None) if isfinite(value) else None for value in scaled]


@dataclass(frozen=True)
class ClassColumn:
    """A score of each class in each image where it is defined. `image`, `label` and the values are equally long."""

    score: NumberColumn
    image: np.ndarray
    label: np.ndarray
    """An index into `classes`."""
    classes: Sequence[str]


@dataclass(frozen=True)
class TextColumn:
    name: str
    values: Sequence[str]


@dataclass(frozen=True)
class ImageTable:
    ids: Sequence[str]
    score: NumberColumn
    """By which the worst images come first."""
    numbers: Sequence[NumberColumn] = ()
    texts: Sequence[TextColumn] = ()
    class_score: ClassColumn | None = None
    """A reader picks a class, and gets the images in which it is defined."""
    note: str = ""


@dataclass(frozen=True)
class EncodedTable:
    json: str
    omissions: list[str]
    """What was left out for its size."""

    @property
    def size(self) -> int:
        return len(self.json.encode())


def _encode_texts(column: TextColumn, rows: np.ndarray) -> dict[str, Any]:
    """Each distinct text is stored once."""
    values = [column.values[row] for row in rows]
    choices = {text: index for index, text in enumerate(sorted(set(values), key=natural_key))}
    return {
        "name": printable(column.name),
        "choices": list(map(printable, choices)),
        "values": [choices[text] for text in values],
    }


def _encode_classes(column: ClassColumn, rows: np.ndarray) -> list[dict[str, Any]]:
    """Most images lack most classes, so a class lists its rows, each as the step from the one before.

    `rows` holds every image, since the classes are shed first.
    """
    score, row_of_value = column.score, np.argsort(rows)[column.image]
    order = np.lexsort((row_of_value, column.label))
    by_class = np.split(order, np.searchsorted(column.label[order], np.arange(1, len(column.classes))))
    classes = []
    for name, defined in zip(column.classes, by_class, strict=True):
        if len(defined):
            classes.append(
                {
                    "class": printable(name),
                    "name": printable(f"{score.name} of {name}"),
                    "digits": score.digits,
                    "steps": np.diff(row_of_value[defined], prepend=0).tolist(),
                    "values": score.shown(score.values[defined]),
                }
            )
    return classes


def _encode(table: ImageTable, rows: np.ndarray, omissions: list[str]) -> EncodedTable:
    content = {
        "ids": [printable(table.ids[row]) for row in rows],
        "numbers": [
            {"name": printable(column.name), "digits": column.digits, "values": column.shown(column.values[rows])}
            for column in (table.score, *table.numbers)
        ],
        "texts": [_encode_texts(column, rows) for column in table.texts],
        "classes": _encode_classes(table.class_score, rows) if table.class_score else [],
        "lowerIsBetter": table.score.info.lower_is_better,
    }
    return EncodedTable(json.dumps(content, ensure_ascii=False, separators=(",", ":")).translate(_ESCAPES), omissions)


def encode_within(table: ImageTable, max_bytes: int) -> EncodedTable:
    """The table as JSON, worst image first. To fit, it sheds the classes, then the texts, then the best images."""
    badness = table.score.values if table.score.info.lower_is_better else -table.score.values
    rows = np.argsort(-badness, kind="stable")
    encoded = _encode(table, rows, [])
    if encoded.size > max_bytes and table.class_score:
        table = replace(table, class_score=None)
        encoded = _encode(table, rows, ["the choice of a class"])
    if encoded.size > max_bytes and table.texts:
        table = replace(table, texts=())
        encoded = _encode(table, rows, [*encoded.omissions, "the columns of text"])
    omissions = encoded.omissions
    while encoded.size > max_bytes and len(rows):
        rows = rows[: int(0.95 * len(rows) * max_bytes / encoded.size)]
        encoded = _encode(table, rows, [*omissions, f"all but the {len(rows):,} worst of {len(table.ids):,} images"])
    return encoded
