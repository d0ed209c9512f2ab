"""Finding LoveDA's tiles in a local copy, in the official layout or in mmsegmentation's."""

from dataclasses import replace
from pathlib import Path

from ..errors import UserError, format_list
from ..log import warn
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS
from .listing import files_by_id, find_root, pair_files, subfolder
from .sample import Item
from .splits import SPLIT_NAMES, split_folder_in

IDS = {
    "train": {"rural": range(1366), "urban": range(1366, 2522)},
    "val": {"rural": range(2522, 3514), "urban": range(3514, 4191)},
    "test": {"rural": range(4191, 5167), "urban": range(5167, 5987)},
}
DOMAINS = ("rural", "urban")
_GEOSEG_MASKS = "masks_png_convert"


def list_tiles(root: Path, split: str, encoding: str) -> list[Item]:
    """A split's tiles, each tagged with its domain."""
    return _list_mmseg(root, split) if _is_mmseg_layout(root) else _list_official(root, split, encoding)


def _is_mmseg_layout(root: Path) -> bool:
    return subfolder(root, "img_dir", "ann_dir") is not None


def _split_folder(root: Path, split: str) -> Path | None:
    """The folder that holds the domains. Unzipping often nests it twice, and it may be the root itself."""
    folder = split_folder_in(root, split)
    if folder is None and root.resolve().name.lower() in SPLIT_NAMES[split]:
        folder = root
    if folder and not subfolder(folder, *DOMAINS):
        folder = split_folder_in(folder, split)
    return folder if folder and subfolder(folder, *DOMAINS) else None


def find_copy(folder: Path) -> Path:
    """The root of the copy of LoveDA: this folder, or one of its children."""

    def has_splits(path: Path) -> bool:
        return _is_mmseg_layout(path) or any(_split_folder(path, split) for split in IDS)

    if (root := find_root(folder, has_splits)) is None:
        archives = sorted(path.name for path in folder.glob("*.zip"))
        if archives:
            remedy = f"Unpack {format_list(archives)} first."
        else:
            remedy = "Point dataset.root at the folder that holds them."
        raise UserError(
            f"{folder} is not a copy of LoveDA: it has no folder like Val/Rural/images_png or img_dir/val. {remedy}"
        )
    return root


def _pair_folders(images: Path | None, masks: Path | None) -> list[Item]:
    return pair_files(
        files_by_id(images, IMAGE_EXTENSIONS) if images else {}, files_by_id(masks, MASK_EXTENSIONS) if masks else {}
    )


def _list_official(root: Path, split: str, encoding: str) -> list[Item]:
    parent = _split_folder(root, split)
    if parent is None:
        return []
    items = []
    for domain in DOMAINS:
        if folder := subfolder(parent, domain):
            pairs = _pair_folders(subfolder(folder, "images_png"), _mask_folder(folder, encoding))
            items += [replace(item, tags={"domain": domain}) for item in pairs]
    return items


def _mask_folder(folder: Path, encoding: str) -> Path | None:
    official, converted = subfolder(folder, "masks_png"), subfolder(folder, _GEOSEG_MASKS)
    if encoding == "official":
        if converted and not official:
            raise UserError(f"{folder} has only GeoSeg's {_GEOSEG_MASKS}. Read it with dataset.encoding=geoseg.")
        return official
    if official and not converted:
        warn(
            "label_encoding",
            f"{folder} has no {_GEOSEG_MASKS}, so {official.name} is read in GeoSeg's encoding. "
            "If these are the official masks, every class is off by one: leave out dataset.encoding.",
        )
    return converted or official


def _list_mmseg(root: Path, split: str) -> list[Item]:
    images = split_folder_in(subfolder(root, "img_dir"), split)
    masks = split_folder_in(subfolder(root, "ann_dir"), split)
    pairs = _pair_folders(images, masks)
    return [replace(item, tags={"domain": _domain_of(item)}) for item in pairs]


def _domain_of(item: Item) -> str:
    number = int(item.id) if item.id.isdecimal() else -1
    for by_domain in IDS.values():
        for domain, ids in by_domain.items():
            if number in ids:
                return domain
    raise UserError(
        f"{item.image or item.truth} is not named by a LoveDA id (0 to 5986), so its domain is unknown. "
        "Restore the name, or read the files with dataset=folder."
    )
