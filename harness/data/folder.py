"""A user's semantic data, in a folder of images and a folder of masks."""

from collections.abc import Sequence

from .base import SegmentationData
from .images import IMAGE_EXTENSIONS
from .listing import existing_folder, files_by_id, pair_files
from .masks import MASK_EXTENSIONS
from .own_labels import own_labels
from .sample import Item
from .splits import OwnSplits, Paths


def list_pairs(paths: Paths, key: str, image_suffix: str = "", mask_suffix: str = "") -> list[Item]:
    """Pair the files of `paths["images"]` and `paths["masks"]`. Either folder may be left out."""
    kinds = {"images": (IMAGE_EXTENSIONS, image_suffix), "masks": (MASK_EXTENSIONS, mask_suffix)}
    images, masks = (
        files_by_id(existing_folder(paths[kind], f"{key}.{kind}"), *rule) if kind in paths else {}
        for kind, rule in kinds.items()
    )
    if "images" in paths and paths["images"] == paths.get("masks"):
        # In one folder, the shorter suffix also matches the other kind of file.
        loose, exact = (images, masks) if len(mask_suffix) > len(image_suffix) else (masks, images)
        taken = set(exact.values())
        for name in [name for name, path in loose.items() if path in taken]:
            del loose[name]
    return pair_files(images, masks)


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
