"""The Coralscapes benchmark."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError, format_list
from ..labels import UNLABELLED, LabelSpace, name_key
from .base import SegmentationData
from .formats.class_files import read_class_file
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS
from .formats.parquet import has_parquet, hub_table, local_table, unused_revision
from .hub import table_items
from .listing import existing_folder, files_by_id, find_root, pair_files, subfolder
from .sample import Item, Split
from .splits import split_folder_in

HUB_ID = "EPFL-ECEO/coralscapes"
_IMAGES, _MASKS = "leftImg8bit", "gtFine"
_SITE = re.compile(r"site\d+(?=_)")

_CLASSES = {
    0: (UNLABELLED, (0, 0, 0)),
    1: ("seagrass", (125, 222, 125)),
    2: ("trash", (255, 0, 134)),
    3: ("other coral dead", (114, 60, 61)),
    4: ("other coral bleached", (250, 224, 225)),
    5: ("sand", (194, 178, 128)),
    6: ("other coral alive", (224, 118, 119)),
    7: ("human", (255, 0, 0)),
    8: ("transect tools", (8, 205, 12)),
    9: ("fish", (255, 255, 0)),
    10: ("algae covered substrate", (125, 163, 125)),
    11: ("other animal", (0, 255, 255)),
    12: ("unknown hard substrate", (125, 125, 125)),
    13: ("background", (29, 162, 216)),
    14: ("dark", (31, 31, 31)),
    15: ("transect line", (0, 255, 0)),
    16: ("massive/meandering bleached", (255, 248, 228)),
    17: ("massive/meandering alive", (236, 150, 21)),
    18: ("rubble", (161, 153, 128)),
    19: ("branching bleached", (252, 231, 240)),
    20: ("branching dead", (123, 50, 86)),
    21: ("millepora", (244, 150, 115)),
    22: ("branching alive", (226, 91, 157)),
    23: ("massive/meandering dead", (134, 86, 18)),
    24: ("clam", (189, 255, 234)),
    25: ("acropora alive", (236, 128, 255)),
    26: ("sea cucumber", (0, 231, 255)),
    27: ("turbinaria", (228, 255, 119)),
    28: ("table acropora alive", (189, 119, 255)),
    29: ("sponge", (240, 80, 80)),
    30: ("anemone", (0, 255, 189)),
    31: ("pocillopora alive", (255, 146, 150)),
    32: ("table acropora dead", (85, 53, 116)),
    33: ("meandering bleached", (251, 243, 216)),
    34: ("stylophora alive", (255, 111, 194)),
    35: ("sea urchin", (0, 142, 255)),
    36: ("meandering alive", (230, 193, 0)),
    37: ("meandering dead", (119, 100, 14)),
    38: ("crown of thorn", (179, 245, 234)),
    39: ("dead clam", (89, 155, 134)),
}
LABELS = LabelSpace.of(
    names=[name for name, _ in _CLASSES.values()],
    values=list(_CLASSES),
    colours=[colour for _, colour in _CLASSES.values()],
    ignore=[0],
)
_COVER = {
    "kinds": {
        "live": [6, 17, 21, 22, 25, 27, 28, 31, 34, 36],
        "bleached": [4, 16, 19, 33],
        "dead": [3, 20, 23, 32, 37],
    },
    "not_benthic": [7, 8, 9, 13, 14],
    "doubtful": [13, 14],
}


class Coralscapes(SegmentationData):
    """2,075 reef frames of 1024 x 2048, split by site (Sauder et al. 2025, arXiv:2503.20000).

    Values 1 to 39 are scored, "background" and "dark" among them; 0 is unlabelled. `root` is the official
    folders or a Parquet snapshot. Without it, the split comes from the Hub.
    """

    name = "coralscapes"
    labels = LABELS
    default_group = "site"
    default_corruptions = ("camera", "water")

    def __init__(self, root: str | None = None, revision: str | None = None) -> None:
        super().__init__()
        self.published_sizes = {"train": 1517, "val": 166, "test": 392}
        self._asked_revision = revision
        if root is not None:
            folder = existing_folder(root, "dataset.root")
            self.root = find_root(folder, _has_official_folders) or folder
            _check_release(self.root)

    def list_items(self, split: str) -> list[Item]:
        if self.root is not None and _has_official_folders(self.root):
            return [_with_site(item) for item in _list_folders(self.root, split)]
        if self.root is None:
            table = hub_table(HUB_ID, split, revision=self.revision or self._asked_revision)
        elif has_parquet(self.root):
            table = local_table(self.root, split)
        else:
            raise UserError(
                f"{self.root} is not a copy of Coralscapes: it has no {_IMAGES} or {_MASKS} folder, and no "
                "Parquet files. Point dataset.root at the folder that holds them."
            )
        self.revision = table.revision
        return [_with_site(item) for item in table_items(table, "image", "label")]

    def sample_aliases(self, item: Item) -> list[str]:
        return [f"{item.id}_{kind}" for kind in (_IMAGES, _MASKS)]

    def names_of_other_splits(self, names: Sequence[str]) -> set[str]:
        """The names of frames from sites that are not listed. No site is in two splits."""
        listed = {item.id.partition("_")[0] for item in self.known_samples()}
        sites = {name: _SITE.match(name) for name in names}
        return {name for name, site in sites.items() if site and site[0] not in listed}

    def unused_settings(self) -> Iterator[str]:
        return unused_revision(self.root, self._asked_revision)

    def scoring(self, split: Split) -> dict[str, Any]:
        return {"cover": _COVER}


def _has_official_folders(root: Path) -> bool:
    return subfolder(root, _IMAGES, _MASKS) is not None


def _list_folders(root: Path, split: str) -> list[Item]:
    def files(kind: str, extensions: tuple[str, ...]) -> dict[str, Path]:
        folder = split_folder_in(subfolder(root, kind), split)
        return files_by_id(folder, extensions, f"_{kind}") if folder else {}

    return pair_files(files(_IMAGES, IMAGE_EXTENSIONS), files(_MASKS, MASK_EXTENSIONS))


def _with_site(item: Item) -> Item:
    frame = item.id.rpartition("/")[2].removesuffix(f"_{_IMAGES}")
    if (site := _SITE.match(frame)) is None:
        raise UserError(
            f"{item.image or item.truth} is not named like a Coralscapes frame (siteN_SSSSSS_FFFFFF), so its "
            "site is unknown. Restore the name, or read the files with dataset=folder or dataset=hub."
        )
    return Item(frame, item.image, item.truth, {"site": site[0]})


def _check_release(root: Path) -> None:
    """Refuse another release by its classes.json. A later one renumbers the classes, which a mask may not reveal."""
    if not (path := root / "classes.json").is_file():
        return
    names, values, *_ = read_class_file(path)
    name_of_value = dict(zip(values or range(len(names)), names, strict=True))
    differing = [
        f"{value} ({name})"
        for value, name in name_of_value.items()
        if value != 0 and (value not in _CLASSES or name_key(name) != _CLASSES[value][0])
    ]
    if differing:
        raise UserError(
            f"{path} is not the 39-class release of Coralscapes; it differs at {format_list(differing, 3)}. "
            f"Score another release with dataset=folder dataset.classes={path} dataset.ignore=0."
        )
