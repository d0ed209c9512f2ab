"""The single objects within a class mask, which iIoU weighs by their size."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..errors import UserError, format_list
from ..labels import LabelSpace
from .formats.mask_files import read_mask
from .formats.masks import whole_numbers
from .sample import Sample, Source, size_text

_IDS_PER_CLASS = 1000


@dataclass
class ObjectSample(Sample):
    object_classes: tuple[int, ...] = ()
    """The class index of each object."""
    object_pixels: torch.Tensor | None = None
    """int64 (2, N): the position in the flattened mask of each pixel of an object, and which object it is of."""
    category_only: dict[str, torch.Tensor] | None = None
    """Boolean (H, W) by category: where a saved mask names an ignored label that still counts for that category."""

    def _moved(self, move: Callable[[Any], Any], method: str) -> Sample:
        moved = super()._moved(move, method)
        assert isinstance(moved, ObjectSample)
        category_only = {name: move(mask) for name, mask in (self.category_only or {}).items()}
        return replace(moved, object_pixels=move(self.object_pixels), category_only=category_only)


def with_objects(sample: Sample, source: Source, labels: LabelSpace, countable: Collection[str]) -> ObjectSample:
    """Read a mask that holds 1000 times an object's class value, plus its number. A crowd holds the bare value."""
    ids = whole_numbers(read_mask(source).pixels, source)
    remedy = "Restore the original file, or remove it to score without iIoU."
    if ids.shape != sample.size:
        raise UserError(f"{source} is {size_text(ids.shape)}, but its class mask is {size_text(sample.size)}. {remedy}")
    if ids.dtype.itemsize < 2:
        raise UserError(f"{source} has 8 bits per pixel, which cannot hold instance ids. {remedy}")
    positions = np.flatnonzero(ids > _IDS_PER_CLASS)
    object_ids, owners = np.unique(ids.ravel()[positions], return_inverse=True)
    index_of = labels.index_by_value
    known = {value for value, index in index_of.items() if index == labels.void or labels.names[index] in countable}
    if unknown := [number for number in object_ids.tolist() if number // _IDS_PER_CLASS not in known]:
        raise UserError(
            f"{source} holds {format_list(unknown)}, which are not ids of a class that has instances. {remedy}"
        )
    classes = tuple(index_of[number // _IDS_PER_CLASS] for number in object_ids.tolist())
    pixels = torch.from_numpy(np.stack([positions, owners]))
    return ObjectSample(**vars(sample), object_classes=classes, object_pixels=pixels)
