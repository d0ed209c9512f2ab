"""Instance data in YOLO's segmentation format: one text file per image, with a class and a polygon per row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from ..errors import UserError, count, format_list, require_choice
from ..files import read_bytes, read_text
from ..labels import LabelSpace
from ..log import warn
from .faults import NoSuchSplit, report_fault
from .formats.class_files import read_names
from .formats.images import IMAGE_EXTENSIONS, read_size
from .formats.metadata import clean_text
from .formats.yolo_text import draw_rows, read_label_rows
from .instances import InstanceData, Instances
from .listing import clean_id, existing_folder, files_by_id, find_root, subfolder
from .sample import File, Item, Size, Source, Split
from .splits import SPLIT_NAMES

_DESCRIPTION_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt")


@dataclass(frozen=True)
class _LabelFile:
    """An image's label file. If it does not exist, the image has no objects."""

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


def _description_in(folder: Path) -> Path | None:
    return next((folder / name for name in _DESCRIPTION_FILES if (folder / name).is_file()), None)


def _read_description(path: Path) -> dict[str, Any]:
    if path.suffix == ".txt":
        # Label Studio's export has one set of images, and no data.yaml.
        return {"names": read_names(path), "train": "images", "test": "images"}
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


def _paths_by_split(content: dict[str, Any], path: Path) -> dict[str, list[str]]:
    """The image folders, or the text files that list images, of each split that data.yaml names."""
    by_split = {}
    for split, spellings in SPLIT_NAMES.items():
        given = [content[key] for key in spellings if content.get(key) not in (None, "", "null", "~")]
        if not given:
            continue
        paths = given[0] if isinstance(given[0], list) else [given[0]]
        if not all(isinstance(text, str) for text in paths):
            raise UserError(f"{path}: `{split}` must be a folder of images, or a list of them.")
        if paths:
            by_split[split] = paths
    return by_split


def _label_folder(images: Path) -> Path:
    """The last `images` of the path becomes `labels`. Without one, the labels lie beside the images."""
    folder = next((ancestor for ancestor in (images, *images.parents) if ancestor.name.lower() == "images"), None)
    if folder is None:
        return images
    return (subfolder(folder.parent, "labels") or folder.parent / "labels") / images.relative_to(folder)


class YoloData(InstanceData):
    """`root` is the folder with data.yaml. Results name an image by its file's stem, and a class by its index."""

    root: Path

    def __init__(self, root: str | None = None, boxes: bool = False, name: str = "yolo") -> None:
        super().__init__()
        require_choice("dataset.boxes", boxes, [False, True])
        folder = None if root is None else find_root(existing_folder(root, "dataset.root"), _description_in)
        description = None if folder is None else _description_in(folder)
        if description is None:
            lacks = f", and {root} has none" if root else ""
            raise UserError(f"dataset=yolo needs dataset.root=DIR, the folder with data.yaml{lacks}.")
        self.name = name
        self.root = description.parent
        self._boxes = boxes
        self._description = description
        content = _read_description(description)
        self.labels = LabelSpace.of(_class_names(content, description))
        self._base_path = content["path"] if isinstance(content.get("path"), str) else ""
        self._split_paths = _paths_by_split(content, description)
        self.own_splits = frozenset({"train"} if description.suffix == ".txt" else self._split_paths)

    def _locate(self, written: str, error_type: type[UserError] = UserError) -> Path:
        """Find a path that the export names. It may be like `../train/images` or another machine's, so tails count."""
        written = clean_text(written).replace("\\", "/")
        path = PurePosixPath(self._base_path.replace("\\", "/"), written)
        tails = [PurePosixPath(*path.parts[start:]) for start in range(len(path.parts))]
        within_root = [tail for tail in tails if not tail.is_absolute() and ".." not in tail.parts]
        candidates = [path, *(tail for tail in within_root if len(tail.parts) > 1), PurePosixPath(written)]
        for candidate in (self.root / relative for relative in candidates):
            try:
                if candidate.exists():
                    return candidate
            except (OSError, ValueError):
                continue
        raise error_type(f"{self._description} names {written}, which is not in {self.root}. Correct the path.")

    def _folder_items(self, images: Path) -> list[Item]:
        folder = _label_folder(images)
        image_files = files_by_id(images, IMAGE_EXTENSIONS)
        label_files = files_by_id(folder, [".txt"]) if folder.is_dir() else {}
        imageless = [path for key, path in label_files.items() if key not in image_files and key != "classes"]
        if imageless:
            unlabelled = [path for key, path in image_files.items() if key not in label_files]
            other_side = ""
            if unlabelled:
                other_side = f", and no label file for {count(len(unlabelled), 'image')}: {format_list(unlabelled, 3)}"
            report_fault(
                f"There is no image in {images} for {count(len(imageless), 'label file')}: "
                f"{format_list(imageless, 3)}{other_side}. "
                "YOLO's coordinates need the images' sizes. Add the images, or remove the files.",
                "unpaired",
            )
        return [
            Item(key, File(path), _LabelFile(label_files.get(key, folder / f"{key}.txt"), key in label_files, path))
            for key, path in image_files.items()
        ]

    def _listed_items(self, listing: Path) -> list[Item]:
        """The items of a text file that names one image per line."""
        paths = [self._locate(line) for line in read_text(listing).splitlines() if clean_text(line)]
        folders = {folder: _label_folder(folder) for folder in {path.parent for path in paths}}
        label_files = [folders[path.parent] / f"{path.stem}.txt" for path in paths]
        return [
            Item(clean_id(path.stem), File(path), _LabelFile(label_file, label_file.is_file(), path))
            for path, label_file in zip(paths, label_files, strict=True)
        ]

    def list_items(self, split: str) -> list[Item]:
        if split not in self._split_paths:
            alternative = (
                f", or set dataset.split to one of: {format_list(self._split_paths)}" if self._split_paths else ""
            )
            raise NoSuchSplit(f"{self._description} has no {split} split. Add `{split}: FOLDER` to it{alternative}.")
        paths = [self._locate(written, NoSuchSplit) for written in self._split_paths[split]]
        items = []
        for path in paths:
            items += self._folder_items(path) if path.is_dir() else self._listed_items(path)
        if len(_ids_without_label_file(items)) == len(items):
            # A split with no label file at all is unlabelled, not empty of objects.
            return [Item(item.id, item.image, None) for item in items]
        return items

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        assert isinstance(source, _LabelFile)
        size = image_size or read_size(File(source.image))
        text = read_text(source.path) if source.exists else ""
        rows = read_label_rows(text, source, len(self.labels), self._boxes)
        return Instances.of(draw_rows(rows, size, source), [row.label for row in rows]).as_truth()

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "boxes_as_masks": self._boxes}

    def warn_of_departures(self, split: Split) -> None:
        super().warn_of_departures(split)
        if unlabelled := _ids_without_label_file(split.items):
            warn(
                "unpaired_files",
                f"There is no label file for {len(unlabelled):,} of {count(len(split.items), 'image')}: "
                f"{format_list(unlabelled, 3)}. Such an image counts as having no objects.",
            )


def _ids_without_label_file(items: Sequence[Item]) -> list[str]:
    return [item.id for item in items if isinstance(item.truth, _LabelFile) and not item.truth.exists]
