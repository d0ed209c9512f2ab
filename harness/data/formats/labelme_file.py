"""labelme's JSON, and its shapes drawn with the calls to Pillow that labelme's own converters make."""

import base64
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from ...errors import UserError, count, format_list
from ...files import read_json
from ...limits import check_limit
from ..faults import report_fault
from ..instances import Id, as_id
from ..rle_masks import RleMasks
from ..sample import Size
from .coco_file import as_number
from .metadata import clean_name
from .pictures import open_picture

_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FARTHEST = 10
"""How many image sides away a point may lie."""
# The fewest and the most points of each type. X-AnyLabeling adds `rotation`, and rectangles with four corners.
_POINT_COUNTS = {
    "polygon": (3, math.inf),
    "rectangle": (2, 4),
    "oriented_rectangle": (4, 4),
    "rotation": (4, 4),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (1, math.inf),
    "point": (1, 1),
    "points": (1, math.inf),
    "mask": (2, 2),
}


@dataclass(frozen=True)
class Shape:
    where: str
    """Its place in the file, for messages."""
    label: str
    kind: str
    points: list[tuple[float, float]]
    group: Id | None
    patch: np.ndarray | None
    """The pixels of a shape of the kind `mask`."""

    @property
    def radius(self) -> float:
        """How far the shape reaches beyond its points."""
        if self.kind != "circle":
            return _POINT_RADIUS
        (x, y), (rim_x, rim_y) = self.points
        return math.sqrt((x - rim_x) ** 2 + (y - rim_y) ** 2)


class LabelmeFile:
    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        self.path, self._content = path, content
        self.image_path = str(content.get("imagePath") or "")
        self.holds_image = bool(content.get("imageData"))
        self.labels = {_label(shape) for shape in content["shapes"]} - {""}

    def size(self) -> Size | None:
        """The image's size, if the file states it."""
        stated = [self._content.get(key) for key in ("imageHeight", "imageWidth")]
        if not any(stated):
            return None
        height, width = (as_number(side) or 0 for side in stated)
        if min(height, width) < 1 or height % 1 or width % 1:
            raise UserError(f"{self.path} has an imageHeight or imageWidth that is not a number of pixels. Correct it.")
        check_limit("pixels", int(height) * int(width), self.path)
        return int(height), int(width)

    def image_bytes(self) -> bytes:
        return _decode(self._content.get("imageData"), f"{self.path}: imageData")

    def shapes(self, size: Size) -> list[Shape]:
        """The shapes in the order in which they were drawn. A faulty one is reported, and left out."""
        check_limit("instances", len(self._content["shapes"]), self.path)
        shapes = []
        for number, record in enumerate(self._content["shapes"]):
            try:
                shapes.append(_read_shape(record, f"{self.path}: shapes[{number}]", size))
            except UserError as error:
                report_fault(str(error))
        return shapes


def read_labelme(path: Path) -> LabelmeFile | None:
    """None for JSON of another kind."""
    content = read_json(path)
    if not isinstance(content, dict) or not {"shapes", "imagePath"} & content.keys():
        return None
    if not isinstance(content.get("shapes"), list):
        raise UserError(f"{path} has no list of shapes. Save it again from labelme.")
    return LabelmeFile(path, content)


def is_labelme(path: Path) -> bool:
    with suppress(UserError):
        return read_labelme(path) is not None
    return False


def _label(record: Any) -> str:
    label = record.get("label") if isinstance(record, dict) else None
    return clean_name(str(label)) if isinstance(label, str | int) else ""


def _decode(text: Any, where: str) -> bytes:
    try:
        return base64.b64decode(text)
    except (TypeError, ValueError) as error:
        raise UserError(f"{where} is not an image in base64. Save the file again from labelme.") from error


def _read_shape(record: Any, where: str, size: Size) -> Shape:
    if not (label := _label(record)):
        raise UserError(f"{where} has no label. Give it one, or remove it.")
    kind = str(record.get("shape_type") or "polygon").strip().lower()
    if kind not in _POINT_COUNTS:
        raise UserError(f"{where} has the shape_type {kind!r:.40}, which is none of {format_list(_POINT_COUNTS, 10)}.")
    points = _read_points(record.get("points"), where, size)
    fewest, most = _POINT_COUNTS[kind]
    if not fewest <= len(points) <= most:
        raise UserError(f"{where} ({label}) is a {kind} of {count(len(points), 'point')}. Draw it again, or remove it.")
    patch = None
    if kind == "mask":
        picture = open_picture(_decode(record.get("mask"), f"{where}.mask"), f"{where}.mask")
        patch = np.atleast_3d(np.asarray(picture))[..., 0] != 0
    group = as_id(record.get("group_id"))
    return Shape(where, label, kind, points, None if group == "" else group, patch)


def _read_points(given: Any, where: str, size: Size) -> list[tuple[float, float]]:
    points = []
    for point in given if isinstance(given, list) else [given]:
        x, y = map(as_number, point) if isinstance(point, list) and len(point) == 2 else (None, None)
        if x is None or y is None:
            raise UserError(f"{where} has {point!r:.40} among its points, which are pairs of x and y. Correct it.")
        if max(abs(x), abs(y)) > _FARTHEST * max(size):
            raise UserError(f"{where} has the point ({x:g}, {y:g}), far outside its image. Draw it again.")
        points.append((x, y))
    return points


def draw_shapes(groups: Sequence[Sequence[Shape]], size: Size) -> RleMasks:
    """One mask for each group, which is the union of its shapes."""
    # Pillow's rounding depends on where a shape lies, so each is drawn in place, and cut out afterwards.
    canvas = Image.new("L", size[::-1])
    tables = [torch.zeros((4, 0), dtype=torch.int64)]
    for index, shapes in enumerate(groups):
        boxes = np.array([_draw(canvas, shape) for shape in shapes])
        left, top = boxes[:, :2].min(axis=0).clip(0).tolist()
        right, bottom = np.minimum(boxes[:, 2:].max(axis=0), canvas.size).tolist()
        if left < right and top < bottom:
            drawn = torch.from_numpy(np.asarray(canvas.crop((left, top, right, bottom))) != 0)
            tables.append(RleMasks.from_masks(drawn[None]).table + torch.tensor([[index], [left], [top], [top]]))
            canvas.paste(0, (left, top, right, bottom))
    return RleMasks(torch.cat(tables, dim=1), len(groups), size)


def _draw(canvas: Image.Image, shape: Shape) -> list[int]:
    """Draw the shape, and return a box that holds it: left, top, right and bottom."""
    if shape.patch is not None:
        return _paste(canvas, shape.patch, np.array(shape.points))
    pen, radius = ImageDraw.Draw(canvas), shape.radius
    low, high = np.min(shape.points, axis=0), np.max(shape.points, axis=0)
    if shape.kind == "rectangle":
        pen.rectangle([*low, *high], fill=1, outline=1)
    elif shape.kind in ("line", "linestrip"):
        pen.line(shape.points, fill=1, width=_LINE_WIDTH, joint="curve")
    elif shape.kind in ("circle", "point", "points"):
        for x, y in shape.points[:1] if shape.kind == "circle" else shape.points:
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1, outline=1)
    else:
        pen.polygon(shape.points, fill=1, outline=1)
    margin = radius + _LINE_WIDTH
    return [int(edge) for edge in (*(low - margin), *(high + margin))]


def _paste(canvas: Image.Image, patch: np.ndarray, corners: np.ndarray) -> list[int]:
    (left, top), (right, bottom) = np.rint(corners).astype(int).tolist()
    # Corners that were dragged to fractions say only where the patch starts.
    if not (corners % 1).any():
        patch = patch[: max(bottom - top + 1, 0), : max(right - left + 1, 0)]
    box = (left, top, left + patch.shape[1], top + patch.shape[0])
    if patch.size:
        canvas.paste(1, box, Image.fromarray(patch))
    return list(box)
