"""YOLO's text files: a row for each object, with its class, its corners and, in predictions, a confidence."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import UserError
from ...limits import check_limit
from ..faults import report_fault
from ..rle_masks import RleMasks
from ..sample import Size
from .coco_file import as_number
from .metadata import clean_text
from .rle import read_segmentations, rectangle

BOX_NUMBERS = 4
_OVERHANG = 0.25
"""How far past the image's edge a corner may lie, before the numbers are taken for pixels."""
_NOT_NORMALISED = "has coordinates outside 0 to 1. Divide them by the image's width and height."


class Row(NamedTuple):
    line: int
    label: int
    coordinates: np.ndarray
    """x, y pairs from 0 to 1, or a box's centre, width and height."""
    confidence: float | None = None


def _numbered_lines(text: str, source: object) -> Iterator[tuple[int, str, list[Any]]]:
    """Each line that is not blank: its number, its text, and its words as numbers or None."""
    lines = [(number, line) for number, line in enumerate(map(clean_text, text.splitlines()), start=1) if line]
    check_limit("instances", len(lines), source)
    return ((number, line, [as_number(word) for word in line.split()]) for number, line in lines)


def _are_normalised(coordinates: Sequence[float]) -> bool:
    return min(coordinates, default=0) >= -_OVERHANG and max(coordinates, default=0) <= 1 + _OVERHANG


def _label_fault(line: str, numbers: list[Any], classes: int, boxes: bool) -> str | None:
    """What is wrong with a row, as the end of a sentence, or None."""
    if None in numbers or not numbers:
        return f"is not a row of numbers: {line[:40]!r}. Write `class x y x y ...`."
    label, *coordinates = numbers
    if label % 1 or not 0 <= label < classes:
        return f"has the class {label:g}, but the classes are 0 to {classes - 1}. Check `names`."
    if len(coordinates) == BOX_NUMBERS and not boxes:
        return "is a box, not a polygon. To score boxes as rectangles, add dataset.boxes=true."
    if len(coordinates) % 2 or len(coordinates) < BOX_NUMBERS:
        return f"has {len(coordinates)} numbers after its class. A polygon is 3 or more x y pairs."
    return None if _are_normalised(coordinates) else _NOT_NORMALISED


def read_label_rows(text: str, source: object, classes: int, boxes: bool = False) -> list[Row]:
    rows = []
    for number, line, numbers in _numbered_lines(text, source):
        if fault := _label_fault(line, numbers, classes, boxes):
            report_fault(f"{source}, line {number} {fault}")
        else:
            rows.append(Row(number, int(numbers[0]), np.array(numbers[1:])))
    return rows


def read_prediction_rows(text: str, source: object) -> list[Row]:
    """A number left over after the pairs is the confidence. Ultralytics gives an empty mask no pairs at all."""
    rows = []
    for number, line, numbers in _numbered_lines(text, source):
        where = f"{source}, line {number}"
        if None in numbers or not numbers or numbers[0] % 1:
            raise UserError(f"{where} is not `class x y x y ... confidence`, in numbers: {line[:40]!r}. Correct it.")
        label, *coordinates = numbers
        confidence = coordinates.pop() if len(coordinates) % 2 else None
        if not _are_normalised(coordinates):
            raise UserError(f"{where} {_NOT_NORMALISED} Leave out any track id.")
        rows.append(Row(number, int(label), np.array(coordinates), confidence))
    return rows


def draw_rows(rows: Sequence[Row], size: Size, source: object, boxes: bool = True) -> RleMasks:
    """Without `boxes`, four numbers are two corners, which enclose nothing."""
    segmentations = []
    for row in rows:
        coordinates = row.coordinates.tolist()
        if boxes and len(coordinates) == BOX_NUMBERS:
            x, y, width, height = coordinates
            coordinates = rectangle(x - width / 2, y - height / 2, width, height)[0]
        pixel_corners = np.reshape(coordinates, (-1, 2)) * size[::-1]
        segmentations.append([pixel_corners.ravel().tolist()])
    return read_segmentations(segmentations, size, lambda index: f"{source}, line {rows[index].line}")
