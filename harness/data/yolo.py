"""Instance data in YOLO's segmentation format: a text file an image, with a class and a polygon a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from ..errors import UserError, count, format_list, require_choice
from ..files import read_bytes, read_text
from ..labels import LabelSpace
from ..limits import check_limit
from ..log import warn
from .faults import NoSuchSplit, fault
from .formats.coco_file import as_number
from .formats.images import IMAGE_EXTENSIONS, open_picture
from .formats.metadata import clean_text
from .formats.rle import read_segmentations, rectangle
from .instances import InstanceData, Instances
from .listing import clean_id, existing_folder, files_by_id, find_root, subfolder
from .own_labels import read_class_file
from .sample import File, Item, Size, Source, Split
from .splits import SPLIT_NAMES

_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt")
_OVERHANG = 0.25
"""How far past the image's edge a corner may lie, before the numbers are taken for pixels."""


@dataclass(frozen=True)
class _LabelFile:
    """An image without a label file has no objects."""

    path: Path
    exists: bool
    image: Path

    @property
    def name(self) -> str:
        return self.path.name

    def read(self) -> bytes:
        return read_bytes(self.path) if self.exists else b""

    def __str__(self) -> str:
        return str(self.path)


def _row_fault(line: str, numbers: list[Any], classes: int, boxes: bool) -> str | None:
    if None in numbers or not numbers:
        return f"is not a row of numbers: {line[:40]!r}. Write `class x y x y ...`."
    label, *corners = numbers
    if label % 1 or not 0 <= label < classes:
        return f"has the class {label:g}, but the classes are 0 to {classes - 1}. Check `names`."
    if len(corners) == 4 and not boxes:
        return "is a box, not a polygon. To score boxes as rectangles, add dataset.boxes=true."
    if len(corners) % 2 or len(corners) < 4:
        return f"has {len(corners)} numbers after its class. A polygon is 3 or more x y pairs."
    if min(corners) < -_OVERHANG or max(corners) > 1 + _OVERHANG:
        return "has coordinates outside 0 to 1. Divide them by the image's width and height."
    return None


def read_rows(text: str, source: object, size: Size, classes: int, boxes: bool = False) -> Instances:
    rows = [(number, line) for number, line in enumerate(map(clean_text, text.splitlines()), start=1) if line]
    check_limit("instances", len(rows), source)
    places, labels, shapes = [], [], []
    for number, line in rows:
        numbers: list[Any] = [as_number(word) for word in line.split()]
        if wrong := _row_fault(line, numbers, classes, boxes):
            fault(f"{source}, line {number} {wrong}")
            continue
        label, *corners = numbers
        if len(corners) == 4:
            x, y, width, height = corners
            corners = rectangle(x - width / 2, y - height / 2, width, height)[0]
        places.append(f"{source}, line {number}")
        labels.append(int(label))
        shapes.append([(np.reshape(corners, (-1, 2)) * size[::-1]).ravel().tolist()])
    return Instances.of(read_segmentations(shapes, size, places.__getitem__), labels)


def _description_in(folder: Path) -> Path | None:
    return next((folder / name for name in _DESCRIPTIONS if (folder / name).is_file()), None)


def _read_description(path: Path) -> dict[str, Any]:
    if path.suffix == ".txt":
        # Label Studio's export has one set of images, and no data.yaml.
        return {"names": read_class_file(path)[0], "train": "images", "test": "images"}
    try:
        # This loader keeps a class called `no` or `1` as text.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is not valid YAML: {error}. Correct it.") from error
    return content if isinstance(content, dict) else {}


def _class_names(content: dict[str, Any], path: Path) -> list[str]:
    names = content.get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise UserError(f"{path} needs `names`: a list of the classes, or a table of them numbered from 0.")
    return [clean_text(name) for name in names]


def _labels_of(images: Path) -> Path:
    """The last `images` of the path becomes `labels`. Without one, the labels lie beside the images."""
    folder = next((own for own in (images, *images.parents) if own.name.lower() == "images"), None)
    if folder is None:
        return images
    return (subfolder(folder.parent, "labels") or folder.parent / "labels") / images.relative_to(folder)


class YoloData(InstanceData):
    """`root` is the folder with data.yaml. Results name an image by its file's stem, and a class by its index."""

    root: Path

    def __init__(self, root: str | None = None, boxes: bool = False, name: str = "yolo") -> None:
        super().__init__()
        require_choice("dataset.boxes", boxes, [False, True])
        found = None if root is None else find_root(existing_folder(root, "dataset.root"), _description_in)
        if found is None or (description := _description_in(found)) is None:
            lacks = f", and {root} has none" if root else ""
            raise UserError(f"dataset=yolo needs dataset.root=DIR, the folder with data.yaml{lacks}.")
        self.name, self.root, self._boxes, self._description = name, found, boxes, description
        content = _read_description(description)
        self.labels = LabelSpace.of(_class_names(content, description))
        self._base = content["path"] if isinstance(content.get("path"), str) else ""
        self._entries: dict[str, list[str]] = {}
        for split, spellings in SPLIT_NAMES.items():
            entry: Any = next(
                (content[key] for key in spellings if content.get(key) not in (None, "", "null", "~")), []
            )
            entries = entry if isinstance(entry, list) else [entry]
            if not all(isinstance(own, str) for own in entries):
                raise UserError(f"{description}: `{split}` must be a folder of images, or a list of them.")
            self._entries |= {split: entries} if entries else {}
        self.own_splits = frozenset({"train"} if description.suffix == ".txt" else self._entries)

    def _locate(self, entry: str, missing: type[UserError] = UserError) -> Path:
        """Exports keep paths like `../train/images`, or their maker's own, so any end of the path may fit."""
        entry = clean_text(entry).replace("\\", "/")
        path = PurePosixPath(self._base.replace("\\", "/"), entry)
        ends = [PurePosixPath(*path.parts[start:]) for start in range(len(path.parts))]
        inside = [end for end in ends if not end.is_absolute() and ".." not in end.parts]
        places = [path, *(end for end in inside if len(end.parts) > 1), PurePosixPath(entry)]
        for place in (self.root / own for own in places):
            try:
                if place.exists():
                    return place
            except (OSError, ValueError):
                continue
        raise missing(f"{self._description} names {entry}, which is not in {self.root}. Correct the path.")

    def _folder_items(self, images: Path) -> list[Item]:
        folder = _labels_of(images)
        pictures = files_by_id(images, IMAGE_EXTENSIONS)
        texts = files_by_id(folder, [".txt"]) if folder.is_dir() else {}
        if strays := [path for key, path in texts.items() if key not in pictures and key != "classes"]:
            bare = [path for key, path in pictures.items() if key not in texts]
            other_side = f", and no label file for {count(len(bare), 'image')}: {format_list(bare, 3)}" if bare else ""
            fault(
                f"There is no image in {images} for {count(len(strays), 'label file')}: "
                f"{format_list(strays, 3)}{other_side}. "
                "YOLO's coordinates need the images' sizes. Add the images, or remove the files.",
                "unpaired",
            )
        return [
            Item(key, File(path), _LabelFile(texts.get(key, folder / f"{key}.txt"), key in texts, path))
            for key, path in pictures.items()
        ]

    def _listed_items(self, listing: Path) -> list[Item]:
        paths = [self._locate(line) for line in read_text(listing).splitlines() if clean_text(line)]
        folders = {folder: _labels_of(folder) for folder in {path.parent for path in paths}}
        texts = [folders[path.parent] / f"{path.stem}.txt" for path in paths]
        return [
            Item(clean_id(path.stem), File(path), _LabelFile(text, text.is_file(), path))
            for path, text in zip(paths, texts, strict=True)
        ]

    def list_items(self, split: str) -> list[Item]:
        if split not in self._entries:
            others = f", or set dataset.split to one of: {format_list(self._entries)}" if self._entries else ""
            raise NoSuchSplit(f"{self._description} has no {split} split. Add `{split}: FOLDER` to it{others}.")
        places = [self._locate(entry, NoSuchSplit) for entry in self._entries[split]]
        items = [i for own in places for i in (self._folder_items if own.is_dir() else self._listed_items)(own)]
        return items if len(_without_file(items)) < len(items) else [Item(i.id, i.image, None) for i in items]

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        assert isinstance(source, _LabelFile)
        size = image_size or open_picture(read_bytes(source.image), source.image).size[::-1]
        text = read_text(source.path) if source.exists else ""
        return read_rows(text, source, size, len(self.labels), self._boxes).as_truth()

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "boxes_as_masks": self._boxes}

    def warn_of_departures(self, split: Split) -> None:
        super().warn_of_departures(split)
        if bare := _without_file(split.items):
            warn(
                "unpaired_files",
                f"There is no label file for {len(bare):,} of {count(len(split.items), 'image')}: "
                f"{format_list(bare, 3)}. "
                "Such an image counts as having no objects.",
            )


def _without_file(items: Sequence[Item]) -> list[str]:
    return [item.id for item in items if isinstance(item.truth, _LabelFile) and not item.truth.exists]
