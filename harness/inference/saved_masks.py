"""Semantic predictions that another tool wrote: one mask per sample, by default in the dataset's own values."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..class_maps import ClassMap
from ..data.alignment import check_alignment
from ..data.base import SegmentationData
from ..data.formats.grid import Window
from ..data.formats.images import read_size
from ..data.listing import existing_folder
from ..data.sample import File, Item, Sample, Size, size_text
from ..data.scenes import warn_of_slow_files, whole_scenes
from ..errors import UserError
from ..labels import UnknownValues
from .encodings import Encoding, MaskReader, encoded_labels, encoding_advice, warn_of_likelier_encoding
from .mask_pairing import MaskPairing
from .predictor import SavedPredictions
from .semantic import SemanticPrediction


def _require_sizes(scene_sizes: Mapping[File, Size]) -> None:
    for file, scene_size in scene_sizes.items():
        if (size := read_size(file)) != scene_size:
            raise UserError(
                f"{file} is {size_text(size)}, but its scene is {size_text(scene_size)} (height x width), and under "
                "dataset.window model.resize does not apply. Resample it, as `rio warp --like` does."
            )


class SavedMasks(SavedPredictions):
    def __init__(
        self,
        path: str,
        data: SegmentationData,
        resize: bool = False,
        encoding: Encoding | None = None,
        class_map: ClassMap | None = None,
    ) -> None:
        super().__init__()
        self.folder = existing_folder(path, "model.path")
        self.resize = resize
        self._data, self._encoding, self._class_map = data, encoding, class_map
        self._paths: dict[str, Path] = {}

    def check(self, items: Sequence[Item]) -> None:
        data = self._data
        by_scene = MaskPairing(self.folder, data).pair(whole_scenes(items))
        self._paths = {item.id: by_scene[item.window.scene.id if item.window else item.id] for item in items}
        if data.options.window:
            sizes = {File(self._paths[item.id]): item.window.scene.size for item in items if item.window}
            _require_sizes(sizes)
            warn_of_slow_files(sizes.items(), data.options.window)
        if self._encoding is not None:
            labels = encoded_labels(data, self._encoding)
        elif self._class_map:
            labels = data.labels
        else:
            labels = data.prediction_labels([File(path) for path in by_scene.values()])
            warn_of_likelier_encoding(data, labels, [(item, File(self._paths[item.id])) for item in items])
        self._reader = MaskReader.of(labels, data.mapping_to_scored, self._class_map)

    def content(self, item: Item) -> bytes:
        file = File(self._paths[item.id])
        return item.digest_of(file).encode() if item.window else file.read()

    def read(self, item: Item, sample: Sample) -> torch.Tensor:
        file = File(self._paths[item.id])
        check_alignment(file, [item.truth, item.image], self._data.options.check_grids)
        indices = self._indices(file, item.window.area if item.window else None)
        mask = self._fitted(torch.from_numpy(indices), file, sample)
        if self._encoding is None and not self._class_map:
            self._data.inspect_saved_mask(sample, file, mask)
        return mask

    def _indices(self, file: File, window: Window | None) -> np.ndarray:
        try:
            return self._reader.read(file, self._data.options, window)
        except UnknownValues as error:
            raise UserError(f"{error.fault} {encoding_advice(self._data, file, window)}") from error

    def _fitted(self, mask: torch.Tensor, file: File, sample: Sample) -> torch.Tensor:
        """The mask at the size of the sample's labels."""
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
        description: dict[str, Any] = {"inference": {"mode": "saved", "resize": self.resize}}
        if self._encoding is not None:
            description["inference"]["encoding"] = self._encoding
        if self._class_map:
            description["class_map"] = self._class_map
        return description

    def predict(self, samples: Sequence[Sample]) -> list[SemanticPrediction]:
        return [SemanticPrediction(sample.saved) for sample in samples]
