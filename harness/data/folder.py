"""A user's semantic data, in a folder of images and a folder of masks."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import UserError, count, format_list
from ..log import warn
from .base import SegmentationData
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS
from .listing import clean_id, existing_folder, files_by_id, pair_files, walk
from .sample import Item
from .splits import Paths, UserSplits
from .user_labels import user_labels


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
                f"dataset.{kind.removesuffix('s')}_suffix={suffix} leaves out {count(len(skipped), 'file')} without "
                f"a sample: {format_list(skipped, 3)}. To score them, rename them.",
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
        raise UserError(f"{key}={folder} is a level too high. Choose one of its folders: {format_list(matching)}.")
    if not matching:
        return files
    warn("folder_chosen", f"Nothing in {key}={folder} pairs by its path, so its folder {matching[0]} is read.")
    return children[matching[0]]


def unused_suffix(split_paths: UserSplits, kind: str, suffix: str) -> Iterator[str]:
    if suffix and not split_paths.gives(f"{kind}s"):
        yield f"dataset.{kind}_suffix={suffix} has no effect, since no folder of {kind}s is given."


class FolderData(SegmentationData):
    """An image and its mask have the same path within their folders, apart from suffix and extension."""

    lists_locally = True

    def __init__(
        self,
        classes: Sequence[str] | str | None,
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
    ) -> None:
        super().__init__()
        self.name = name
        self.labels = user_labels(classes, values, colours, ignore)
        self._split_paths = UserSplits({"images": images, "masks": masks}, train=train, val=val, test=test)
        self._image_suffix = image_suffix
        self._mask_suffix = mask_suffix
        self.own_splits = frozenset(self._split_paths.names)

    def list_items(self, split: str) -> list[Item]:
        paths, key = self._split_paths.paths(split)
        return list_pairs(paths, key, self._image_suffix, self._mask_suffix)

    def sample_aliases(self, item: Item) -> list[str]:
        return [item.id + suffix for suffix in (self._image_suffix, self._mask_suffix) if suffix]

    def unused_settings(self) -> Iterator[str]:
        yield from self._split_paths.unused_settings()
        # Without images, their suffix still names the predictions.
        yield from unused_suffix(self._split_paths, "mask", self._mask_suffix)
