"""Instance data in COCO's format."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import UserError, count, format_list, require_choice
from ..files import as_path, natural_key
from ..labels import LabelSpace
from ..log import warn
from .faults import DamagedSplit
from .formats.coco_file import CocoFile, CocoImage, read_coco
from .formats.images import IMAGE_EXTENSIONS, open_picture
from .formats.rle import read_segmentations
from .instances import CocoItem, Id, InstanceData, Instances
from .listing import clean_id, existing_folder, files_in, find_root, subfolder, walk
from .sample import File, Item, Size, Source, Split
from .splits import SPLIT_NAMES, OwnSplits, Paths, split_name

ROBOFLOW_FILE = "_annotations.coco.json"


def roboflow_splits(root: Path) -> dict[str, Paths]:
    """The splits of a Roboflow export. The root may be a level too high, or one split's own folder."""

    def splits_in(folder: Path) -> dict[str, Paths]:
        folders = {split: subfolder(folder, *spellings) for split, spellings in SPLIT_NAMES.items()}
        found = {split: own for split, own in folders.items() if own and (own / ROBOFLOW_FILE).is_file()}
        return {split: {"annotations": own / ROBOFLOW_FILE, "root": own} for split, own in found.items()}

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
    times = Counter(stems)
    return [s if s and times[s] == 1 else f"{s}#{image.image_id}" for s, image in zip(stems, images, strict=True)]


def _find_images(names: Sequence[str], root: Path, search: bool) -> list[Path | None]:
    """Exports often keep the path on the machine that made them, so the longest matching end of it counts."""

    def direct(name: str) -> Path | None:
        inside = not name.startswith("/") and ".." not in name.split("/")
        places = [root / name, root / "images" / name] if inside else []
        return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113 (never raises)

    found = [direct(name) for name in names]
    if all(found) or not search:
        return found
    by_end: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    by_whole: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in walk(root, IMAGE_EXTENSIONS):
        parts = PurePosixPath(clean_id(path.relative_to(root).as_posix())).parts
        for start in range(len(parts)):
            by_end[parts[start:]].append(path)
            if set(parts[:start]) <= {"images", "default"}:
                by_whole[parts[start:]].append(path)
    owners = {path: name for path, name in zip(found, names, strict=True) if path}
    for index in [index for index, path in enumerate(found) if path is None]:
        name = names[index]
        parts = PurePosixPath(name).parts
        # One path must end in the other, so that train/1.jpg is never taken for val/1.jpg.
        ends = (parts[start:] for start in range(len(parts)))
        fitting = by_end.get(parts) or next((by_whole[end] for end in ends if end in by_whole), [])
        if len(fitting) > 1:
            raise UserError(f"Several files could be {name}: {format_list(fitting)}. Point dataset.root at one folder.")
        if fitting and owners.setdefault(fitting[0], name) == name:
            found[index] = fitting[0]
    return found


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
        self.name, self._reading = name, (crowds, boxes)
        self.root = None if root is None else existing_folder(root, "dataset.root")
        splits: dict[str, Any] = {"train": train, "val": val, "test": test}
        named_splits = any(any((paths or {}).values()) for paths in splits.values())
        self._is_export = self.root is not None and annotations is None and not named_splits
        if self.root and self._is_export:
            splits = roboflow_splits(self.root)
        self._where = OwnSplits({"annotations": annotations}, **splits)
        self.own_splits = frozenset(self._where.own)
        self._files: dict[Path, CocoFile] = {}

    def file(self, split: str) -> CocoFile:
        paths, key = self._where.paths("train" if split == "val" and self.holds_out else split)
        if "annotations" not in paths:
            raise UserError(f"Give the COCO file of the {split} split as {key}.annotations=FILE.")
        if (path := as_path(paths["annotations"])) not in self._files:
            try:
                self._files[path] = read_coco(path, *self._reading)
            except UserError as error:
                if os.path.isfile(path):  # noqa: PTH113 (never raises)
                    raise DamagedSplit(str(error)) from error
                raise
        return self._files[path]

    def categories(self) -> dict[Id, str]:
        """Those of every split, joined by name. Where the files' ids differ, the scored split's hold."""
        asked = split_name(self.options.split or self.default_split)
        ids: dict[str, Id] = {}
        for split in sorted(self.own_splits or {asked}, key=lambda split: (split != asked, split)):
            for key, name in self.file(split).categories.items():
                free = max((own for own in ids.values() if isinstance(own, int)), default=0) + 1
                ids.setdefault(name, free if key in ids.values() else key)
        return {key: name for name, key in sorted(ids.items(), key=lambda pair: natural_key(str(pair[1])))}

    @cached_property
    def labels(self) -> LabelSpace:  # type: ignore[override]
        categories: dict[Any, str] = self.categories()
        return LabelSpace.of(list(categories.values()), list(categories))

    @cached_property
    def _class_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.labels.names)}

    def list_items(self, split: str) -> list[Item]:
        file, (paths, key) = self.file(split), self._where.paths(split)
        root = existing_folder(paths["root"], f"{key}.root") if "root" in paths else self.root
        images = list(file.images.values())
        found = _find_images([image.name for image in images], root or file.path.parent, search=root is not None)
        if root is not None:
            self._account_for_images(file, root, [path for path in found if path is not None])
        self.known_images.update(file.images)
        items: list[Item] = []
        for sample_id, image, path in zip(_sample_ids(images), images, found, strict=True):
            picture = None if path is None else File(path)
            if image.size is None and picture is not None:
                image.size = open_picture(picture.read(), picture).size[::-1]
            items.append(CocoItem(sample_id, picture, image if file.labelled else None, {}, image.image_id))
        return items

    def _account_for_images(self, file: CocoFile, root: Path, paths: Sequence[Path]) -> None:
        """Some exports leave out the images without objects, on which every detection would be false."""
        if file.images and not paths and not self._is_export:
            names = format_list((image.name for image in file.images.values()), 3)
            warn(
                "unpaired_files", f"None of the images of {file.path.name} ({names}) is in {root}. Check dataset.root."
            )
        beside = [path for folder in sorted({p.parent for p in paths}) for path in files_in(folder, IMAGE_EXTENSIONS)]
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
        yield from self._where.unused_settings(further_keys=["root"])
        roots = ["root" in self._where.paths(split)[0] for split in self._where.own]
        if self.root is not None and not self._is_export and all(roots):
            yield "dataset.root has no effect, since each split has a root of its own. Leave it out."

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Instances, Size, str]:
        assert isinstance(source, CocoImage)
        if source.size is None:
            raise UserError(f"{source} has no height and width. Add them, or give the images as dataset.root.")
        entries = source.annotations
        return Instances.of(
            read_segmentations([entry.segmentation for entry in entries], source.size, source.where),
            [self._class_of[entry.category] for entry in entries],
            [entry.crowd for entry in entries],
            areas=[entry.area for entry in entries] if source.sized_by == "file" else None,
            boxes=[entry.box for entry in entries],
        ).as_truth()

    def scoring(self, split: Split) -> dict[str, Any]:
        sized_by = "file" if self.file(split.name).areas == "objects" else "mask"
        return {"object_size": sized_by, "crowds": self._reading[0], "boxes_as_masks": self._reading[1]}

    def warn_of_departures(self, split: Split) -> None:
        super().warn_of_departures(split)
        file = self.file(split.name)
        if file.areas == "boxes":
            warn("box_areas", f"The areas in {file.path.name} are those of boxes, so objects are sized by their masks.")
        flags = [entry.crowd for image in file.images.values() for entry in image.annotations]
        if 5 * sum(flags) > len(flags):
            warn(
                "many_crowds",
                f"{sum(flags):,} of the {count(len(flags), 'annotation')} in {file.path.name} are crowds, which "
                "are not scored. If they are single objects, as CVAT's masks are, add dataset.crowds=objects.",
            )
