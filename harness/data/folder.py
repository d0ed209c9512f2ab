"""A user's semantic data, in a folder of images and a folder of masks."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, count, format_list
from ..files import as_path
from ..log import warn
from .base import SegmentationData, semantic_truth
from .exports import Export, find_export, refuse_other_formats
from .formats.arrays import ARRAY_EXTENSION
from .formats.geojson import GEOJSON_EXTENSIONS, GeoJsonLabels
from .formats.images import IMAGE_EXTENSIONS
from .formats.labelme_file import is_labelme
from .formats.masks import MASK_EXTENSIONS
from .formats.tiff import TIFF_EXTENSIONS
from .listing import clean_id, existing_folder, files_by_id, pair_files, walk
from .sample import Item, Size, Source, Split
from .splits import Paths, UserSplits
from .user_labels import user_labels
from .windows import SceneWindow


def list_pairs(paths: Paths, key: str, image_suffix: str = "", mask_suffix: str = "") -> list[Item]:
    """Pair the files of `paths["images"]` and `paths["masks"]`. Either folder may be left out."""
    folders = {kind: existing_folder(paths[kind], f"{key}.{kind}") for kind in ("images", "masks") if kind in paths}
    same_folder = len(folders) == 2 and folders["images"].samefile(folders["masks"])
    if same_folder and image_suffix == mask_suffix:
        raise UserError(
            f"{key}.images and {key}.masks are one folder, {folders['masks']}. Give each its own, or say how the "
            "masks' names end, as in dataset.mask_suffix=_mask."
        )
    rules = {"images": (IMAGE_EXTENSIONS, image_suffix), "masks": (MASK_EXTENSIONS, mask_suffix)}
    # Arrays beside pictures are caches or masks.
    if "images" in folders and not any(walk(folders["images"], IMAGE_EXTENSIONS)):
        rules["images"] = ((ARRAY_EXTENSION,), image_suffix)
    images = files_by_id(folders["images"], *rules["images"]) if "images" in folders else {}
    masks = files_by_id(folders["masks"], *rules["masks"]) if "masks" in folders else {}
    if image_suffix or mask_suffix:
        _warn_of_skipped(folders, rules, {**images, **masks}.keys())
    if "images" in folders and masks and not images:
        with_suffix = f" whose name ends in {image_suffix}" if image_suffix else ""
        warn(
            "unpaired_files",
            f"{key}.images={folders['images']} holds no image{with_suffix}, so no mask has one. Check the path.",
        )
    if same_folder:
        # In one folder, the shorter suffix also matches the other kind of file.
        if len(mask_suffix) > len(image_suffix):
            images = _without_files(images, masks.values())
        else:
            masks = _without_files(masks, images.values())
    elif images and masks:
        images = _without_nested_folder(images, folders["images"], folders["masks"])
        masks = _without_nested_folder(masks, folders["masks"], folders["images"])
        images = _one_level_down(images, masks, f"{key}.images", folders["images"])
        masks = _one_level_down(masks, images, f"{key}.masks", folders["masks"])
    return pair_files(images, masks)


def _warn_of_skipped(
    folders: Mapping[str, Path], rules: Mapping[str, tuple[Sequence[str], str]], ids: Collection[str]
) -> None:
    """Warn of files that lack the suffix, unless they belong to a sample, as a_colour.png does to the sample a."""
    for kind, folder in folders.items():
        extensions, suffix = rules[kind]
        if not suffix:
            continue
        nested = [other for other in folders.values() if other != folder and other.is_relative_to(folder)]
        paths = [path for path in walk(folder, extensions) if not any(map(path.is_relative_to, nested))]
        stems = {path: clean_id(path.relative_to(folder).with_suffix("").as_posix()) for path in paths}
        skipped = [path for path, stem in stems.items() if not stem.endswith(suffix) and not _has_sample(stem, ids)]
        if skipped:
            warn(
                "unpaired_files",
                f"dataset.{kind.removesuffix('s')}_suffix={suffix} leaves out {count(len(skipped), 'file')} whose "
                f"names do not end in it: {format_list(skipped, 3)}. To score them, rename them.",
            )


def _has_sample(stem: str, ids: Collection[str]) -> bool:
    """Whether the stem is a sample's id, or such an id followed by a separator and more."""
    return stem in ids or any(stem[: separator.start()] in ids for separator in re.finditer(r"[\W_]", stem))


def _without_files(files: dict[str, Path], excluded: Iterable[Path]) -> dict[str, Path]:
    resolved = {path.resolve() for path in excluded}
    return {name: path for name, path in files.items() if path.resolve() not in resolved}


def _without_nested_folder(files: dict[str, Path], folder: Path, partner_folder: Path) -> dict[str, Path]:
    """The files of `folder`, without those of `partner_folder` if that lies within it."""
    if not partner_folder.resolve().is_relative_to(folder.resolve()):
        return files
    nested = folder / partner_folder.resolve().relative_to(folder.resolve())
    return {name: path for name, path in files.items() if not path.is_relative_to(nested)}


def _one_level_down(files: dict[str, Path], partners: dict[str, Path], key: str, folder: Path) -> dict[str, Path]:
    """The files as they are, or, if none has a partner, those of the one subfolder in which all have one."""
    if files.keys() & partners.keys():
        return files
    children: dict[str, dict[str, Path]] = {}
    for name, path in files.items():
        child, _, rest = name.partition("/")
        children.setdefault(child, {})[rest] = path
    matching = [child for child, child_files in children.items() if child_files.keys() == partners.keys()]
    if len(matching) > 1:
        raise UserError(
            f"{key}={folder} is one folder level too high. Choose one of its folders: {format_list(matching)}."
        )
    if not matching:
        return files
    warn(
        "folder_chosen",
        f"No file in {key}={folder} matches by its relative path, so its subfolder {matching[0]} is read.",
    )
    return children[matching[0]]


def unused_suffix(split_paths: UserSplits, kind: str, suffix: str) -> Iterator[str]:
    if suffix and not split_paths.gives(f"{kind}s"):
        yield f"dataset.{kind}_suffix={suffix} has no effect, since no folder of {kind}s is given."


def list_geojson_pairs(
    paths: Paths, key: str, image_suffix: str, mask_suffix: str, class_property: str | None
) -> list[Item] | None:
    """The items of a split whose labels are GeoJSON: one file for each image, or one for all. Otherwise None."""
    if "masks" not in paths:
        return None
    masks = as_path(paths["masks"])
    if masks.suffix.lower() in TIFF_EXTENSIONS and not masks.is_dir():
        return None
    is_one_file = masks.suffix.lower() in (*GEOJSON_EXTENSIONS, ".json") and os.path.isfile(masks)  # noqa: PTH113
    if is_one_file and is_labelme(masks):
        refuse_other_formats(masks.parent, f"{key}.masks")
    files = {}
    with suppress(UserError):  # Listing the masks names the fault of a path that is no readable folder.
        files = files_by_id(masks, GEOJSON_EXTENSIONS, mask_suffix)
    if not is_one_file and not files:
        return None
    images = _images_in(paths["images"], f"{key}.images", image_suffix) if "images" in paths else {}
    if is_one_file:
        if not images:
            raise UserError(f"{masks} needs georeferenced images to be rasterised on. Give GeoTIFFs in {key}.images.")
        files = dict.fromkeys(images, masks)
    elif _has_masks_too(masks, mask_suffix, images):
        return None
    elif len(files) == 1 and images and not files.keys() & images.keys():
        (path,) = files.values()
        raise UserError(
            f"{path} is not named like an image ({format_list(images, 3)}). Rename it after its image, or give the "
            f"file itself: {key}.masks={path} {key}.images=DIR, or one image."
        )
    shared = is_one_file and len(images) > 1
    return [
        replace(item, truth=GeoJsonLabels(files[item.id], item.image, class_property, shared)) if item.truth else item
        for item in pair_files(images, files)
    ]


def _has_masks_too(folder: Path, suffix: str, images: Mapping[str, Path]) -> bool:
    """Whether masks lie among the GeoJSON files, which may then be what they were made of, or a tile index."""
    masks = _without_files(files_by_id(folder, MASK_EXTENSIONS, suffix), [] if suffix else images.values())
    return bool(masks.keys() & (images.keys() or masks.keys()))


def _has_only_photos(folder: Path) -> bool:
    with suppress(UserError):
        return all(path.suffix.lower() in (".jpg", ".jpeg") for path in walk(folder, MASK_EXTENSIONS))
    return False


def _images_in(given: str | Path, key: str, suffix: str) -> dict[str, Path]:
    """The images of a folder, or one scene."""
    if (path := as_path(given)).suffix.lower() in IMAGE_EXTENSIONS and path.is_file():
        return {clean_id(path.stem): path}
    return files_by_id(existing_folder(given, key), IMAGE_EXTENSIONS, suffix)


def list_one_scene(paths: Paths, key: str) -> list[Item] | None:
    """The item of a split that is given as one TIFF and its mask, or as one of the two. Otherwise None."""
    files = {kind: as_path(paths[kind]) for kind in ("images", "masks") if kind in paths}
    named = {kind: path for kind, path in files.items() if path.suffix.lower() in TIFF_EXTENSIONS and not path.is_dir()}
    if not named:
        return None
    for kind, path in files.items():
        if not path.is_file():
            raise UserError(f"{key}.{kind}={path} is not a file. Give one image and its mask, or a folder of each.")
    scene = clean_id(next(iter(files.values())).stem)
    images, masks = ({scene: files[kind]} if kind in files else {} for kind in ("images", "masks"))
    return pair_files(images, masks)


class FolderData(SegmentationData):
    """An image and its mask have the same path within their folders, apart from suffix and extension.

    `root` is a tool's export, which gives the folders, the splits and the classes.
    """

    lists_locally = True

    def __init__(
        self,
        classes: Sequence[str] | str | None = None,
        images: str | None = None,
        masks: str | None = None,
        ignore: int | Sequence[int] | str | None = "auto",
        values: Sequence[int] | None = None,
        colours: Sequence[Sequence[int]] | None = None,
        image_suffix: str = "",
        mask_suffix: str = "",
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        name: str = "folder",
        root: str | Path | None = None,
        class_property: str | None = "auto",
    ) -> None:
        super().__init__()
        self.name = name
        self._split_paths = UserSplits({"images": images, "masks": masks}, train=train, val=val, test=test)
        self._image_suffix = image_suffix
        self._mask_suffix = mask_suffix
        self._class_property = class_property
        self.own_splits = frozenset(self._split_paths.names)
        self._export: Export | None = None
        if root is not None:
            if self.own_splits:
                raise UserError("dataset.root finds the images and masks itself. Give either it or their folders.")
            self._export = export = find_export(existing_folder(root, "dataset.root"))
            self.root, self.own_splits, self.default_split = export.root, export.splits.names, export.splits.default
            classes = classes or str(export.class_file())
        self.labels = user_labels(classes, values, colours, ignore)

    def list_items(self, split: str) -> list[Item]:
        if self._export is None:
            return self._list_folders(*self._split_paths.paths(split), self._mask_suffix)
        folders = self._export.splits.of(split)
        items = self._list_folders(folders.paths, "dataset", self._mask_suffix or folders.mask_suffix)
        return self._export.items_of_split(items, split)

    def _list_folders(self, paths: Paths, key: str, mask_suffix: str) -> list[Item]:
        if items := list_geojson_pairs(paths, key, self._image_suffix, mask_suffix, self._class_property):
            return items
        if self._class_property != "auto":
            warn("no_effect", "dataset.class_property has no effect, since the labels are masks and not GeoJSON.")
        if items := list_one_scene(paths, key):
            return items
        if "masks" in paths and _has_only_photos(folder := as_path(paths["masks"])):
            refuse_other_formats(folder, f"{key}.masks")
        return list_pairs(paths, key, self._image_suffix, mask_suffix)

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Any, Size, str]:
        if isinstance(source, GeoJsonLabels):
            return semantic_truth(source.draw(self.labels))
        return super().read_truth(source, image_size)

    def read_truth_window(self, source: Source, window: SceneWindow) -> np.ndarray:
        if isinstance(source, GeoJsonLabels):
            return source.draw(self.labels, window.grid)
        return super().read_truth_window(source, window)

    def scoring(self, split: Split) -> dict[str, Any]:
        return {} if self._class_property == "auto" else {"class_property": self._class_property}

    def sample_aliases(self, item: Item) -> list[str]:
        return [item.id + suffix for suffix in (self._image_suffix, self._mask_suffix) if suffix]

    def unused_settings(self) -> Iterator[str]:
        if self._export is None:
            yield from self._split_paths.unused_settings()
            # Without images, their suffix still names the predictions.
            yield from unused_suffix(self._split_paths, "mask", self._mask_suffix)
