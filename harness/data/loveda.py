"""The LoveDA benchmark."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError, format_list, require_choice
from ..files import digest
from ..labels import LabelSpace
from ..log import warn
from .base import SegmentationData
from .downloads import cache_folder, fetch_archive
from .faults import NoSuchSplit
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS, read_class_mask
from .listing import existing_folder, files_by_id, find_root, pair_files, subfolder
from .loveda_submission import warn_of_ids, write_submission
from .sample import File, Item, Size, Source, Split
from .splits import SPLIT_NAMES

ZENODO = "https://zenodo.org/records/5706578/files"
ARCHIVES = {
    "train": ("Train", "de2b196043ed9b4af1690b3f9a7d558f"),
    "val": ("Val", "84cae2577468ff0b5386758bb386d31d"),
    "test": ("Test", "a489be0090465e01fb067795d24e6b47"),
}
IDS = {
    "train": {"rural": range(1366), "urban": range(1366, 2522)},
    "val": {"rural": range(2522, 3514), "urban": range(3514, 4191)},
    "test": {"rural": range(4191, 5167), "urban": range(5167, 5987)},
}
DOMAINS = ("rural", "urban")

# Mask value: name, colour, and share of the labelled pixels of Train, in %.
_CLASSES = {
    0: ("no-data", (0, 0, 0), None),
    1: ("background", (255, 255, 255), 35.79),
    2: ("building", (255, 0, 0), 11.06),
    3: ("road", (255, 255, 0), 5.27),
    4: ("water", (0, 0, 255), 6.39),
    5: ("barren", (159, 129, 183), 5.22),
    6: ("forest", (0, 255, 0), 16.07),
    7: ("agriculture", (255, 195, 128), 20.20),
}
_NAMES, _COLOURS, _SHARES = zip(*_CLASSES.values(), strict=True)
LABELS = LabelSpace.of(_NAMES, list(_CLASSES), _COLOURS, ignore=[0], predict_ignored=False)
_GEOSEG_LABELS = LabelSpace.of(_NAMES, [7, *range(7)], _COLOURS, ignore=[7])
_ENCODINGS = {"official": LABELS, "geoseg": _GEOSEG_LABELS}
_GEOSEG_MASKS = "masks_png_convert"


@dataclass(frozen=True)
class _GeoSegMask(File):
    """Holds 0 to 6, with 7 ignored. Synthetic masks keep the official values."""


class LoveDA(SegmentationData):
    """5,987 aerial tiles of 1024 x 1024 from an urban and a rural domain (Wang et al. 2021).

    Values 1 to 7 are scored, and 0 is no-data. The test split has no public labels. `root` holds
    `{Train,Val,Test}/{Urban,Rural}/{images_png,masks_png}` or mmsegmentation's `{img_dir,ann_dir}/{train,val,test}`.
    Without it, each split comes from Zenodo when it is first needed (CC BY-NC-SA 4.0).
    """

    name = "loveda"
    labels = LABELS
    default_split = "val"

    def __init__(
        self,
        root: str | None = None,
        domain: str = "all",
        train_domain: str = "all",
        encoding: str = "official",
        mirror: str | None = None,
        prediction_encoding: str | None = None,
    ) -> None:
        super().__init__()
        self.train_domain, self.encoding = str(train_domain).lower(), str(encoding).lower()
        require_choice("dataset.domain", str(domain).lower(), ["all", *DOMAINS])
        require_choice("dataset.train_domain", self.train_domain, ["all", *DOMAINS])
        require_choice("dataset.encoding", self.encoding, _ENCODINGS)
        self.prediction_encoding = None if prediction_encoding is None else str(prediction_encoding).lower()
        require_choice("dataset.prediction_encoding", self.prediction_encoding or "official", _ENCODINGS)
        self._choose_domain(str(domain).lower(), "dataset.domain")
        self._address = str(mirror or ZENODO).rstrip("/")
        self._source: LoveDA | None = None
        if root is not None:
            self.root = _find_copy(existing_folder(root, "dataset.root"))
        elif self.encoding != "official":
            raise UserError("dataset.encoding=geoseg describes a local copy. Give dataset.root=DIR, or leave it out.")

    def _choose_domain(self, domain: str, key: str) -> None:
        self.domain, self._domain_key, self._splits, self._listings = domain, key, {}, {}
        self.published_sizes = {
            split: sum(len(ids) for name, ids in by_domain.items() if domain in ("all", name))
            for split, by_domain in IDS.items()
        }

    def _source_domain(self) -> "LoveDA":
        """The same data, cut to the domain that is trained on."""
        if self._source is None:
            self._source = copy.copy(self)
            self._source._choose_domain(self.train_domain, "dataset.train_domain")
        return self._source

    def fitting_split(self, name: str) -> Split:
        return self._source_domain().split(name)

    def is_benchmark(self, split: Split) -> bool:
        return self.domain == "all" and super().is_benchmark(split)

    def _folder(self, split: str) -> Path:
        return self.root or cache_folder() / "loveda" / ARCHIVES[split][0]

    def _tiles(self, split: str) -> list[Item]:
        root = self._folder(split)
        return _list_flat(root, split) if _is_flat(root) else _list_official(root, split, self.encoding)

    def list_items(self, split: str) -> list[Item]:
        if self.root is None:
            name, md5 = ARCHIVES[split]
            fetch_archive(f"{self._address}/{name}.zip", md5, self._folder(split))
        tiles = self._tiles(split)
        if not tiles:
            raise NoSuchSplit(
                f"{self._folder(split)} has no tiles of LoveDA's {split} split, such as "
                f"{ARCHIVES[split][0]}/Rural/images_png/{IDS[split]['rural'][0]}.png. "
                "Unpack that split there, or choose another dataset.split."
            )
        items = [item for item in tiles if self.domain in ("all", item.tags["domain"])]
        if not items:
            raise NoSuchSplit(
                f"{self._domain_key}={self.domain}, but the {split} split in {self._folder(split)} has only "
                f"{tiles[0].tags['domain']} tiles. Add the others, or choose that domain."
            )
        if self.encoding == "geoseg":
            return [replace(i, truth=_GeoSegMask(i.truth.path)) if isinstance(i.truth, File) else i for i in items]
        return items

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Any, Size, str]:
        if not isinstance(source, _GeoSegMask):
            return super().read_truth(source, image_size)
        mask = read_class_mask(source, _GEOSEG_LABELS, self.options.palette)
        return torch.from_numpy(mask), (mask.shape[0], mask.shape[1]), digest(str(mask.shape), mask.data)

    def prediction_labels(self, files: Sequence[Source]) -> LabelSpace:
        """Beside GeoSeg's masks either encoding is likely, so the official one must be stated, or shown by a 7."""
        if self.prediction_encoding or self.encoding == "official":
            return _ENCODINGS[self.prediction_encoding or "official"]
        doubt = "No saved prediction holds the value 7"
        for file in files:
            indices = read_class_mask(file, LABELS, self.options.palette)
            if (indices == LABELS.void).any():
                doubt = f"{file} holds the value 0"
                break
            if (indices == len(LABELS) - 1).any():
                return LABELS
        raise UserError(
            f"{doubt}, so the predictions may be GeoSeg's, and dataset.encoding describes only the ground truth. "
            "Add dataset.prediction_encoding=geoseg if their classes are 0 to 6, or =official if they are 1 to 7."
        )

    def names_of_other_splits(self, names: Sequence[str]) -> set[str]:
        others = [
            ids
            for split, by_domain in IDS.items()
            for domain, ids in by_domain.items()
            if split not in self._listings or self.domain not in ("all", domain)
        ]
        return {name for name in names if name.isdecimal() and any(int(name) in ids for ids in others)}

    def unused_settings(self) -> Iterator[str]:
        if self.root is not None and self._address != ZENODO:
            yield f"dataset.mirror has no effect, since dataset.root={self.root} needs no download. Leave one out."

    def scoring(self, split: Split) -> dict[str, Any]:
        pixels = self._train_pixels if split.labelled else None
        encodings = {"encoding": self.encoding, "prediction_encoding": self.prediction_encoding}
        return {
            "domain": self.domain,
            **{key: value for key, value in encodings.items() if value == "geoseg"},
            **({"train_pixels": pixels} if pixels else {}),
        }

    @cached_property
    def _train_pixels(self) -> list[float] | None:
        """Published for all of Train. For one domain they are counted, if its masks are here."""
        if self.train_domain == "all" and not self.generated:
            return list(_SHARES[1:])
        if not self._folder("train").is_dir() or not self._tiles("train"):
            if self.train_domain != "all":
                warn(
                    "no_effect",
                    f"dataset.train_domain={self.train_domain} has no effect: an evaluation uses it only to rank the "
                    f"classes by that domain's training masks, and {self._folder('train')} has none.",
                )
            return None
        source = self._source_domain()
        masks = [item for item in source.list_items("train") if item.truth is not None]
        return source.class_amounts(masks).sum(axis=0).tolist() if masks else None

    def no_labels(self, split: str) -> str:
        if split != "test":
            return super().no_labels(split)
        return (
            "LoveDA's test split has no public labels, so it cannot be scored here. Score the validation split "
            "with dataset.split=val, or add submission=true to write the zip that the test server takes."
        )

    def check_submission(self, split: Split) -> None:
        warn_of_ids([item.id for item in split.items], split.name)

    def write_submission(self, split: Split, predictions: Path, target: Path) -> None:
        write_submission([item.id for item in split.items], predictions, self.labels, target)


def _is_flat(root: Path) -> bool:
    return subfolder(root, "img_dir", "ann_dir") is not None


def _split_folder(root: Path, split: str) -> Path | None:
    """The folder that holds the domains. Unzipping often nests it twice, and it may be the root itself."""
    folder = root if root.resolve().name.lower() in SPLIT_NAMES[split] else None
    folder = subfolder(root, *SPLIT_NAMES[split]) or folder
    if folder and not subfolder(folder, *DOMAINS):
        folder = subfolder(folder, *SPLIT_NAMES[split])
    return folder if folder and subfolder(folder, *DOMAINS) else None


def _find_copy(folder: Path) -> Path:
    def splits_in(path: Path) -> bool:
        return _is_flat(path) or any(_split_folder(path, split) for split in IDS)

    if (root := find_root(folder, splits_in)) is None:
        archives = sorted(path.name for path in folder.glob("*.zip"))
        raise UserError(
            f"{folder} is not a copy of LoveDA: it has no folder like Val/Rural/images_png or img_dir/val. "
            + (
                f"Unpack {format_list(archives)} first."
                if archives
                else "Point dataset.root at the folder that holds them."
            )
        )
    return root


def _pairs(images: Path | None, masks: Path | None) -> list[Item]:
    return pair_files(
        files_by_id(images, IMAGE_EXTENSIONS) if images else {}, files_by_id(masks, MASK_EXTENSIONS) if masks else {}
    )


def _list_official(root: Path, split: str, encoding: str) -> list[Item]:
    parent, items = _split_folder(root, split), []
    for domain in DOMAINS:
        if folder := parent and subfolder(parent, domain):
            pairs = _pairs(subfolder(folder, "images_png"), _mask_folder(folder, encoding))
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


def _list_flat(root: Path, split: str) -> list[Item]:
    parents = [subfolder(root, name) for name in ("img_dir", "ann_dir")]
    pairs = _pairs(*(parent and subfolder(parent, *SPLIT_NAMES[split]) for parent in parents))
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
