"""Reading a COCO annotations file, with the quirks of the tools that export one."""

import marshal
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from ...errors import UserError, format_list, repeated
from ...files import natural_key, read_json
from ...garbage_collection import collector_paused
from ...limits import check_limit
from ..faults import report_fault
from ..instances import Id, as_id
from ..listing import clean_id
from ..sample import Size
from .deferred_json import NULL, defer, looks_like_a_mask, pack, parse, unpack
from .metadata import clean_text
from .rle import rectangle

MAX_BOX_EXTENT = 1e12
_CROWD_FLAGS = {
    **dict.fromkeys(["0", "0.0", "false", "none", ""], False),
    **dict.fromkeys(["1", "1.0", "true"], True),
}


class _AnnotationRecord(TypedDict, total=False):
    image_id: Any
    category_id: Any
    iscrowd: Any
    area: Any
    bbox: Any
    segmentation: msgspec.Raw


class _Content(TypedDict, total=False):
    """The keys that are read. The last two tell other formats apart."""

    images: Any
    categories: Any
    annotations: list[_AnnotationRecord]
    shapes: Any
    type: Any


class Annotation(msgspec.Struct, gc=False):
    number: int
    """The index in the file's list of annotations."""
    category: str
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
    """Where the objects' areas come from: `mask` or `file`."""
    packed_segmentations: bytes = b"[]"

    def segmentations(self) -> list[Any]:
        """One for each annotation."""
        return unpack(self.packed_segmentations, self.path)

    def with_only(self, indices: Sequence[int]) -> "CocoImage":
        """This image with some of its annotations."""
        segmentations = self.segmentations()
        return replace(
            self,
            annotations=[self.annotations[index] for index in indices],
            packed_segmentations=pack(defer(segmentations[index]) for index in indices),
        )

    def read(self) -> bytes:
        # Without their numbers, which change when other images' annotations do.
        annotations = [
            (annotation.category, segmentation, annotation.crowd, annotation.area, annotation.box)
            for annotation, segmentation in zip(self.annotations, self.segmentations(), strict=True)
        ]
        return digest_bytes([self.image_id, self.size, self.sized_by, annotations])

    def where(self, index: int) -> str:
        """The location of one of this image's annotations in the file, for messages."""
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


def digest_bytes(content: Any) -> bytes:
    """Serialise for a digest. Equal content gives equal bytes in this version of marshal, ten times as fast as JSON."""
    return marshal.dumps(content, 2)


def as_number(value: Any) -> float | None:
    """None unless it is a finite number, or the text of one."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_box(value: Any) -> list[float] | None:
    """x, y, width and height, or None unless the value is a valid box."""
    if type(value) is not list:
        return None
    try:
        x, y, width, height = map(float, value)
    except (TypeError, ValueError, OverflowError):
        return None
    is_valid = width >= 0 and height >= 0 and abs(x) + abs(y) + width + height < MAX_BOX_EXTENT
    return [x, y, width, height] if is_valid else None


def _is_empty(segmentation: Any) -> bool:
    return not segmentation or segmentation == [[]]


def _category_name(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", clean_text(str(value)))


def _records(content: dict[str, Any], key: str, path: Path) -> list[dict[str, Any]]:
    records = content.get(key)
    if not isinstance(records, list):
        raise UserError(f"{path} has no list of {key}, so it is not a COCO annotations file. Check the path.")
    for number, record in enumerate(records):
        if type(record) is not dict:
            raise UserError(f"{path}: {key}[{number}] is not an object with keys. Export the file again.")
    return records


def _records_by_id(content: dict[str, Any], key: str, path: Path) -> dict[Id, dict[str, Any]]:
    records: dict[Id, dict[str, Any]] = {}
    for number, record in enumerate(_records(content, key, path)):
        if (record_id := as_id(record.get("id"))) is None:
            raise UserError(f"{path}: {key}[{number}] has no id. Give each one a number.")
        if records.setdefault(record_id, record) != record:
            raise UserError(f"{path}: {key}[{number}] repeats the id {record_id}. Give each one its own.")
    return records


def _read_image_record(path: Path, image_id: Id, record: dict[str, Any]) -> CocoImage:
    name = clean_id(clean_text(str(record.get("file_name") or image_id)))
    image = CocoImage(path, image_id, name, None, [])
    if record.get("height") or record.get("width"):
        height, width = (as_number(record.get(side)) or 0 for side in ("height", "width"))
        if min(height, width) < 1 or height % 1 or width % 1:
            raise UserError(f"{image} has a height or a width that is not a number of pixels. Correct it.")
        image.size = (int(height), int(width))
        check_limit("pixels", image.size[0] * image.size[1], image)
    return image


def _what_areas_hold(annotations: list[Annotation]) -> str:
    """`nothing` if areas are missing or all zero, `boxes` if nearly all equal their box's area, else `objects`."""
    areas = [annotation.area for annotation in annotations]
    if None in areas or not any(areas):
        return "nothing"
    equals_box = []
    for annotation in annotations:
        if annotation.box and annotation.area is not None:
            box_area = annotation.box[2] * annotation.box[3]
            equals_box.append(abs(annotation.area - box_area) <= 0.02 * box_area + 1)
    return "boxes" if equals_box and sum(equals_box) >= 0.9 * len(equals_box) else "objects"


def _scored_categories(
    categories: dict[Id, dict[str, Any]], names: dict[Id, str], used: set[Id], path: Path
) -> dict[Id, str]:
    """The name of each category, sorted by id, without the supercategories that no annotation uses."""
    parents = {category_id: _category_name(record.get("supercategory")) for category_id, record in categories.items()}
    children = Counter(parents.values())

    def is_parent(category_id: Id) -> bool:
        # Some tools make each class its own supercategory.
        return (
            category_id not in used and children[names[category_id]] > 0 and parents[category_id] != names[category_id]
        )

    ids = sorted(names, key=lambda category_id: natural_key(str(category_id)))
    kept = {category_id: names[category_id] for category_id in ids if not is_parent(category_id)}
    if repeats := repeated(kept.values()):
        raise UserError(f"{path} has several categories named {format_list(repeats)}. Merge or rename them.")
    if not kept:
        raise UserError(f"{path} has no categories. List each class there, with an id and a name.")
    return kept


@collector_paused()
def read_coco(path: Path, crowds: str = "regions", boxes: bool = False) -> CocoFile:
    """`crowds="objects"` overrules `iscrowd`. With `boxes`, an object without a mask is its box."""
    content = read_json(path, _Content)
    if not isinstance(content, dict):
        raise UserError(
            f"{path} is not a COCO annotations file, which has images, categories and annotations. "
            "A list of results goes in model.path; from Label Studio, export as COCO."
        )
    if "shapes" in content and "images" not in content:
        raise UserError(f"{path} is labelme's JSON, not COCO's. Use dataset=labelme dataset.root={path.parent}.")
    if content.get("type") == "FeatureCollection":
        raise UserError(f"{path} is GeoJSON, not COCO's JSON. Use dataset=folder dataset.masks={path}.")
    images = {
        key: _read_image_record(path, key, record) for key, record in _records_by_id(content, "images", path).items()
    }
    categories = _records_by_id(content, "categories", path)
    check_limit("classes", len(categories), path)
    names = {key: _category_name(record.get("name")) or str(key) for key, record in categories.items()}
    records = _records(content, "annotations", path) if "annotations" in content else []
    used_categories, annotations = set(), []
    segmentations: dict[Id, list[msgspec.Raw]] = {image_id: [] for image_id in images}
    for number, record in enumerate(records):
        image_id, category = as_id(record.get("image_id")), as_id(record.get("category_id"))
        if image_id not in images or category not in names:
            key, among = ("category_id", "categories") if image_id in images else ("image_id", "images")
            report_fault(
                f"{path}: annotations[{number}] has {key} {record.get(key)!r:.80}, which is not among the "
                f"file's {among}. Export the file again."
            )
            continue
        crowd = _CROWD_FLAGS.get(str(record.get("iscrowd")).strip().lower())
        if crowd is None:
            report_fault(f"{path}: annotations[{number}] has an iscrowd that is neither 0 nor 1. Correct it.")
            continue
        segmentation, box = defer(record.get("segmentation", NULL)), as_box(record.get("bbox"))
        if not looks_like_a_mask(segmentation) and _is_empty(parse(segmentation, path)):
            if not (boxes and box):
                remedy = "To score such boxes as rectangles, add dataset.boxes=true." if box else "Remove it."
                report_fault(f"{path}: annotations[{number}] has no segmentation. {remedy}")
                continue
            segmentation = defer(rectangle(*box))
        area = as_number(record.get("area"))
        if crowds == "objects":
            crowd = False
        annotation = Annotation(number, names[category], crowd, area, box)
        images[image_id].annotations.append(annotation)
        segmentations[image_id].append(segmentation)
        annotations.append(annotation)
        used_categories.add(category)
    if annotations and all(annotation.crowd for annotation in annotations):
        report_fault(
            f"All annotations in {path} are crowds (iscrowd=1), which are never scored. CVAT sets iscrowd=1 on every "
            "run-length mask. To treat them as objects, add dataset.crowds=objects."
        )
    areas = _what_areas_hold(annotations)
    for image in images.values():
        check_limit("instances", len(image.annotations), image)
        image.sized_by = "file" if areas == "objects" else "mask"
        image.packed_segmentations = pack(segmentations[image.image_id])
    scored = _scored_categories(categories, names, used_categories, path)
    return CocoFile(path, scored, images, labelled="annotations" in content, areas=areas)
