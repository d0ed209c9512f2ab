"""The DataModule that every dataset extends."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from ..errors import UserError, did_you_mean, format_list, require_between, require_choice, require_whole
from ..files import as_path, digest, natural_key
from ..labels import LabelSpace
from ..log import warn
from .faults import NoSuchSplit, fault
from .formats.images import read_image
from .formats.masks import read_class_mask
from .formats.metadata import MISSING, add_metadata
from .loading import evaluation_loader
from .sample import Item, Sample, Size, Source
from .splits import hold_out, split_name


@dataclass(frozen=True)
class DataOptions:
    """The `dataset.*` keys that every dataset has, so that no subclass needs to take them."""

    split: str | None = None
    limit: int | None = None
    metadata: str | None = None
    group: str | None = None
    val_fraction: float = 0.2
    split_seed: int = 0
    white_level: float | None = None
    palette: str = "auto"
    synthetic: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.limit is not None:
            require_whole("dataset.limit", self.limit)
        if self.white_level is not None:
            require_between("dataset.white_level", self.white_level, 1e-6, 2**32)
        require_between("dataset.val_fraction", self.val_fraction, 0.001, 0.999)
        require_choice("dataset.palette", self.palette, ["auto", "index", "colour"])


@dataclass(frozen=True)
class Split:
    name: str
    items: list[Item]
    full_size: int
    """The number of samples before `dataset.limit`."""

    @property
    def partial(self) -> bool:
        return len(self.items) < self.full_size

    @property
    def labelled(self) -> bool:
        return any(item.truth is not None for item in self.items)


class SegmentationData(LightningDataModule):
    """A dataset. Set `name` and `labels`, and write `list_items`; the rest has defaults."""

    task = "semantic"
    has_labels = True
    """False where images alone are scored."""
    name: str
    labels: LabelSpace
    options = DataOptions()
    default_split = "test"
    default_group: str | None = None
    """The slice kind whose samples belong together."""
    own_splits: frozenset[str] = frozenset({"train", "val", "test"})
    """The splits that have files of their own. Without `val`, it is held out of `train`."""
    published_sizes: dict[str, int] | None = None
    """A benchmark's number of images in each split."""
    lists_locally = False
    """Whether every split can be listed at little cost, with no download."""
    root: Path | None = None
    revision: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self._splits: dict[str, Split] = {}
        self._listings: dict[str, list[Item]] = {}

    def list_items(self, split: str) -> list[Item]:
        """List `train`, `val` or `test`, without reading the files."""
        raise NotImplementedError

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Any, Size, str]:
        """Read one sample's truth. Returns it, its size, and a digest of its content."""
        mask = read_class_mask(source, self.labels, self.options.palette)
        return torch.from_numpy(mask), (mask.shape[0], mask.shape[1]), digest(str(mask.shape), mask.data)

    def prediction_labels(self, files: Sequence[Source]) -> LabelSpace:
        """The values in which these saved masks are read."""
        return self.labels

    def sample_aliases(self, item: Item) -> list[str]:
        """Further names by which predictions and metadata may refer to a sample, such as that of its absent image."""
        return []

    def known_samples(self) -> list[Item]:
        """The samples that are at hand, scored or not: past the limit, held out, or in another split."""
        items = [item for listing in self._listings.values() for item in listing]
        if self.lists_locally:
            for split in sorted(self.own_splits - self._listings.keys()):
                with suppress(UserError):  # A split that is not asked for may be absent or damaged.
                    items += self.list_items(split)
        return items

    def names_of_other_splits(self, names: Sequence[str]) -> set[str]:
        """Those file names that a benchmark's naming places outside the samples that have been listed."""
        return set()

    def unused_settings(self) -> Iterable[str]:
        """A warning for each of the dataset's own keys that was given, and that does nothing for this copy."""
        return ()

    def scoring(self, split: Split) -> dict[str, Any]:
        """Plain facts that the dataset's own scores need. They join the protocol."""
        return {}

    def no_labels(self, split: str) -> str:
        """What to say when scores are asked of a split without labels."""
        return (
            f"The {split} split of {self.name} has no labels, so there is nothing to score. "
            "Give its labels, choose another dataset.split, or use save_predictions=true."
        )

    def check_submission(self, split: Split) -> None:
        """Refuse `submission=true`, unless the dataset has a test server that takes this split."""
        raise UserError(f"{self.name} has no test server, so submission=true does not apply. Leave it out.")

    def write_submission(self, split: Split, predictions: Path, target: Path) -> None:
        """Pack the saved predictions as the test server takes them."""
        raise NotImplementedError

    @property
    def group(self) -> str | None:
        return self.options.group or self.default_group

    @property
    def holds_out(self) -> bool:
        return "val" not in self.own_splits and "train" in self.own_splits

    @property
    def generated(self) -> bool:
        """Whether the demo drew this data, which then only has a benchmark's layout."""
        return self.root is not None and (self.root / "GENERATED.txt").is_file()

    def is_benchmark(self, split: Split) -> bool:
        """Whether this is a published split, whole."""
        return not self.generated and len(split.items) == (self.published_sizes or {}).get(split.name)

    def split(self, name: str | None = None) -> Split:
        """A split's items, in a fixed order. The default is the split that the options ask for."""
        name = split_name(name or self.options.split or self.default_split)
        if name not in self._splits:
            if self.holds_out and name != "test":
                options = self.options
                items = hold_out(self._listed("train"), options.val_fraction, options.split_seed, self.group)
                chosen = items[name]
            else:
                chosen = self._listed(name)
            self._splits[name] = Split(name, chosen[: self.options.limit], len(chosen))
        return self._splits[name]

    def fitting_split(self, name: str) -> Split:
        """The real samples that training uses: `train` to learn from, and `val` to choose a checkpoint by."""
        return self.split(name)

    def _listed(self, split: str) -> list[Item]:
        for message in self.unused_settings():
            warn("no_effect", message)
        items = sorted(self.list_items(split), key=lambda item: natural_key(item.id))
        if not items:
            where = f" in {self.root}" if self.root else ""
            # A benchmark's splits are assumed, while a user's are named one by one.
            kind = NoSuchSplit if self.own_splits is SegmentationData.own_splits else UserError
            raise kind(f"The {split} split of {self.name}{where} is empty. Check the dataset's paths.")
        if twice := [key for key, n in Counter(item.id for item in items).items() if n > 1]:
            fault(f"The {split} split of {self.name} repeats the ids {format_list(twice)}. Rename them.", "repeated_id")
        if self.options.metadata is not None:
            try:
                items = add_metadata(items, as_path(self.options.metadata), self.sample_aliases)
            except UserError as error:
                fault(str(error), "bad_metadata")
        if self.group and (loose := [i.id for i in items if i.tags.get(self.group, MISSING) == MISSING]):
            fault(
                f"dataset.group={self.group} has no value for {format_list(loose)}. Give each sample one in that "
                f"column of dataset.metadata.{did_you_mean(self.group, set(items[0].tags) - {self.group})}",
                "bad_metadata",
            )
        self._listings[split] = items
        return items

    def warn_of_departures(self, split: Split) -> None:
        published = (self.published_sizes or {}).get(split.name)
        if self.generated:
            warn(
                "generated_data",
                f"This data is generated, in the layout of {self.name}. It says nothing about real data.",
            )
        elif published is not None and split.full_size != published:
            warn(
                "incomplete_benchmark",
                f"The {split.name} split of {self.name} has {published:,} images, but this copy has "
                f"{split.full_size:,}. Its scores do not compare with published ones.",
            )

    def load(self, item: Item, with_image: bool = True) -> Sample:
        sample = Sample(item.id, None, None, None, item.tags)
        if with_image and item.image is not None:
            pixels = read_image(item.image, self.options.white_level)
            sample.image = torch.from_numpy(pixels).permute(2, 0, 1)
            sample.size = (pixels.shape[0], pixels.shape[1])
        if item.truth is not None:
            sample.truth, size, sample.digests["truth"] = self.read_truth(item.truth, sample.size)
            if sample.size not in (None, size):
                raise UserError(
                    f"{item.image} is {size_text(sample.size)}, but its labels in {item.truth} are "
                    f"{size_text(size)} (height x width). Labels are never resized: export both at one size."
                )
            sample.size = size
        return sample

    def test_dataloader(self) -> DataLoader[Any]:
        """For use in a Trainer of your own. The harness builds its loaders from `split` and `load`."""
        ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return evaluation_loader(self.split().items, self.load, 1, 0, *ranks)


def size_text(size: Size | None) -> str:
    return " x ".join(map(str, size or ()))
