"""The objects of one image, and what the instance datasets share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import UserError
from ..files import digest
from .base import SegmentationData, Split
from .listing import clean_id
from .rle_masks import RleMasks
from .sample import Item, Sample, Size

Id = int | str
"""What COCO files call an image or a category."""


@dataclass(frozen=True)
class Objects:
    runs: RleMasks
    labels: Tensor
    """int64 class indices, (N,)."""

    def __len__(self) -> int:
        return self.runs.count

    def masks(self) -> Tensor:
        """Boolean (N, H, W). Scoring never calls this."""
        return self.runs.masks()

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        tensors = {name: move(part) for name, part in vars(self).items() if isinstance(part, Tensor)}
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
        flags = torch.tensor(crowd or [False] * len(labels), dtype=torch.bool)
        return cls(runs, torch.tensor(labels, dtype=torch.int64), flags, **stated)

    def as_truth(self) -> tuple["Instances", Size, str]:
        """What `read_truth` returns."""
        parts = (tensor.contiguous().numpy().ravel().data for tensor in (self.runs.table, self.labels, self.crowd))
        return self, self.runs.size, digest(str(self.runs.size), *parts)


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


def image_id_of(entry: Item | Sample) -> Id:
    """The name of an image in a COCO results file: its id in the annotations, else the sample's id."""
    found = entry.image_id if isinstance(entry, CocoItem | InstanceSample) else as_id(entry.id)
    return entry.id if found is None else found


class InstanceData(SegmentationData):
    """A dataset whose `read_truth` gives `Instances`. Its `labels.values` are the category ids."""

    task = "instance"
    only_split: str | None = None
    """Set where the dataset has files for no other."""
    unscored_categories: Mapping[Id, str] = {}
    """Categories of the dataset that this choice of images leaves out."""

    def __init__(self) -> None:
        super().__init__()
        self.known_images: set[Id] = set()
        """Also those that a limit, a hold-out or a filter leaves out. A results file may cover them."""

    def _listed(self, split: str) -> list[Item]:
        if self.only_split not in (None, split):
            others = " Its val is held out of that." if self.holds_out else ""
            raise UserError(f"{self.name} has only a {self.only_split} split.{others} Leave out dataset.split.")
        items = super()._listed(split)
        self.known_images.update(map(image_id_of, items))
        return items

    def scoring(self, split: Split) -> dict[str, Any]:
        return {"object_size": "mask"}

    def load(self, item: Item, with_image: bool = True) -> Sample:
        return InstanceSample(**vars(super().load(item, with_image)), image_id=image_id_of(item))
