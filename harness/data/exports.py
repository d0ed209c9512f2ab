"""Recognising a tool's export of class masks by its folders: `dataset=folder dataset.root=DIR`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from ..errors import UserError, count, format_list
from ..files import read_text
from ..log import warn
from .faults import NoSuchSplit, report_fault
from .formats.class_files import read_class_file
from .formats.geojson import GEOJSON_EXTENSIONS
from .formats.labelme_file import is_labelme
from .formats.metadata import clean_text
from .listing import IMAGE_FOLDERS, MASK_FOLDERS, clean_id, files_in, find_root, subfolder, subfolders
from .sample import Item
from .splits import SPLIT_SPELLINGS

T = TypeVar("T")

_ROBOFLOW_CLASSES = "_classes.csv"
_CLASS_FILES = (_ROBOFLOW_CLASSES, "labelmap.txt", "labels.txt", "class_names.txt", "classes.txt", "classes.json")
_SPLIT_OF_NAME = {**SPLIT_SPELLINGS, "training": "train", "testing": "test"}


@dataclass(frozen=True)
class ExportSplits(Generic[T]):
    """What an export holds for each of its splits. An export without splits gives its files as `train`."""

    root: Path
    contents: Mapping[str, T]
    unlabelled: frozenset[str] = frozenset()

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self.contents)

    @property
    def default(self) -> str:
        has_test = "test" in self.names - self.unlabelled
        return "val" if "val" in self.names and not has_test else "test"

    def of(self, split: str) -> T:
        """As with `dataset.images`, a single set is scored whole, and training holds a part of it out."""
        if split in self.contents:
            return self.contents[split]
        if self.names == {"train"}:
            return self.contents["train"]
        raise NoSuchSplit(
            f"{self.root} has no {split} split. Add it, or set dataset.split to one of: {format_list(self.contents)}."
        )


@dataclass(frozen=True)
class MaskFolders:
    images: Path | None
    masks: Path | None
    mask_suffix: str = ""
    id_list: Path | None = None
    """The file that lists the split's samples, where the splits share their folders."""

    @property
    def paths(self) -> dict[str, Path]:
        return {kind: folder for kind, folder in [("images", self.images), ("masks", self.masks)] if folder}


@dataclass(frozen=True)
class Export:
    root: Path
    folders: Mapping[str, MaskFolders]
    class_files: list[Path] = field(default_factory=list)

    @property
    def splits(self) -> ExportSplits[MaskFolders]:
        unlabelled = frozenset(split for split, folders in self.folders.items() if folders.masks is None)
        return ExportSplits(self.root, self.folders, unlabelled)

    def class_file(self) -> Path:
        first = self.class_files[0] if self.class_files else class_file_in(self.root)
        if first is None:
            raise UserError(
                f"{self.root} has no class file, such as classes.txt. Name the classes in the order of their mask "
                "values: dataset.classes=[background,road,water]."
            )
        if differing := [path for path in self.class_files if read_class_file(path)[:3] != read_class_file(first)[:3]]:
            raise UserError(
                f"{first} and {differing[0]} name different classes. Export all splits together. If a value means "
                "the same in all of them, choose the fullest file with dataset.classes=FILE."
            )
        return first

    def items_of_split(self, items: list[Item], split: str) -> list[Item]:
        """Those of the folders' items that the split's list names, if it has a list."""
        if (id_list := self.splits.of(split).id_list) is None:
            return items
        by_id = {item.id: item for item in items}
        ids = _read_ids(id_list, by_id)
        if missing := [sample_id for sample_id in ids if sample_id not in by_id]:
            report_fault(
                f"{id_list} names {count(len(missing), 'sample')} with neither an image nor a mask: "
                f"{format_list(missing, 3)}. Add the files, or remove those lines.",
                "unpaired",
            )
        lists = [folders.id_list for folders in self.folders.values() if folders.id_list]
        listed = {sample_id for path in lists for sample_id in _read_ids(path, by_id)}
        if unlisted := [item.truth for item in items if item.truth and item.id not in listed]:
            warn(
                "unpaired_files",
                f"{format_list(path.name for path in lists)} in {id_list.parent} leave out "
                f"{count(len(unlisted), 'mask')}: {format_list(unlisted, 3)}. Such masks are not used.",
            )
        return [by_id[sample_id] for sample_id in ids if sample_id in by_id]


def _read_ids(path: Path, known: Mapping[str, Item]) -> list[str]:
    """One id a line. Some tools quote it, or keep its extension."""
    lines = [clean_id(clean_text(line).strip('"')) for line in read_text(path).splitlines()]
    stems = {line: line.rpartition(".")[0] for line in lines if line}
    return [stem if line not in known and stem in known else line for line, stem in stems.items()]


def class_file_in(folder: Path) -> Path | None:
    files = {path.name.lower(): path for path in files_in(folder, _CLASS_FILES)}
    return next((files[name] for name in _CLASS_FILES if name in files), None)


def _by_split(paths: Mapping[str, Path]) -> dict[str, Path]:
    """The paths whose names spell a split."""
    by_split: dict[str, Path] = {}
    for name, path in paths.items():
        split = _SPLIT_OF_NAME.get(name.lower())
        if split and by_split.setdefault(split, path) != path:
            raise UserError(f"{by_split[split]} and {path} are both the {split} split. Keep one of them.")
    return by_split


def split_folders(folder: Path | None) -> dict[str, Path]:
    return _by_split({child.name: child for child in subfolders(folder)}) if folder else {}


def _own_split(root: Path) -> str:
    """The split of files that lie in the root itself, which may be one split's folder."""
    return _SPLIT_OF_NAME.get(root.resolve().name.lower(), "train")


def _roboflow(root: Path) -> Export | None:
    """`<split>/_classes.csv`, beside `a.jpg` and `a_mask.png`."""
    for candidates in (split_folders(root), {_own_split(root): root}):
        folders = {split: folder for split, folder in candidates.items() if files_in(folder, ["_mask.png"])}
        class_files = [path for folder in folders.values() for path in files_in(folder, [_ROBOFLOW_CLASSES])]
        if class_files:
            pairs = {split: MaskFolders(folder, folder, "_mask") for split, folder in folders.items()}
            return Export(root, pairs, class_files)
    return None


def _shared_folders(root: Path, images: Path | None, masks: Path | None, lists: Path | None) -> Export:
    """One pair of folders, divided by text files in `lists`. CVAT calls its only list default.txt."""
    id_lists = _by_split({path.stem: path for path in files_in(lists, [".txt"])}) if lists else {}
    folders = {split: MaskFolders(images, masks, id_list=path) for split, path in id_lists.items()}
    return Export(root, folders or {_own_split(root): MaskFolders(images, masks)})


def _voc(root: Path) -> Export | None:
    """Pascal VOC's folders, as CVAT and labelme write them."""
    if (masks := subfolder(root, "SegmentationClassPNG", "SegmentationClass")) is None:
        return None
    image_sets = subfolder(root, "ImageSets")
    lists = subfolder(image_sets, "Segmentation") if image_sets else None
    return _shared_folders(root, subfolder(root, "JPEGImages", *IMAGE_FOLDERS), masks, lists)


def _image_and_mask_folders(folder: Path) -> MaskFolders:
    return MaskFolders(subfolder(folder, *IMAGE_FOLDERS), subfolder(folder, *MASK_FOLDERS, "annotations"))


def _splits_within_folders(root: Path) -> Export | None:
    """mmsegmentation's `img_dir/<split>` and `ann_dir/<split>`, or such folders without splits."""
    both = _image_and_mask_folders(root)
    if both.masks is None:
        return None
    images, masks = split_folders(both.images), split_folders(both.masks)
    if not masks:
        return _shared_folders(root, both.images, both.masks, subfolder(root, "splits"))
    return Export(root, {split: MaskFolders(images.get(split), masks.get(split)) for split in images | masks})


def _folders_within_splits(root: Path) -> Export | None:
    """`<split>/images` and `<split>/masks`."""
    folders = {split: _image_and_mask_folders(folder) for split, folder in split_folders(root).items()}
    if not any(pair.masks for pair in folders.values()):
        return None
    return Export(root, {split: pair for split, pair in folders.items() if pair.paths})


def _geojson_beside_images(root: Path) -> Export | None:
    for candidates in (split_folders(root), {_own_split(root): root}):
        folders = {split: folder for split, folder in candidates.items() if files_in(folder, GEOJSON_EXTENSIONS)}
        if folders:
            return Export(root, {split: MaskFolders(folder, folder) for split, folder in folders.items()})
    return None


def _export_at(root: Path) -> Export | None:
    layouts = (_roboflow, _voc, _splits_within_folders, _folders_within_splits, _geojson_beside_images)
    return next(filter(None, (layout(root) for layout in layouts)), None)


def refuse_other_formats(folder: Path, key: str) -> None:
    """Name the dataset that reads the folder, if it holds polygons of another tool."""
    for place in (folder, *split_folders(folder).values()):
        if any(map(is_labelme, files_in(place, [".json"])[:3])):
            tool, dataset = "labelme's JSON", "labelme"
        elif files_in(place, [".coco.json"]):
            tool, dataset = "a COCO export", "coco"
        elif os.path.isfile(place / "data.yaml"):  # noqa: PTH113 (never raises)
            tool, dataset = "a YOLO export", "yolo"
        else:
            continue
        raise UserError(
            f"{key}={folder} holds {tool}, and no masks. Use dataset={dataset} dataset.root={folder}, and add "
            "dataset.task=semantic to score its polygons as class masks."
        )


def find_export(folder: Path) -> Export:
    """The export in this folder, or in its one child that holds one."""
    root = find_root(folder, _export_at)
    export = _export_at(root) if root else None
    if export is None or os.path.isfile(export.root / "data.yaml"):  # noqa: PTH113 (YOLO too has images/ and labels/)
        refuse_other_formats(root or folder, "dataset.root")
    if export is None:
        archives = [path.name for path in files_in(folder, (".zip", ".tar", ".tar.gz", ".tgz"))]
        remedy = f"Unpack {format_list(archives)} first." if archives else "Give dataset.images and dataset.masks."
        raise UserError(
            f"dataset.root={folder} is not in a known export format. It has neither Roboflow's _classes.csv beside "
            f"masks, CVAT's SegmentationClass, mmsegmentation's ann_dir, a folder of masks, nor GeoJSON. {remedy}"
        )
    return export
