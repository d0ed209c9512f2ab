"""Instance data in COCO's format."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import UserError, count, format_list, require_choice
from ..files import as_path, natural_key
from ..labels import LabelSpace
from ..log import warn
from .coco_images import find_images
from .faults import DamagedSplit
from .formats.coco_file import CocoFile, CocoImage, read_coco
from .formats.images import IMAGE_EXTENSIONS, read_size
from .formats.rle import read_segmentations
from .instances import CocoItem, Id, InstanceData, Instances
from .listing import clean_id, existing_folder, files_in, find_root, subfolder
from .sample import File, Item, Size, Source, Split
from .splits import SPLIT_NAMES, Paths, UserSplits, split_name

ROBOFLOW_FILE = "_annotations.coco.json"


def roboflow_splits(root: Path) -> dict[str, Paths]:
    """The splits of a Roboflow export. The root may be a level too high, or one split's own folder."""

    def splits_in(folder: Path) -> dict[str, Paths]:
        splits: dict[str, Paths] = {}
        for split, spellings in SPLIT_NAMES.items():
            split_folder = subfolder(folder, *spellings)
            if split_folder and (split_folder / ROBOFLOW_FILE).is_file():
                splits[split] = {"annotations": split_folder / ROBOFLOW_FILE, "root": split_folder}
        return splits

    if (root / ROBOFLOW_FILE).is_file():
        split = next((split for split, spellings in SPLIT_NAMES.items() if root.name.lower() in spellings), "test")
        return {split: {"annotations": root / ROBOFLOW_FILE, "root": root}}
    return splits_in(find_root(root, splits_in) or root)


def _sample_ids(images: Sequence[CocoImage]) -> list[str]:
    """File names without their extension, and with the image's id where they repeat."""
    stems = [
        image.name.rpartition(".")[0] if image.name.lower().endswith(IMAGE_EXTENSIONS) else image.name
        for image in images
    ]
    occurrences = Counter(stems)
    return [
        stem if stem and occurrences[stem] == 1 else f"{stem}#{image.image_id}"
        for stem, image in zip(stems, images, strict=True)
    ]


class CocoData(InstanceData):
    """`root` holds the images. Without `annotations`, it is a Roboflow export."""

    def __init__(
        self,
        annotations: str | Path | None = None,
        root: str | Path | None = None,
        crowds: str = "regions",
        boxes: bool = False,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        name: str = "coco",
    ) -> None:
        super().__init__()
        require_choice("dataset.crowds", crowds, ["regions", "objects"])
        require_choice("dataset.boxes", boxes, [False, True])
        self.name = name
        self._crowds = crowds
        self._boxes = boxes
        self.root = None if root is None else existing_folder(root, "dataset.root")
        splits: dict[str, Any] = {"train": train, "val": val, "test": test}
        named_splits = any(any((paths or {}).values()) for paths in splits.values())
        self._is_export = self.root is not None and annotations is None and not named_splits
        if self.root and self._is_export:
            splits = roboflow_splits(self.root)
        self._split_paths = UserSplits({"annotations": annotations}, **splits)
        self.own_splits = frozenset(self._split_paths.names)
        self._files: dict[Path, CocoFile] = {}

    def file(self, split: str) -> CocoFile:
        """The split's annotations, read once. A held-out validation split has those of the training split."""
        paths, key = self._split_paths.paths("train" if split == "val" and self.holds_out else split)
        if "annotations" not in paths:
            raise UserError(f"Give the COCO file of the {split} split as {key}.annotations=FILE.")
        if (path := as_path(paths["annotations"])) not in self._files:
            try:
                self._files[path] = read_coco(path, self._crowds, self._boxes)
            except UserError as error:
                if os.path.isfile(path):  # noqa: PTH113 (never raises)
                    raise DamagedSplit(str(error)) from error
                raise
        return self._files[path]

    def categories(self) -> dict[Id, str]:
        """The categories of all splits, joined by name. Where the files' ids differ, the scored split's are kept."""
        asked = split_name(self.options.split or self.default_split)
        ids: dict[str, Id] = {}
        for split in sorted(self.own_splits or {asked}, key=lambda split: (split != asked, split)):
            for category_id, name in self.file(split).categories.items():
                unused_id = max((taken for taken in ids.values() if isinstance(taken, int)), default=0) + 1
                ids.setdefault(name, unused_id if category_id in ids.values() else category_id)
        names_in_order = sorted(ids, key=lambda name: natural_key(str(ids[name])))
        return {ids[name]: name for name in names_in_order}

    @cached_property
    def labels(self) -> LabelSpace:  # type: ignore[override]
        categories: dict[Any, str] = self.categories()
        return LabelSpace.of(list(categories.values()), list(categories))

    @cached_property
    def _class_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.labels.names)}

    def list_items(self, split: str) -> list[Item]:
        file = self.file(split)
        paths, key = self._split_paths.paths(split)
        root = existing_folder(paths["root"], f"{key}.root") if "root" in paths else self.root
        images = list(file.images.values())
        image_paths = find_images([image.name for image in images], root or file.path.parent, search=root is not None)
        if root is not None:
            self._warn_of_unpaired_images(file, root, [path for path in image_paths if path is not None])
        self.known_images.update(file.images)
        items: list[Item] = []
        for sample_id, image, path in zip(_sample_ids(images), images, image_paths, strict=True):
            image_file = None if path is None else File(path)
            if image.size is None and image_file is not None:
                image.size = read_size(image_file)
            items.append(CocoItem(sample_id, image_file, image if file.labelled else None, {}, image.image_id))
        return items

    def _warn_of_unpaired_images(self, file: CocoFile, root: Path, paths: Sequence[Path]) -> None:
        """Warn if no listed image exists, or if images beside the listed ones are not listed.

        Some exports leave out the images without objects, on which every detection would be false.
        """
        if file.images and not paths and not self._is_export:
            names = format_list((image.name for image in file.images.values()), 3)
            warn(
                "unpaired_files", f"None of the images of {file.path.name} ({names}) is in {root}. Check dataset.root."
            )
        folders = sorted({path.parent for path in paths})
        beside = [path for folder in folders for path in files_in(folder, IMAGE_EXTENSIONS)]
        listed = {clean_id(path.name) for path in paths}
        if any(clean_id(path.name) not in listed for path in beside):
            for split in self.own_splits:
                with suppress(UserError):  # Reading the classes reports a damaged file.
                    listed |= {image.name.rpartition("/")[2] for image in self.file(split).images.values()}
        if unlisted := [path for path in beside if clean_id(path.name) not in listed]:
            warn(
                "unpaired_files",
                f"{root} has {count(len(unlisted), 'image')} that {file.path.name} does not list: "
                f"{format_list(unlisted, 3)}. Such images are not scored. If they belong to this split, "
                "add them to the file.",
            )

    def unused_settings(self) -> Iterator[str]:
        yield from self._split_paths.unused_settings(further_keys=["root"])
        all_have_roots = all("root" in self._split_paths.paths(split)[0] for split in self._split_paths.names)
        if self.root is not None and not self._is_export and all_have_roots:
            yield "dataset.root has no effect, since each split has a root of its own. Leave it out."

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        assert isinstance(source, CocoImage)
        if source.size is None:
            raise UserError(f"{source} has no height and width. Add them, or give the images as dataset.root.")
        annotations = source.annotations
        return Instances.of(
            read_segmentations(source.segmentations(), source.size, source.where),
            [self._class_index[annotation.category] for annotation in annotations],
            [annotation.crowd for annotation in annotations],
            areas=[annotation.area for annotation in annotations] if source.sized_by == "file" else None,
            boxes=[annotation.box for annotation in annotations],
        ).as_truth()

    def scoring(self, split: Split) -> dict[str, Any]:
        sized_by = "file" if self.file(split.name).areas == "objects" else "mask"
        return {"object_size": sized_by, "crowds": self._crowds, "boxes_as_masks": self._boxes}

    def warn_of_departures(self, split: Split) -> None:
        super().warn_of_departures(split)
        file = self.file(split.name)
        if file.areas == "boxes":
            warn("box_areas", f"The areas in {file.path.name} are those of boxes, so objects are sized by their masks.")
        is_crowd = [annotation.crowd for image in file.images.values() for annotation in image.annotations]
        if 5 * sum(is_crowd) > len(is_crowd):
            warn(
                "many_crowds",
                f"{sum(is_crowd):,} of the {count(len(is_crowd), 'annotation')} in {file.path.name} are crowds, which "
                "are not scored. If they are single objects, as CVAT's masks are, add dataset.crowds=objects.",
            )
