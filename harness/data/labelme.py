"""Data labelled with labelme: a JSON file of shapes for each image."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import UserError, count, did_you_mean, format_list, repeated, require_choice
from ..files import as_path, natural_key, read_bytes
from ..labels import LabelSpace
from ..log import warn
from .coco_images import find_images
from .exports import ExportSplits, class_file_in, split_folders
from .faults import report_fault
from .formats.class_files import LABELME_IGNORE, is_background, read_class_file
from .formats.images import IMAGE_EXTENSIONS, read_size
from .formats.labelme_file import LabelmeFile, Shape, draw_shapes, read_labelme
from .formats.metadata import clean_name, spelling_key
from .instances import InstanceData, Instances
from .listing import clean_id, existing_folder, files_in, find_root, walk
from .remarks import remark
from .sample import File, Item, Size, Source, Split


def _reread(path: Path) -> LabelmeFile:
    if (file := read_labelme(path)) is None:
        raise UserError(f"{path} is no longer a labelme file. Restore it.")
    return file


@dataclass(frozen=True)
class _EmbeddedImage:
    """The copy of the image that labelme can keep in its JSON."""

    path: Path
    name: str

    def read(self) -> bytes:
        return _reread(self.path).image_bytes()

    def __str__(self) -> str:
        return f"{self.path} (imageData)"


@dataclass(frozen=True)
class _Shapes:
    """An image's JSON file. If it does not exist, the image has no objects."""

    path: Path
    image: Source | None
    exists: bool = True

    @property
    def name(self) -> str:
        return ""

    def read(self) -> bytes:
        return read_bytes(self.path) if self.exists else b""

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class _Entry:
    """What listing keeps of a JSON file, which can hold a whole image."""

    path: Path
    image_path: str
    holds_image: bool
    labels: set[str]


class LabelmeData(InstanceData):
    """`root` holds labelme's JSON files, or `train`, `val` and `test` folders of them.

    The classes' ids count from 1. Shapes with one label and one `group_id` are one object.
    """

    root: Path
    background_name = "_background_"
    lists_locally = True

    def __init__(
        self,
        root: str | Path | None = None,
        classes: Sequence[str] | str | None = None,
        unlabelled: str = "skip",
        name: str = "labelme",
    ) -> None:
        super().__init__()
        if root is None:
            raise UserError("dataset=labelme needs dataset.root=DIR, the folder with labelme's JSON files.")
        require_choice("dataset.unlabelled", unlabelled, ["skip", "empty"])
        if not isinstance(classes, str | list | tuple | None):
            raise UserError("dataset.classes is a list of names, as in [person,bottle], or a file of them.")
        self.name = name
        given = existing_folder(root, "dataset.root")
        has_files = files_in(given, [".json"])
        self.root = given if has_files else find_root(given, _labelled_split_folders) or given
        self._folders = ExportSplits(self.root, _labelled_split_folders(self.root) or {"train": self.root})
        self.own_splits, self.default_split = self._folders.names, self._folders.default
        self._classes = classes or class_file_in(self.root) or class_file_in(given)
        self._unlabelled = unlabelled
        self._entries: dict[Path, list[_Entry]] = {}

    def _entries_in(self, folder: Path) -> list[_Entry]:
        if folder not in self._entries:
            entries = []
            for path in walk(folder, [".json"]):
                try:
                    if file := read_labelme(path):
                        entries.append(_Entry(path, file.image_path, file.holds_image, file.labels))
                except UserError as error:
                    report_fault(str(error), "unreadable_labels")
            if not entries:
                raise UserError(
                    f"{folder} holds no JSON file of labelme, which has `shapes` and an `imagePath`. Check "
                    "dataset.root. For one JSON file of all images use dataset=coco, and for masks dataset=folder."
                )
            self._entries[folder] = entries
        return self._entries[folder]

    @cached_property
    def labels(self) -> LabelSpace:  # type: ignore[override]
        if isinstance(self._classes, str | Path):
            names = read_class_file(as_path(self._classes)).names
        elif self._classes:
            names = [clean_name(str(name)) for name in self._classes]
        else:
            entries = [entry for split in self.own_splits for entry in self._entries_in(self._folders.of(split))]
            names = sorted({label for entry in entries for label in entry.labels}, key=natural_key)
            alike = repeated(map(spelling_key, names))
            if lookalikes := [repr(name) for name in names if spelling_key(name) in alike]:
                warn(
                    "class_file",
                    f"The labels {format_list(lookalikes)} in {self.root} look alike, but count as different classes. "
                    "If they are the same class, use one spelling in every file.",
                )
        names = [name for name in names if name != LABELME_IGNORE and not is_background(name)]
        if not names:
            raise UserError(f"No shape in {self.root} has a class. Name the classes: dataset.classes=[person,bottle].")
        return LabelSpace.of(names, range(1, len(names) + 1))

    def list_items(self, split: str) -> list[Item]:
        folder = self._folders.of(split)
        entries = self._entries_in(folder)
        base = Path(os.path.commonpath([entry.path.parent for entry in entries]))

        def item(path: Path, image: Source | None, exists: bool = True) -> Item:
            return Item(
                clean_id(path.relative_to(base).with_suffix("").as_posix()), image, _Shapes(path, image, exists)
            )

        folders = sorted({entry.path.parent for entry in entries})
        beside = [path for parent in folders for path in files_in(parent, IMAGE_EXTENSIONS)]
        images = _images_of(entries, beside, folder)
        items = [item(entry.path, image) for entry, image in zip(entries, images, strict=True)]
        taken = {image.path.resolve() for image in images if isinstance(image, File)}
        labelled = {_path_key(entry.path) for entry in entries}
        others = [path for path in beside if path.resolve() not in taken and _path_key(path) not in labelled]
        if self._unlabelled == "empty":
            return items + [item(path.with_suffix(".json"), File(path), exists=False) for path in others]
        if others:
            warn(
                "unpaired_files",
                f"There is no JSON file for {count(len(others), 'image')}: {format_list(others, 3)}. Such images are "
                "left out. If they show no object, add dataset.unlabelled=empty.",
            )
        return items

    def list_labels(self, folder: Path) -> list[Item]:
        """Each JSON file by its path within the folder, without its image. No subfolder is taken for a split."""
        paths = [entry.path for entry in self._entries_in(folder)]
        ids = [clean_id(path.relative_to(folder).with_suffix("").as_posix()) for path in paths]
        return [Item(file_id, None, _Shapes(path, None)) for file_id, path in zip(ids, paths, strict=True)]

    def _read_shapes(self, source: Source, image_size: Size | None) -> tuple[list[tuple[int, Shape]], Size]:
        """Each shape with its label as `read_layers` counts them, and the size that they were drawn on."""
        assert isinstance(source, _Shapes)
        file = _reread(source.path) if source.exists else None
        size = (file.size() if file else None) or image_size
        if size is None:
            if source.image is None:
                raise UserError(f"{source} has no imageHeight and imageWidth, and its image is missing. Add either.")
            size = read_size(source.image)
        names = self.labels.names
        index_of = {name: index for index, name in enumerate(names)} | {LABELME_IGNORE: len(names) + 1}
        shapes = []
        for shape in file.shapes(size) if file else []:
            index = len(names) if is_background(shape.label) else index_of.get(shape.label)
            if index is None:
                classes = self._classes if isinstance(self._classes, str | Path) else "dataset.classes"
                report_fault(
                    f"{shape.where} has the label {shape.label!r:.60}, which is not in {classes}. "
                    f"Add it there, or correct the label.{did_you_mean(shape.label, names)}"
                )
            else:
                shapes.append((index, shape))
        return shapes, size

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        shapes, size = self._read_shapes(source, image_size)
        objects: dict[tuple[int, object], list[Shape]] = defaultdict(list)
        for index, shape in shapes:
            if index < len(self.labels):
                objects[index, shape.where if shape.group is None else shape.group].append(shape)
            else:
                text = (
                    f"{shape.label} shapes are not scored as objects, and are left out. A detection there counts as a "
                    "false positive."
                )
                remark("shapes_left_out", source, text)
        return Instances.of(draw_shapes(list(objects.values()), size), [index for index, _ in objects]).as_truth()

    def read_layers(self, source: Source, image_size: Size | None) -> Instances:
        shapes, size = self._read_shapes(source, image_size)
        return Instances.of(draw_shapes([[shape] for _, shape in shapes], size), [index for index, _ in shapes])

    def scoring(self, split: Split) -> dict[str, Any]:
        return {**super().scoring(split), "unlabelled_images": self._unlabelled}


def _labelled_split_folders(root: Path) -> dict[str, Path]:
    return {split: folder for split, folder in split_folders(root).items() if any(walk(folder, [".json"]))}


def _path_key(path: Path) -> str:
    return clean_id(str(path.with_suffix("")))


def _images_of(entries: Sequence[_Entry], beside: Sequence[Path], root: Path) -> list[Source | None]:
    """Each file's image: the one at its `imagePath` or beside it, else its own copy, else a namesake in `root`."""
    namesakes = {_path_key(path): path for path in beside}
    images = [_image_of(entry, namesakes.get(_path_key(entry.path))) for entry in entries]
    lost = [position for position, image in enumerate(images) if image is None and entries[position].image_path]
    found = find_images([clean_id(entries[position].image_path) for position in lost], root, search=True)
    for position, path in zip(lost, found, strict=True):
        images[position] = None if path is None else File(path)
    return images


def _image_of(entry: _Entry, namesake: Path | None) -> Source | None:
    written = PureWindowsPath(entry.image_path)
    path = entry.path.parent / (written.name if written.anchor else written.as_posix())
    stated = path if path.suffix.lower() in IMAGE_EXTENSIONS and os.path.isfile(path) else None  # noqa: PTH113
    # Renaming files leaves an imagePath that may now be another sample's image.
    in_doubt = stated and namesake and clean_id(stated.stem) != clean_id(namesake.stem)
    if entry.holds_image and (in_doubt or not (stated or namesake)):
        return _EmbeddedImage(entry.path, entry.path.stem)
    if in_doubt:
        report_fault(
            f"{entry.path} lies beside {namesake}, but its imagePath is {entry.image_path}, which exists too. "
            "Correct the imagePath, or the names.",
            "unpaired",
        )
    found = stated or namesake
    return None if found is None else File(found)
