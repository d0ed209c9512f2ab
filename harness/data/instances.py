"""The objects of one image, and what the instance datasets share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..files import digest
from .augment import Augment, augment
from .base import SegmentationData
from .listing import clean_id
from .rle_masks import RleMasks
from .sample import Item, Sample, Size, Source, Split
from .tensors import normalise

Id = int | str
"""What COCO files call an image or a category."""


@dataclass(frozen=True)
class Objects:
    """The masks and classes of one image's objects."""

    runs: RleMasks
    labels: Tensor
    """int64 class indices, (N,)."""

    def __len__(self) -> int:
        return self.runs.count

    def masks(self) -> Tensor:
        """Boolean (N, H, W). Scoring never calls this."""
        return self.runs.masks()

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        tensors = {name: move(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, runs=self.runs.moved(move), **tensors)

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return self._moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._moved(Tensor.pin_memory)


@dataclass(frozen=True)
class Instances(Objects):
    """The ground truth."""

    crowd: Tensor
    """Boolean (N,): regions of many objects, which absorb detections and are never missed."""
    areas: list[float] | None = None
    """The sizes that the file states, where they are to be trusted."""
    boxes: list[list[float] | None] | None = None
    """The x, y, width and height that the file states."""

    @classmethod
    def of(cls, runs: RleMasks, labels: list[int], crowd: list[bool] | None = None, **stated: Any) -> "Instances":
        # numpy reads a list several times as fast as torch.
        flags = np.array(crowd or [False] * len(labels), bool)
        return cls(runs, torch.from_numpy(np.array(labels, np.int64)), torch.from_numpy(flags), **stated)

    def without_crowds(self) -> Objects:
        return Objects(self.runs.select(~self.crowd), self.labels[~self.crowd])

    def as_truth(self) -> tuple["Instances", Size, str]:
        """These instances with their size and digest, as `read_truth` returns them."""
        buffers = (tensor.contiguous().numpy().ravel().data for tensor in (self.runs.table, self.labels, self.crowd))
        return self, self.runs.size, digest(str(self.runs.size), *buffers)


@dataclass(frozen=True)
class InstanceTarget(Objects):
    """The truth of a training sample. It has no crowd regions, and no objects that cover no pixel."""

    boxes: Tensor
    """float32 (N, 4): x0, y0, x1, y1."""

    @classmethod
    def of(cls, runs: RleMasks, labels: Tensor) -> "InstanceTarget":
        visible = runs.areas() > 0
        runs = runs.select(visible)
        corners, sides = runs.boxes().float().split(2, dim=1)
        return cls(runs, labels[visible], torch.cat([corners, corners + sides], dim=1))

    def as_tensors(self) -> dict[str, Tensor]:
        """As torchvision's detection models take it. The masks get their full size only here, on their device."""
        return {"masks": self.masks(), "labels": self.labels, "boxes": self.boxes}


@dataclass(frozen=True)
class CocoItem(Item):
    image_id: Id = 0


@dataclass
class InstanceSample(Sample):
    image_id: Id = field(default=0, kw_only=True)

    def _moved(self, move: Callable[[Any], Any], method: str) -> Sample:
        """Saved results are scored on the host: no model needs them, and MPS has no float64 for their scores."""
        return self if self.saved is not None else super()._moved(move, method)


def as_id(value: object) -> Id | None:
    """7, 7.0 and "7" are one id. None if the value cannot be an id."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        text = value.strip()
        return int(text) if len(text) < 19 and text.removeprefix("-").isdecimal() else clean_id(text)
    return int(value) if type(value) is float and value.is_integer() else None


def image_id_of(sample: Item | Sample) -> Id:
    """The name of an image in a COCO results file: its id in the annotations, else the sample's id."""
    image_id = sample.image_id if isinstance(sample, CocoItem | InstanceSample) else as_id(sample.id)
    return sample.id if image_id is None else image_id


class InstanceData(SegmentationData):
    """A dataset whose `read_truth` gives `Instances`. Its `labels.values` are the category ids."""

    task = "instance"
    amount_unit = "objects"
    only_split: str | None = None
    """The name of the dataset's one split, if it has files for no other."""
    unscored_categories: Mapping[Id, str] = {}
    """Categories of the dataset that this choice of images leaves out."""
    background_name = "background"
    """The class of the pixels that no object covers, with `dataset.task=semantic`."""

    def __init__(self) -> None:
        super().__init__()
        self.known_images: set[Id] = set()
        """The ids that a results file may name, including those that a limit, a hold-out or a filter leaves out."""

    def require_split(self, split: str) -> None:
        if self.only_split not in (None, split):
            hint = " Its validation split is held out from that." if self.holds_out else ""
            raise UserError(f"{self.name} has only a {self.only_split} split.{hint} Leave out dataset.split.")

    def checked_items(self, split: str) -> list[Item]:
        self.require_split(split)
        items = super().checked_items(split)
        self.known_images.update(map(image_id_of, items))
        return items

    def read_layers(self, source: Source, image_size: Size | None) -> Instances:
        """What a class mask is painted from. The label after the last class is background, and the next is ignored."""
        instances: Instances = self.read_truth(source, image_size)[0]
        return instances

    def scoring(self, split: Split) -> dict[str, Any]:
        return {"object_size": "mask"}

    def load(self, item: Item, with_image: bool = True) -> Sample:
        return InstanceSample(**vars(super().load(item, with_image)), image_id=image_id_of(item))

    def counted_classes(self, truth: Instances) -> Tensor:
        """The class index of each object."""
        return truth.labels[~truth.crowd]

    def augment_sample(self, sample: Sample, options: Augment, focus: int | None) -> Sample:
        assert sample.image is not None
        objects = sample.truth.without_crowds()
        accept_crop = None if focus is None else lambda cropped: bool(cropped.areas()[objects.labels == focus].any())
        image, runs = augment(sample.image, objects.runs, options, 0, accept_crop)
        target = InstanceTarget.of(runs, objects.labels)
        return replace(sample, image=image, truth=target, size=(image.shape[1], image.shape[2]))

    def as_tensors(
        self, batch: Sequence[Sample], mean: Sequence[float] = (0,), std: Sequence[float] = (1,)
    ) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
        """A list of normalised images, and for each its `masks`, `labels` and `boxes`."""
        images = [normalise(sample.image, mean, std) for sample in batch if sample.image is not None]
        return images, [_as_target(sample.truth).as_tensors() for sample in batch]


def _as_target(truth: Instances | InstanceTarget) -> InstanceTarget:
    if isinstance(truth, InstanceTarget):
        return truth
    objects = truth.without_crowds()
    return InstanceTarget.of(objects.runs, objects.labels)
