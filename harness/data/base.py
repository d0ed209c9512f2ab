"""The DataModule that every dataset extends."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from ..class_maps import ClassMapping, benchmark_keys, rule_digest
from ..errors import UserError, count, format_list, repeated
from ..files import as_path, digest, natural_key
from ..labels import LabelSpace
from ..log import warn
from .alignment import check_alignment
from .augment import Augment, augment
from .band_statistics import measure_bands
from .benchmarks import PUBLISHED, RELEASED_NAMES
from .clips import clip_kind, tag_clips
from .faults import NoSuchSplit, report_fault
from .formats.bands import BandLayout
from .formats.masks import read_class_mask
from .formats.metadata import add_metadata, require_group_values
from .loading import evaluation_loader, list_loader
from .multiband import read_sample_image, require_same_bands
from .options import DataOptions, LoaderOptions
from .published import Published
from .remarks import passing_remarks_on
from .sample import Item, Sample, Size, Source, Split
from .sampling import Batching, Draw, EpochBatches, TrainingBatches
from .scenes import SCENE, cut_into_windows, different_sizes, hold_out_strip, is_one_scene
from .splits import hold_out, split_name
from .tensors import normalise, stack_padded
from .windows import SceneWindow


def semantic_truth(mask: np.ndarray) -> tuple[torch.Tensor, Size, str]:
    """A class mask as `read_truth` returns it: the class indices, their size and their digest."""
    return torch.from_numpy(mask), (mask.shape[0], mask.shape[1]), digest(str(mask.shape), mask.data)


def read_semantic_truth(source: Source, labels: LabelSpace, options: DataOptions) -> tuple[torch.Tensor, Size, str]:
    return semantic_truth(read_class_mask(source, labels, options.palette, options.soft_edges))


class SegmentationData(LightningDataModule):
    """A dataset. Set `name` and `labels`, and write `list_items`; the rest has defaults."""

    task = "semantic"
    has_labels = True
    """False where images alone are scored."""
    name: str
    labels: LabelSpace
    """The dataset's own classes, in which `read_truth` reads. `load` turns them into `scored_labels`."""
    options = DataOptions()
    _loader_settings = LoaderOptions()
    _mapping_of_options: tuple[DataOptions, ClassMapping] | None = None
    _first_bands: tuple[DataOptions, BandLayout, Source] | None = None
    amount_unit = "labelled pixels"
    """What `class_amounts` counts."""
    default_split = "test"
    default_group: str | None = None
    """The slice kind whose samples belong together."""
    default_corruptions: Sequence[str] = ("camera",)
    """The corruptions, or their families, that such images meet."""
    own_splits: frozenset[str] = frozenset({"train", "val", "test"})
    """The splits that have files of their own. Without `val`, it is held out of `train`."""
    published_sizes: dict[str, int] | None = None
    """A benchmark's number of images in each split."""
    object_categories: Mapping[str, Sequence[str]] | None = None
    """The classes of each category, where `load_for_scoring` gives `ObjectSample`s."""
    lists_locally = False
    """Whether every split can be listed at little cost, with no download."""
    root: Path | None = None
    revision: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self._splits: dict[str, Split] = {}
        self._listings: dict[str, list[Item]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Loader workers that are spawned get the dataset, and not the Trainer with its model."""
        return {**vars(self), "trainer": None}

    def list_items(self, split: str) -> list[Item]:
        """List `train`, `val` or `test`, without reading the files."""
        raise NotImplementedError

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[Any, Size, str]:
        """Read one sample's truth. Returns it, its size, and a digest of its content."""
        return read_semantic_truth(source, self.labels, self.options)

    def read_truth_window(self, source: Source, window: SceneWindow) -> np.ndarray:
        """The class indices in `window.area`. A subclass that writes only `read_truth` has its whole masks cropped."""
        return read_class_mask(source, self.labels, self.options.palette, self.options.soft_edges, window.area)

    @property
    def _reads_truth_by_window(self) -> bool:
        """False if a subclass has its own `read_truth`, and no `read_truth_window` to go with it."""
        nearest = next(vars(cls) for cls in type(self).__mro__ if {"read_truth", "read_truth_window"} & {*vars(cls)})
        return "read_truth_window" in nearest

    def truth_of(self, item: Item, image_size: Size | None) -> tuple[Any, Size, str]:
        """As `read_truth`, for a whole image or for a window."""
        source, window = item.truth, item.window
        assert source is not None
        if window is None:
            return self.read_truth(source, image_size)
        if self._reads_truth_by_window:
            return semantic_truth(self.read_truth_window(source, window))
        truth, size, _ = self.read_truth(source, window.scene.size)
        if size != window.scene.size:
            raise UserError(different_sizes(item, window.scene.size, size))
        return semantic_truth(np.asarray(truth)[window.area.slices].copy())

    def prediction_labels(self, files: Sequence[Source]) -> LabelSpace:
        """The label space in which these saved predictions are read."""
        return self.labels

    def prediction_encodings(self) -> Mapping[str, LabelSpace]:
        """Other values that saved masks often hold, by the name that `model.encoding` takes. See `renumbered`."""
        return {}

    def inspect_saved_mask(self, sample: Sample, file: Source, indices: torch.Tensor) -> None:
        """Add to the sample what the dataset's scores need of a saved mask in its own values, beyond the indices."""

    def sample_aliases(self, item: Item) -> list[str]:
        """Further names by which predictions and metadata may refer to a sample, such as that of its absent image."""
        return []

    def sample_of_prediction(self, name: str) -> str:
        """The id that a saved mask's name stands for, where a benchmark allows more names than can be listed."""
        return name

    def known_samples(self) -> list[Item]:
        """The samples that need no download, scored or not: past the limit, held out, or in another split."""
        items = [item for listing in self._listings.values() for item in listing]
        if self.lists_locally:
            for split in sorted(self.own_splits - self._listings.keys()):
                with suppress(UserError):  # A split that is not asked for may be absent or damaged.
                    items += self.list_items(split)
        return items

    def names_of_other_splits(self, names: Sequence[str]) -> set[str]:
        """Those of the file names that, by a benchmark's naming scheme, belong to splits that are not listed."""
        return set()

    def unused_settings(self) -> Iterable[str]:
        """A warning for each dataset-specific key that was given but has no effect."""
        return ()

    def scoring(self, split: Split) -> dict[str, Any]:
        """Dataset-specific settings that scoring needs, as JSON values. They are stored in the run's protocol."""
        return {}

    def published_facts(self) -> Published:
        """A benchmark's weights, protocols and scores. Any dataset under a name of release 0.1's has them."""
        is_built_in = any(
            vars(cls).get("name") == self.name and cls.__module__.startswith("segharness.")
            for cls in type(self).__mro__
        )
        if self.name not in RELEASED_NAMES and not is_built_in:
            return Published()
        return PUBLISHED.get(self.name, Published())

    def no_labels(self, split: str) -> str:
        """The error message for scoring a split that has no labels."""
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
        if self.options.clip_length:
            return clip_kind(self.options.clip_length)
        return self.options.group or self.default_group or (SCENE if self.options.window else None)

    @property
    def mapping_to_scored(self) -> ClassMapping:
        """From `labels` to the classes that `options.class_map` and `options.exclude_from_mean` ask for."""
        self._check_class_keys()
        options, cached = self.options, self._mapping_of_options
        if cached is None or cached[0] is not options or cached[1].source is not self.labels:
            cached = options, ClassMapping.of(self.labels, options.class_map, options.exclude_from_mean)
            self._mapping_of_options = cached
        return cached[1]

    def _check_class_keys(self) -> None:
        if (keys := self.options.class_keys) and not self.has_class_masks:
            raise UserError(
                f"{keys[0]} is for class masks, which {self.name} does not have. Leave it out. For instances, "
                "model.class_map maps the model's classes, and metrics.class_agnostic=true merges them all."
            )

    def scored_truth(self, truth: Any) -> Any:
        """What `read_truth` returned, in the classes of `scored_labels`."""
        if not self.options.class_keys:
            return truth
        return torch.from_numpy(self.mapping_to_scored.apply(np.asarray(truth)))

    @property
    def scored_labels(self) -> LabelSpace:
        """The classes of loaded samples, of predictions and of the scores."""
        return self.mapping_to_scored.labels if self.options.class_keys else self.labels

    @property
    def has_class_masks(self) -> bool:
        return self.task == "semantic"

    @property
    def holds_out(self) -> bool:
        return "val" not in self.own_splits and "train" in self.own_splits

    @property
    def generated(self) -> bool:
        """Whether the demo generated this data, which then has only the layout of a benchmark."""
        return self.root is not None and (self.root / "GENERATED.txt").is_file()

    def is_benchmark(self, split: Split) -> bool:
        """Whether this is a published split, and whole."""
        images = self._count_images(split, len(split.items))
        is_cut_short = self.options.window is not None and split.partial
        return not self.generated and not is_cut_short and images == (self.published_sizes or {}).get(split.name)

    def published_labels(self) -> list[LabelSpace]:
        """The classes and exclusions under which scores of this benchmark are published."""
        return [self.labels]

    def describe_benchmark(self, split: Split) -> dict[str, Any]:
        """For the protocol: `benchmark` needs a whole published split, and class masks a published rule too."""
        is_published = self.is_benchmark(split)
        if not (is_published and self.has_class_masks):
            return {"benchmark": is_published}
        return benchmark_keys(self.scored_labels, [rule_digest(labels) for labels in self.published_labels()])

    def _count_images(self, split: Split, samples: int) -> int:
        """Under `dataset.window`, the split's scenes. Otherwise `samples`."""
        return len(self._listings.get(split.name, ())) if self.options.window else samples

    def split(self, name: str | None = None) -> Split:
        """A split's items, in a fixed order. The default is the split that the options ask for."""
        self._check_class_keys()
        name = split_name(name or self.options.split or self.default_split)
        if name not in self._splits:
            if self.holds_out and name != "test":
                options = self.options
                items = self.checked_items("train")
                if is_one_scene(items):
                    chosen = hold_out_strip(items, options.val_fraction, options.split_seed)[name]
                else:
                    chosen = hold_out(items, options.val_fraction, options.split_seed, self.group)[name]
            else:
                chosen = self.checked_items(name)
            self._splits[name] = Split(name, chosen[: self.options.limit], len(chosen))
        return self._splits[name]

    def fitting_split(self, name: str) -> Split:
        """The real samples that training uses: `train` to learn from, and `val` to choose a checkpoint by."""
        return self.split(name)

    def checked_items(self, split: str) -> list[Item]:
        """The items of `list_items`, sorted, checked and tagged with the user's metadata; or their windows."""
        for message in self.unused_settings():
            warn("no_effect", message)
        items = sorted(self.list_items(split), key=lambda item: natural_key(item.id))
        if not items:
            where = f" in {self.root}" if self.root else ""
            # A benchmark's splits are assumed, while a user's are named one by one.
            error_type = NoSuchSplit if self.own_splits is SegmentationData.own_splits else UserError
            raise error_type(f"The {split} split of {self.name}{where} is empty. Check the dataset's paths.")
        if repeats := repeated(item.id for item in items):
            message = f"The {split} split of {self.name} repeats the ids {format_list(repeats)}. Rename them."
            report_fault(message, "repeated_id")
        if self.options.metadata is not None:
            try:
                items = add_metadata(items, as_path(self.options.metadata), self.sample_aliases)
            except UserError as error:
                report_fault(str(error), "bad_metadata")
        if self.options.clip_length:
            items = tag_clips(items, self.options.clip_length)
        samples = self._windows_of(items, split, self.options.window) if self.options.window else items
        if self.group:
            require_group_values(samples, self.group)
        self._listings[split] = items
        return samples

    def _windows_of(self, scenes: list[Item], split: str, side: int) -> list[Item]:
        if not self.has_class_masks:
            raise UserError(
                f"dataset.window is for class masks, which {self.name} does not have. Leave it out. For instances in "
                "large images, use inference=tiled."
            )
        for method in ("load", "load_for_scoring"):
            if getattr(type(self), method) is not getattr(SegmentationData, method):
                raise UserError(
                    f"{type(self).__name__} reads whole samples in a `{method}` of its own, so dataset.window cannot "
                    "cut them. Leave it out, and use inference=tiled."
                )
        tag_prefix = f"{split}/" if len(self.own_splits) > 1 else ""
        return cut_into_windows(scenes, side, tag_prefix, self._reads_truth_by_window)

    def warn_of_departures(self, split: Split) -> None:
        """Warn where this copy of the data differs from the published benchmark."""
        published = (self.published_sizes or {}).get(split.name)
        images = self._count_images(split, split.full_size)
        if self.generated:
            warn(
                "generated_data",
                "This data is generated, so its scores say nothing about real data.",
            )
        elif published is not None and images != published:
            warn(
                "incomplete_benchmark",
                f"The {split.name} split of {self.name} has {published:,} images, but this copy has {images:,}. Its "
                "scores are not comparable with published ones.",
            )

    def load(self, item: Item, with_image: bool = True) -> Sample:
        sample = Sample(item.id, None, None, None, item.tags, window=item.window)
        if with_image and item.image is not None:
            sample.image, sample.bands = read_sample_image(item.image, self.options, item.window)
            sample.size = item.window.size if item.window else (sample.image.shape[1], sample.image.shape[2])
            if sample.bands is not None:
                self._check_like_first_image(sample.bands, item.image)
        if item.truth is not None:
            sample.truth, size, sample.digests["truth"] = self.truth_of(item, sample.size)
            if sample.size not in (None, size):
                raise UserError(different_sizes(item, sample.size, size))
            if sample.image is not None:
                check_alignment(item.truth, [item.image], self.options.check_grids)
            sample.size = size
            sample.truth = self.scored_truth(sample.truth)
            sample.num_classes = len(self.scored_labels) if self.has_class_masks else None
        return sample

    def _check_like_first_image(self, bands: BandLayout, source: Source) -> None:
        if self._first_bands is None or self._first_bands[0] is not self.options:
            self._first_bands = self.options, bands, source
        require_same_bands(bands, source, *self._first_bands[1:])

    def load_without_truth(self, item: Item) -> Sample:
        return self.load(replace(item, truth=None))

    def first_image(self, split: Split) -> Sample | None:
        """With `options.bands`, the sample that shows what the split's images hold."""
        if self.options.bands is None:
            return None
        return next((self.load_without_truth(item) for item in split.items if item.image is not None), None)

    def band_statistics(self) -> tuple[list[float], list[float]]:
        """The mean and the standard deviation of each band on the training split, as `as_tensors` takes them."""

        def image_of(item: Item) -> torch.Tensor:
            image = self.load_without_truth(item).image
            if image is None:
                raise UserError(f"The training sample {item.id} has no image. Give {self.name} its images.")
            return image

        return measure_bands(self.fitting_split("train").items, image_of)

    def scoring_files(self, item: Item) -> Mapping[str, Source]:
        """Further files of a sample's labels, by their kind, which only `load_for_scoring` reads."""
        return {}

    def load_for_scoring(self, item: Item, with_image: bool = True) -> Sample:
        return self.load(item, with_image)

    def class_amounts(self, items: Sequence[Item]) -> np.ndarray:
        """int64 (items, classes): how much of each class each sample's labels hold."""
        classes = len(self.scored_labels)

        def amounts_of(item: Item) -> list[int]:
            indices = self.counted_classes(self.load(item, False).truth)
            return torch.bincount(indices, minlength=classes)[:classes].tolist()

        with ThreadPoolExecutor(4) as threads:
            amounts = list(threads.map(passing_remarks_on(amounts_of), items))
        return np.array(amounts, np.int64).reshape(len(items), classes)

    def counted_classes(self, truth: Any) -> torch.Tensor:
        """The class index of each pixel."""
        return truth.flatten()

    def augment_sample(self, sample: Sample, options: Augment, focus: int | None) -> Sample:
        """A random variant of a sample. A crop tries to keep the class `focus`."""
        assert sample.image is not None
        accept_crop = None if focus is None else lambda masks: bool((masks == focus).any())
        image, masks = augment(sample.image, sample.truth[None], options, self.scored_labels.void, accept_crop)
        return replace(sample, image=image, truth=masks[0], size=(image.shape[1], image.shape[2]))

    def as_tensors(
        self, batch: Sequence[Sample], mean: Sequence[float] = (0,), std: Sequence[float] = (1,)
    ) -> tuple[Any, Any]:
        """(B, bands, H, W) normalised images and (B, H, W) class indices, `labels.void` where ignored or padded."""
        images = [normalise(sample.image, mean, std) for sample in batch if sample.image is not None]
        truths = [sample.truth.long() for sample in batch]
        return stack_padded(images, 0), stack_padded(truths, self.scored_labels.void)

    def training_loader(
        self, items: Sequence[Item], batches: TrainingBatches, options: Augment, workers: int, pin_memory: bool = False
    ) -> DataLoader[Any]:
        return list_loader(partial(self._load_draw, items, options), batches, workers, pin_memory)

    def _load_draw(self, items: Sequence[Item], options: Augment, draw: Draw) -> Sample:
        sample = self.load(items[draw.index])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw.seed)
            return self.augment_sample(sample, options, draw.focus)

    # Lightning's hooks. A batch is a list of `Sample`s, which `as_tensors` stacks.

    def configure_loaders(
        self, batch_size: int = 1, num_workers: int = 0, augment: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Self:
        """For a Trainer of your own. `augment` holds the `augment.*` keys of train.py."""
        known = [field.name for field in fields(Augment) if field.name != "part"]
        if unknown := [key for key in augment or {} if key not in known]:
            raise UserError(f"augment has no key {format_list(unknown)}. Its keys are {format_list(known, 10)}.")
        self._loader_settings = LoaderOptions(batch_size, num_workers, Augment(**(augment or {})), seed)
        return self

    def prepare_data(self) -> None:
        """Download what the Trainer is about to use, and no other split. Without a Trainer, `setup` downloads."""
        # A subclass's own `setup` may have to run before anything can be listed.
        if self.trainer is not None and type(self).setup is SegmentationData.setup:
            self.setup(self.trainer.state.fn or "test")

    def setup(self, stage: str) -> None:
        """List the stage's splits."""
        # A user's Trainer may never ask for one of them. If it does, the loader raises the error.
        with suppress(UserError) if self.trainer is not None else nullcontext():
            if stage == "fit":
                self.fitting_split("train")
            if stage in ("fit", "validate"):
                self.fitting_split("val")
            else:
                self.split()

    def train_dataloader(self) -> DataLoader[Any]:
        """Shuffled and augmented, with the synthetic pairs of `options.synthetic`. Leftover images are dropped."""
        from .pairing import check_trainable
        from .synthetic import synthetic_items

        split, options = self.fitting_split("train"), self._loader_settings
        check_trainable(self, split)
        items = [*split.items, *synthetic_items(self, split)]
        rank, world_size = self._ranks()
        batching = Batching(options.batch_size, accumulation=1, processes=world_size)
        if len(items) < batching.global_size:
            raise UserError(
                f"The training split has {count(len(items), 'image')}, too few for one batch of "
                f"{batching.global_size}. Lower batch_size, or add images."
            )
        batches = EpochBatches(range(len(items) // batching.global_size), len(items), batching, rank, options.seed)
        # Workers draw their first batches before Lightning names the epoch of a resumed fit.
        batches.set_epoch(self.trainer.current_epoch if self.trainer else 0)
        return self.training_loader(items, batches, options.augment, options.num_workers)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._evaluation_loader(self.fitting_split("val"))

    def test_dataloader(self) -> DataLoader[Any]:
        """The split that `segharness evaluate` scores."""
        return self._evaluation_loader(self.split())

    def _evaluation_loader(self, split: Split) -> DataLoader[Any]:
        options = self._loader_settings
        return evaluation_loader(split.items, self.load, options.batch_size, options.num_workers, *self._ranks())

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
