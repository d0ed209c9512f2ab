"""The LoveDA benchmark."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import UserError, require_choice
from ..labels import LabelSpace
from ..log import warn
from .base import SegmentationData, read_semantic_truth
from .downloads import cache_folder, fetch_archive
from .faults import NoSuchSplit
from .formats.masks import read_class_mask
from .listing import existing_folder
from .loveda_layout import DOMAINS, IDS, find_copy, list_tiles
from .loveda_submission import warn_of_ids, write_submission
from .sample import File, Item, Size, Source, Split

ZENODO = "https://zenodo.org/records/5706578/files"
ARCHIVES = {
    "train": ("Train", "de2b196043ed9b4af1690b3f9a7d558f"),
    "val": ("Val", "84cae2577468ff0b5386758bb386d31d"),
    "test": ("Test", "a489be0090465e01fb067795d24e6b47"),
}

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


@dataclass(frozen=True)
class _GeoSegMask(File):
    """Holds 0 to 6, with 7 ignored. Synthetic masks keep the official values."""


def _with_geoseg_mask(item: Item) -> Item:
    return replace(item, truth=_GeoSegMask(item.truth.path)) if isinstance(item.truth, File) else item


class LoveDA(SegmentationData):
    """5,987 aerial tiles of 1024 x 1024 from an urban and a rural domain (Wang et al. 2021).

    Values 1 to 7 are scored, and 0 is no-data. The test split has no public labels. `root` holds
    `{Train,Val,Test}/{Urban,Rural}/{images_png,masks_png}` or mmsegmentation's `{img_dir,ann_dir}/{train,val,test}`.
    Without it, each split comes from Zenodo when it is first needed (CC BY-NC-SA 4.0).
    """

    name = "loveda"
    labels = LABELS
    default_split = "val"
    default_corruptions = ("camera", "air")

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
        self._base_url = str(mirror or ZENODO).rstrip("/")
        self._train_domain_copy: LoveDA | None = None
        if root is not None:
            self.root = find_copy(existing_folder(root, "dataset.root"))
        elif self.encoding != "official":
            raise UserError("dataset.encoding=geoseg describes a local copy. Give dataset.root=DIR, or leave it out.")

    def _choose_domain(self, domain: str, key: str) -> None:
        """Restrict the dataset to a domain. `key` is the setting that chose it, for messages."""
        self.domain = domain
        self._domain_key = key
        self._splits = {}
        self._listings = {}
        self.published_sizes = {
            split: sum(len(ids) for name, ids in by_domain.items() if domain in ("all", name))
            for split, by_domain in IDS.items()
        }

    def _in_train_domain(self) -> "LoveDA":
        """The same data, cut to the domain that is trained on."""
        if self._train_domain_copy is None:
            self._train_domain_copy = copy.copy(self)
            self._train_domain_copy._choose_domain(self.train_domain, "dataset.train_domain")
        return self._train_domain_copy

    def fitting_split(self, name: str) -> Split:
        return self._in_train_domain().split(name)

    def is_benchmark(self, split: Split) -> bool:
        return self.domain == "all" and super().is_benchmark(split)

    def _folder(self, split: str) -> Path:
        return self.root or cache_folder() / "loveda" / ARCHIVES[split][0]

    def _tiles(self, split: str) -> list[Item]:
        return list_tiles(self._folder(split), split, self.encoding)

    def list_items(self, split: str) -> list[Item]:
        if self.root is None:
            name, md5 = ARCHIVES[split]
            fetch_archive(f"{self._base_url}/{name}.zip", md5, self._folder(split))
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
            return [_with_geoseg_mask(item) for item in items]
        return items

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Any, Size, str]:
        if isinstance(source, _GeoSegMask):
            return read_semantic_truth(source, _GEOSEG_LABELS, self.options)
        return super().read_truth(source, image_size)

    def prediction_labels(self, files: Sequence[Source]) -> LabelSpace:
        """The encoding of saved predictions.

        With GeoSeg's ground truth either encoding is likely, so it must be stated, unless a 7 shows the official one.
        """
        if self.prediction_encoding or self.encoding == "official":
            return _ENCODINGS[self.prediction_encoding or "official"]
        doubt = "No saved prediction holds the value 7"
        for file in files:
            indices = read_class_mask(file, LABELS, self.options.palette, self.options.soft_edges)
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
        unlisted_ids = []
        for split, by_domain in IDS.items():
            for domain, ids in by_domain.items():
                if split not in self._listings or self.domain not in ("all", domain):
                    unlisted_ids.append(ids)
        return {name for name in names if name.isdecimal() and any(int(name) in ids for ids in unlisted_ids)}

    def unused_settings(self) -> Iterator[str]:
        if self.root is not None and self._base_url != ZENODO:
            yield f"dataset.mirror has no effect, since dataset.root={self.root} needs no download. Leave one out."

    def scoring(self, split: Split) -> dict[str, Any]:
        settings: dict[str, Any] = {"domain": self.domain}
        if self.encoding == "geoseg":
            settings["encoding"] = self.encoding
        if self.prediction_encoding == "geoseg":
            settings["prediction_encoding"] = self.prediction_encoding
        if split.labelled and self._train_pixels:
            settings["train_pixels"] = self._train_pixels
        return settings

    @cached_property
    def _train_pixels(self) -> list[float] | None:
        """Each class's amount of training pixels: the published shares, or for one domain a count of its masks."""
        if self.train_domain == "all" and not self.generated:
            return self.mapping_to_scored.add_up(_SHARES[1:])
        if not self._folder("train").is_dir() or not self._tiles("train"):
            if self.train_domain != "all":
                warn(
                    "no_effect",
                    f"dataset.train_domain={self.train_domain} has no effect: an evaluation uses it only to rank the "
                    f"classes by that domain's training masks, and {self._folder('train')} has none.",
                )
            return None
        train_data = self._in_train_domain()
        masks = [item for item in train_data.list_items("train") if item.truth is not None]
        return train_data.class_amounts(masks).sum(axis=0).tolist() if masks else None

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
