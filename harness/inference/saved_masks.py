"""Semantic predictions that another tool wrote: one mask per sample, in the dataset's own values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from ..data.base import SegmentationData
from ..data.formats.masks import read_class_mask
from ..data.listing import existing_folder
from ..data.sample import File, Item, Sample, size_text
from ..errors import UserError
from .mask_pairing import MaskPairing
from .predictor import SavedPredictions
from .semantic import SemanticPrediction


class SavedMasks(SavedPredictions):
    def __init__(self, path: str, data: SegmentationData, resize: bool = False) -> None:
        super().__init__()
        self.folder = existing_folder(path, "model.path")
        self.resize = resize
        self._data, self._labels = data, data.labels
        self._paths: dict[str, Path] = {}

    def check(self, items: Sequence[Item]) -> None:
        self._paths = MaskPairing(self.folder, self._data).pair(items)
        self._labels = self._data.prediction_labels([File(path) for path in self._paths.values()])

    def content(self, item: Item) -> bytes:
        return File(self._paths[item.id]).read()

    def read(self, item: Item, sample: Sample) -> torch.Tensor:
        file = File(self._paths[item.id])
        mask = torch.from_numpy(read_class_mask(file, self._labels, self._data.options.palette))
        size = (mask.shape[0], mask.shape[1])
        if sample.size in (None, size):
            return mask
        if not self.resize:
            raise UserError(
                f"{file} is {size_text(size)}, but its labels are {size_text(sample.size)} (height x width). "
                "If it covers the whole image, add model.resize=true to stretch it to that size."
            )
        resized = functional.interpolate(mask[None, None].float(), sample.size, mode="nearest-exact")
        return resized[0, 0].to(mask)

    def describe(self) -> dict[str, Any]:
        return {"inference": {"mode": "saved", "resize": self.resize}}

    def predict(self, samples: Sequence[Sample]) -> list[SemanticPrediction]:
        return [SemanticPrediction(sample.saved) for sample in samples]
