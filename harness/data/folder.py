"""A user's semantic data, in a folder of images and a folder of masks."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError, some
from ..notices import warn
from .base import SegmentationData
from .images import IMAGE_EXTENSIONS
from .listing import existing_folder, files_by_id, pair_files
from .masks import MASK_EXTENSIONS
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
        raise UserError(f"{key}={folder} is a level too high. Choose one of its folders: {some(fitting)}.")
    if not fitting:
        return files
    warn(f"Nothing in {key}={folder} pairs by its path, so its folder {fitting[0]} is read.")
    return children[fitting[0]]


class FolderData(SegmentationData):
    """An image and its mask have the same path within their folders, apart from suffix and extension."""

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
