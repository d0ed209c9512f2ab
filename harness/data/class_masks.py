"""Instance data as semantic data: `dataset.task=semantic`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..errors import UserError, require_choice
from ..labels import MAX_VALUE, LabelSpace
from ..log import collect_warnings, warn
from .base import SegmentationData, semantic_truth
from .formats.class_files import is_background
from .instances import InstanceData
from .options import DataOptions
from .sample import Item, Size, Source, Split

_WARNINGS_OF_OBJECTS = ("box_areas", "many_crowds")


class ClassMasks(SegmentationData):
    """The objects of an instance dataset, painted onto a background class.

    Where objects overlap, the `last` in the file is in front, or the `smallest`. A crowd has its class, behind them.
    """

    def __init__(self, objects: InstanceData, overlap: str = "last") -> None:
        super().__init__()
        if not isinstance(objects, InstanceData):
            raise UserError(f"ClassMasks takes instance data such as CocoData, not a {type(objects).__name__}.")
        require_choice("dataset.overlap", overlap, ["last", "smallest"])
        self._objects, self._overlap = objects, overlap
        self.name, self.root = objects.name, objects.root
        self.own_splits, self.default_split = objects.own_splits, objects.default_split
        self.default_group, self.lists_locally = objects.default_group, objects.lists_locally

    @property
    def options(self) -> DataOptions:
        return self._objects.options

    @options.setter
    def options(self, options: DataOptions) -> None:
        self._objects.options = options

    @cached_property
    def labels(self) -> LabelSpace:  # type: ignore[override]
        """The background has the value 0. The others keep their category ids if those can be mask values."""
        categories = self._objects.labels
        background = next(filter(is_background, categories.names), self._objects.background_name)
        ids = {
            name: value for name, value in zip(categories.names, categories.values, strict=True) if name != background
        }
        keeps_ids = all(isinstance(value, int) and 0 < value <= MAX_VALUE for value in ids.values())
        values = [0, *(ids.values() if keeps_ids else range(1, len(ids) + 1))]
        return LabelSpace.of([background, *ids], values, ignore=[] if 255 in values else [255])

    @cached_property
    def _class_of_layer(self) -> list[int]:
        """The class index for each label of `read_layers`."""
        index_of = {name: index for index, name in enumerate(self.labels.names)}
        return [*(index_of[name] for name in self._objects.labels.names), 0, self.labels.void]

    def prepare_data(self) -> None:
        self._objects.prepare_data()
        super().prepare_data()

    def list_items(self, split: str) -> list[Item]:
        self._objects.require_split(split)
        return self._objects.list_items(split)

    def read_truth(self, source: Source, image_size: Size | None) -> tuple[torch.Tensor, Size, str]:
        layers = self._objects.read_layers(source, image_size)
        mask_indices, columns, tops, bottoms = layers.runs.table.numpy()
        height_in_stack = -layers.runs.areas().numpy() if self._overlap == "smallest" else np.arange(len(layers))
        back_to_front = np.lexsort((height_in_stack[mask_indices], ~layers.crowd.numpy()[mask_indices]))
        classes = np.take(self._class_of_layer, layers.labels.numpy())[mask_indices]
        transposed = np.zeros(layers.runs.size[::-1], np.uint8 if self.labels.void < 255 else np.int16)
        for column, top, bottom, index in np.stack([columns, tops, bottoms, classes], axis=1)[back_to_front].tolist():
            transposed[column, top:bottom] = index
        return semantic_truth(np.ascontiguousarray(transposed.T))

    def sample_aliases(self, item: Item) -> list[str]:
        return self._objects.sample_aliases(item)

    def unused_settings(self) -> Iterable[str]:
        return self._objects.unused_settings()

    def scoring(self, split: Split) -> dict[str, Any]:
        settings = {key: value for key, value in self._objects.scoring(split).items() if key != "object_size"}
        return {"class_masks": {**settings, "overlap": self._overlap}}

    def warn_of_departures(self, split: Split) -> None:
        with collect_warnings(apart=[]) as warnings:
            self._objects.warn_of_departures(split)
        for warning in warnings:
            if warning.code not in _WARNINGS_OF_OBJECTS:
                warn(warning.code, warning.text)
