"""A user's semantic data, in a folder of images and a folder of masks."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import UserError, count, format_list
from ..log import warn
from .base import SegmentationData
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS
from .listing import clean_id, existing_folder, files_by_id, pair_files, walk
from .own_labels import own_labels
from .sample import Item
from .splits import OwnSplits, Paths


def list_pairs(paths: Paths, key: str, image_suffix: str = "", mask_suffix: str = "") -> list[Item]:
    """Pair the files of `paths["images"]` and `paths["masks"]`. Either folder may be left out."""
    folders = {kind: existing_folder(paths[kind], f"{key}.{kind}") for kind in ("images", "masks") if kind in paths}
    shared = len(folders) == 2 and folders["images"].samefile(folders["masks"])
    if shared and image_suffix == mask_suffix:
        raise UserError(
            f"{key}.images and {key}.masks are one folder, {folders['masks']}. Give each its own, or say how the "
            "masks' names end, as in dataset.mask_suffix=_mask."
        )
    rules = {"images": (IMAGE_EXTENSIONS, image_suffix), "masks": (MASK_EXTENSIONS, mask_suffix)}
    images, masks = (files_by_id(folders[kind], *rule) if kind in folders else {} for kind, rule in rules.items())
    if image_suffix or mask_suffix:
        _warn_of_skipped(folders, rules, {**images, **masks}.keys())
    if "images" in folders and masks and not images:
        named = f" whose name ends in {image_suffix}" if image_suffix else ""
        warn(
            "unpaired_files",
            f"{key}.images={folders['images']} holds no image{named}, so no mask has one. Check the path.",
        )
    if shared:
        # In one folder, the shorter suffix also matches the other kind of file.
        loose, exact = (images, masks) if len(mask_suffix) > len(image_suffix) else (masks, images)
        taken = {path.resolve() for path in exact.values()}
        for name in [name for name, path in loose.items() if path.resolve() in taken]:
            del loose[name]
    elif images and masks:
        images = _outside(images, folders["images"], folders["masks"])
        masks = _outside(masks, folders["masks"], folders["images"])
        images = _one_level_down(images, masks, f"{key}.images", folders["images"])
        masks = _one_level_down(masks, images, f"{key}.masks", folders["masks"])
    return pair_files(images, masks)


def _warn_of_skipped(
    folders: Mapping[str, Path], rules: Mapping[str, tuple[Sequence[str], str]], ids: Collection[str]
) -> None:
    """A suffix selects files. One that it passes over may be a further file of a sample, as a_colour.png is of a."""
    for kind, folder in folders.items():
        extensions, suffix = rules[kind]
        if not suffix:
            continue
        inner = [other for other in folders.values() if other != folder and other.is_relative_to(folder)]
        paths = [path for path in walk(folder, extensions) if not any(map(path.is_relative_to, inner))]
        stems = {path: clean_id(path.relative_to(folder).with_suffix("").as_posix()) for path in paths}
        skipped = [path for path, stem in stems.items() if not stem.endswith(suffix) and not _has_sample(stem, ids)]
        if skipped:
            warn(
                "unpaired_files",
                f"dataset.{kind.removesuffix('s')}_suffix={suffix} leaves out {count(len(skipped), 'file')} without "
                f"a sample: {format_list(skipped, 3)}. To score them, rename them.",
            )


def _has_sample(stem: str, ids: Collection[str]) -> bool:
    return stem in ids or any(stem[: gap.start()] in ids for gap in re.finditer(r"[\W_]", stem))


def _outside(files: dict[str, Path], folder: Path, other: Path) -> dict[str, Path]:
    """Leave out the other kind's folder, where it lies within this one."""
    if not other.resolve().is_relative_to(folder.resolve()):
        return files
    inner = folder / other.resolve().relative_to(folder.resolve())
    return {name: path for name, path in files.items() if not path.is_relative_to(inner)}


def _one_level_down(files: dict[str, Path], partners: dict[str, Path], key: str, folder: Path) -> dict[str, Path]:
    """Where nothing pairs, the one subfolder in which everything does."""
    if files.keys() & partners.keys():
        return files
    children: dict[str, dict[str, Path]] = {}
    for name, path in files.items():
        child, _, rest = name.partition("/")
        children.setdefault(child, {})[rest] = path
    fitting = [child for child, own in children.items() if own.keys() == partners.keys()]
    if len(fitting) > 1:
        raise UserError(f"{key}={folder} is a level too high. Choose one of its folders: {format_list(fitting)}.")
    if not fitting:
        return files
    warn("folder_chosen", f"Nothing in {key}={folder} pairs by its path, so its folder {fitting[0]} is read.")
    return children[fitting[0]]


def unused_suffix(where: OwnSplits, kind: str, suffix: str) -> Iterator[str]:
    if suffix and not where.gives(f"{kind}s"):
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
        self.labels = own_labels(classes, values, colours, ignore)
        self._where = OwnSplits({"images": images, "masks": masks}, train=train, val=val, test=test)
        self._suffixes = (image_suffix, mask_suffix)
        self.own_splits = frozenset(self._where.own)

    def list_items(self, split: str) -> list[Item]:
        return list_pairs(*self._where.paths(split), *self._suffixes)

    def sample_aliases(self, item: Item) -> list[str]:
        return [item.id + suffix for suffix in self._suffixes if suffix]

    def unused_settings(self) -> Iterator[str]:
        yield from self._where.unused_settings()
        # Without images, their suffix still names the predictions.
        yield from unused_suffix(self._where, "mask", self._suffixes[1])
