"""The ISPRS 2D semantic labelling benchmarks, Potsdam and Vaihingen."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..errors import UserError, format_list
from ..labels import LabelSpace
from .faults import NoSuchSplit, report_fault
from .layouts import Folders, LocalBenchmark
from .listing import pair_files, walk
from .sample import Item, Split

# In the order of mmsegmentation's values.
_COLOURS = {
    "boundary": (0, 0, 0),
    "impervious surface": (255, 255, 255),
    "building": (0, 0, 255),
    "low vegetation": (0, 255, 255),
    "tree": (0, 255, 0),
    "car": (255, 255, 0),
    "clutter": (255, 0, 0),
}
_LABELS = LabelSpace.of(
    list(_COLOURS),
    colours=list(_COLOURS.values()),
    ignore=[0],
    predict_ignored=False,
    second_mean_without=["clutter"],
    aliases={
        "impervious surface": ["impervious surfaces", "impervious", "ImSurf"],
        "low vegetation": ["LowVeg"],
        "clutter": ["clutter/background", "background"],
    },
)
# The labels of Potsdam's tile 6_7 have cars in a slightly wrong yellow.
LABELS = replace(_LABELS, colour_table={(252, 255, 0): 5, **_LABELS.colour_table})
_PATCHES = Folders(images="img_dir/{split}", masks="ann_dir/{split}")


@dataclass(frozen=True)
class WholeTiles:
    """The official TIFF files, known by their names wherever the archives were unpacked."""

    image: str
    """A pattern for the end of a path. Its group is the tile."""
    mask: str
    mask_name: str
    tiles: Mapping[str, Sequence[str]]
    """By split."""

    def example(self, split: str) -> str:
        return self.mask_name.format(self.tiles[split][0])

    def fits(self, root: Path) -> bool:
        return any(re.search(f"{self.image}|{self.mask}", path.as_posix()) for path in walk(root, [".tif"]))

    def list_items(self, root: Path, split: str) -> list[Item]:
        paths = list(walk(root, [".tif"]))

        def files(pattern: str) -> dict[str, Path]:
            copies = defaultdict(list)
            for path in paths:
                if (match := re.search(pattern, path.as_posix())) and match[1] in self.tiles[split]:
                    copies[match[1]].append(path)
            return {tile: _one_of(root, of_tile) for tile, of_tile in copies.items()}

        return pair_files(files(self.image), files(self.mask))


def _one_of(root: Path, copies: Sequence[Path]) -> Path:
    """Training labels come in two archives. The participants' wins, as the other's Potsdam 4_12 is damaged."""
    preferred = [path for path in copies if "participants" in str(path.relative_to(root))] or copies
    if len(preferred) > 1:
        report_fault(f"One tile has several files: {format_list(preferred)}. Keep one.", "repeated_id")
    return preferred[0]


class _ISPRS(LocalBenchmark):
    labels = LABELS
    own_splits = frozenset({"train", "val"})
    default_corruptions: Sequence[str] = ("camera", "air")
    whole_tiles: WholeTiles
    patch_counts: Mapping[str, int]
    """Of mmsegmentation's converter, which cuts patches of 512."""
    archives: str

    def __init__(self, root: str | None = None) -> None:
        self.layouts = (_PATCHES, self.whole_tiles)
        self.how_to_get = f"Download {self.archives} from isprs.org (2D semantic labeling), and unpack both into it."
        super().__init__(root)
        if self.layout is _PATCHES:
            self.published_sizes, self.default_group = dict(self.patch_counts), "tile"
        else:
            self.published_sizes = {split: len(tiles) for split, tiles in self.whole_tiles.tiles.items()}

    def list_items(self, split: str) -> list[Item]:
        if split == "test":
            raise NoSuchSplit(
                f"The contest's test tiles of {self.name} are its val split here, as in mmsegmentation. "
                "Use dataset.split=val."
            )
        return super().list_items(split)

    def tags_of(self, item: Item) -> dict[str, str]:
        """A patch's name is its tile's, followed by its four coordinates."""
        tile = re.sub(r"(_\d+){4}$", "", item.id)
        if not any(tile in tiles for tiles in self.whole_tiles.tiles.values()):
            raise UserError(
                f"{item.image or item.truth} is not named like a patch of {self.name}, such as "
                f"{self.whole_tiles.tiles['val'][0]}_0_0_512_512.png. Check that dataset.root is of this city. Read "
                "files with other names with dataset=folder."
            )
        return {"tile": tile}

    def prediction_encodings(self) -> Mapping[str, LabelSpace]:
        return {"geoseg": self.labels.renumbered(range(6), [6])}

    def scoring(self, split: Split) -> dict[str, Any]:
        """Patches overlap at a tile's edges, so the two layouts give slightly different scores."""
        return {"samples": "patches" if self.layout is _PATCHES else "whole tiles"}

    def no_labels(self, split: str) -> str:
        return (
            f"{self.root} has no eroded labels for the {split} split of {self.name}, such as "
            f"{self.layout.example(split)}. Add them, or use save_predictions=true."
        )


class Potsdam(_ISPRS):
    """38 aerial RGB tiles of 6000 x 6000, at 5 cm a pixel: 24 to train on, and the contest's 14 test tiles as `val`.

    Values 1 to 6 are scored, and 0, the eroded boundary, is ignored. `root` holds the official files, whose labels are
    colours, or mmsegmentation's `{img_dir,ann_dir}/{train,val}`.
    """

    name = "potsdam"
    archives = "2_Ortho_RGB.zip and 5_Labels_all_noBoundary.zip"
    whole_tiles = WholeTiles(
        image=r"/top_potsdam_(\d+_\d+)_RGB\.tif$",
        mask=r"/top_potsdam_(\d+_\d+)_label_noBoundary\.tif$",
        mask_name="top_potsdam_{}_label_noBoundary.tif",
        tiles={
            "train": [f"{row}_{column}" for row in range(2, 8) for column in range(10 if row < 6 else 7, 13)],
            "val": [
                *("2_13", "2_14", "3_13", "3_14", "4_13", "4_14", "4_15"),
                *("5_13", "5_14", "5_15", "6_13", "6_14", "6_15", "7_13"),
            ],
        },
    )
    patch_counts = MappingProxyType({"train": 3_456, "val": 2_016})


class Vaihingen(_ISPRS):
    """33 aerial tiles in near infrared, red and green, at 9 cm a pixel: 16 to train on, and 17 test tiles as `val`.

    The classes and layouts are Potsdam's.
    """

    name = "vaihingen"
    default_corruptions = ("camera",)  # Haze is modelled in red, green and blue.
    archives = "ISPRS_semantic_labeling_Vaihingen.zip and its ground_truth_eroded_COMPLETE.zip"
    whole_tiles = WholeTiles(
        # Labels that are not eroded have the images' names, so the folder tells them apart.
        image=r"(?:/top|images)/top_mosaic_09cm_(area\d+)\.tif$",
        mask=r"/top_mosaic_09cm_(area\d+)_noBoundary\.tif$",
        mask_name="top_mosaic_09cm_{}_noBoundary.tif",
        tiles={
            "train": [f"area{area}" for area in (1, 3, 5, 7, 11, 13, 15, 17, 21, 23, 26, 28, 30, 32, 34, 37)],
            "val": [f"area{area}" for area in (2, 4, 6, 8, 10, 12, 14, 16, 20, 22, 24, 27, 29, 31, 33, 35, 38)],
        },
    )
    patch_counts = MappingProxyType({"train": 344, "val": 398})
