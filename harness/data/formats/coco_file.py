"""A COCO annotations file, as the many tools that export one really write it."""

import marshal
import math
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UserError, format_list
from ...files import natural_key, read_json
from ...garbage_collection import collector_paused
from ...limits import check_limit
from ..faults import fault
from ..instances import Id, as_id
from ..listing import clean_id
from ..sample import Size
from .metadata import clean_text
from .rle import rectangle

_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "": False, "1": True, "1.0": True, "true": True}


class Annotation(NamedTuple):
    number: int
    """The place in the file's list."""
    category: str
    segmentation: Any
    crowd: bool
    area: float | None
    box: list[float] | None


@dataclass
class CocoImage:
    """An image's entry with its annotations. It is the `Source` of a sample's truth."""

    path: Path
    image_id: Id
    name: str
    size: Size | None
    annotations: list[Annotation]
    sized_by: str = "mask"

    def read(self) -> bytes:
        return plain_bytes([self.image_id, self.size, self.sized_by, [entry[1:] for entry in self.annotations]])

    def where(self, index: int) -> str:
        return f"{self.path}: annotations[{self.annotations[index].number}]"

    def __str__(self) -> str:
        return f"{self.path} (image {self.image_id}, {self.name})"


@dataclass(frozen=True)
class CocoFile:
    path: Path
    categories: dict[Id, str]
    """Without a parent that has no objects, which Roboflow adds."""
    images: dict[Id, CocoImage]
    labelled: bool
    areas: str
    """What the file's `area` holds: `objects`, `boxes` or `nothing`."""


def plain_bytes(content: Any) -> bytes:
    """For a digest. Equal content gives equal bytes in this version of marshal, ten times as fast as JSON."""
    return marshal.dumps(content, 2)


def as_number(value: Any) -> float | None:
    """None unless it is a finite number, or the text of one."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_box(value: Any) -> list[float] | None:
    if type(value) is not list:
        return None
    try:
        x, y, width, height = map(float, value)
    except (TypeError, ValueError, OverflowError):
        return None
    return [x, y, width, height] if width >= 0 <= height and abs(x) + abs(y) + width + height < 1e12 else None


def _name(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", clean_text(str(value)))


def _entries(content: dict[str, Any], key: str, path: Path) -> list[dict[str, Any]]:
    entries = content.get(key)
    if not isinstance(entries, list):
        raise UserError(f"{path} has no list of {key}, so it is not a COCO annotations file. Check the path.")
    for number, entry in enumerate(entries):
        if type(entry) is not dict:
            raise UserError(f"{path}: {key}[{number}] is not an object with keys. Export the file again.")
    return entries


def _by_id(content: dict[str, Any], key: str, path: Path) -> dict[Id, dict[str, Any]]:
    found: dict[Id, dict[str, Any]] = {}
    for number, entry in enumerate(_entries(content, key, path)):
        if (own := as_id(entry.get("id"))) is None:
            raise UserError(f"{path}: {key}[{number}] has no id. Give each one a number.")
        if found.setdefault(own, entry) != entry:
            raise UserError(f"{path}: {key}[{number}] repeats the id {own}. Give each one its own.")
    return found


def _image(path: Path, image_id: Id, entry: dict[str, Any]) -> CocoImage:
    name = clean_id(clean_text(str(entry.get("file_name") or image_id)))
    image = CocoImage(path, image_id, name, None, [])
    if entry.get("height") or entry.get("width"):
        height, width = (as_number(entry.get(side)) or 0 for side in ("height", "width"))
        if min(height, width) < 1 or height % 1 or width % 1:
            raise UserError(f"{image} has a height or a width that is not a number of pixels. Correct it.")
        image.size = (int(height), int(width))
        check_limit("pixels", image.size[0] * image.size[1], image)
    return image


def _what_areas_hold(annotations: list[Annotation]) -> str:
    if any(entry.area is None for entry in annotations) or not any(entry.area for entry in annotations):
        return "nothing"
    sizes = [(entry.area or 0, entry.box[2] * entry.box[3]) for entry in annotations if entry.box]
    alike = sum(abs(area - box) <= 0.02 * box + 1 for area, box in sizes)
    return "boxes" if sizes and alike >= 0.9 * len(sizes) else "objects"


def _scored_categories(
    categories: dict[Id, dict[str, Any]], names: dict[Id, str], used: set[Id], path: Path
) -> dict[Id, str]:
    parents = {key: _name(entry.get("supercategory")) for key, entry in categories.items()}
    children = Counter(parents.values())

    def is_parent(key: Id) -> bool:
        # Some tools make each class its own supercategory.
        return key not in used and children[names[key]] > 0 and parents[key] != names[key]

    kept = {key: names[key] for key in sorted(names, key=lambda key: natural_key(str(key))) if not is_parent(key)}
    if twice := [name for name, times in Counter(kept.values()).items() if times > 1]:
        raise UserError(f"{path} has several categories named {format_list(twice)}. Merge or rename them.")
    if not kept:
        raise UserError(f"{path} has no categories. List each class there, with an id and a name.")
    return kept


@collector_paused()
def read_coco(path: Path, crowds: str = "regions", boxes: bool = False) -> CocoFile:
    """`crowds="objects"` overrules `iscrowd`. With `boxes`, an object without a mask is its box."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(
            f"{path} is not a COCO annotations file, which has images, categories and annotations. "
            "A list of results goes in model.path; from Label Studio, export as COCO."
        )
    images = {key: _image(path, key, entry) for key, entry in _by_id(content, "images", path).items()}
    categories = _by_id(content, "categories", path)
    check_limit("classes", len(categories), path)
    names = {key: _name(entry.get("name")) or str(key) for key, entry in categories.items()}
    entries = _entries(content, "annotations", path) if "annotations" in content else []
    used, annotations = set(), []
    for number, entry in enumerate(entries):
        image_id, category = as_id(entry.get("image_id")), as_id(entry.get("category_id"))
        if image_id not in images or category not in names:
            key, among = ("category_id", "categories") if image_id in images else ("image_id", "images")
            fault(
                f"{path}: annotations[{number}] has {key} {entry.get(key)!r:.80}, which is not among the "
                f"file's {among}. Export the file again."
            )
            continue
        crowd = _FLAGS.get(str(entry.get("iscrowd")).strip().lower())
        if crowd is None:
            fault(f"{path}: annotations[{number}] has an iscrowd that is neither 0 nor 1. Correct it.")
            continue
        shape, box = entry.get("segmentation"), as_box(entry.get("bbox"))
        if not shape or shape == [[]]:
            if not (boxes and box):
                remedy = "To score such boxes as rectangles, add dataset.boxes=true." if box else "Remove it."
                fault(f"{path}: annotations[{number}] has no segmentation. {remedy}")
                continue
            shape = rectangle(*box)
        area = as_number(entry.get("area"))
        annotation = Annotation(number, names[category], shape, crowd and crowds != "objects", area, box)
        images[image_id].annotations.append(annotation)
        annotations.append(annotation)
        used.add(category)
    if annotations and all(entry.crowd for entry in annotations):
        fault(
            f"All annotations in {path} are crowds, which are never scored. CVAT marks every run-length mask "
            "so. To treat them as objects, add dataset.crowds=objects."
        )
    areas = _what_areas_hold(annotations)
    for image in images.values():
        check_limit("instances", len(image.annotations), image)
        image.sized_by = "file" if areas == "objects" else "mask"
    return CocoFile(path, _scored_categories(categories, names, used, path), images, "annotations" in content, areas)
