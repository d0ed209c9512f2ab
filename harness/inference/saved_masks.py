"""Semantic predictions that another tool wrote: one mask a sample, in the dataset's own values."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from ..data.base import SegmentationData, size_text
from ..data.listing import existing_folder, files_by_id
from ..data.masks import MASK_EXTENSIONS, read_class_mask
from ..data.metadata import file_stems
from ..data.sample import File, Item, Sample
from ..errors import UserError, count, some
from .predictor import Predictor, SavedPredictions
from .semantic import SemanticPrediction


class SavedMasks(SavedPredictions):
    def __init__(self, path: str, data: SegmentationData, resize: bool = False) -> None:
        self.folder = existing_folder(path, "model.path")
        self.resize = resize
        self._data, self._labels = data, data.labels
        self._by_id = files_by_id(self.folder, MASK_EXTENSIONS)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for key, file in self._by_id.items():
            self._by_stem[key.rpartition("/")[2]].append(file)

    def _candidates(self, item: Item) -> list[Path]:
        """Files at the sample's own path if there are any, else files of its name in any subfolder."""
        folder = item.id[: item.id.rfind("/") + 1]
        stems = list(dict.fromkeys(name.rpartition("/")[2] for name in file_stems(item)))
        exact = [self._by_id[folder + stem] for stem in stems if folder + stem in self._by_id]
        return exact or [file for stem in stems for file in self._by_stem.get(stem, [])]

    def check(self, items: Sequence[Item]) -> None:
        found = {item.id: self._candidates(item) for item in items}
        if missing := [key for key, files in found.items() if not files]:
            raise UserError(
                f"{self.folder} has no prediction for {len(missing):,} of {count(len(items), 'sample')}: "
                f"{some(missing)}. Name each mask like its image, as in {missing[0]}.png."
            )
        owners: dict[Path, str] = {}
        for key, files in found.items():
            if len(files) > 1:
                raise UserError(f"Several files could be the prediction for {key}: {some(files)}. Keep one.")
            if (other := owners.setdefault(files[0], key)) != key:
                raise UserError(f"{files[0]} could belong to {other} or {key}. Use the dataset's subfolders.")
        self._labels = self._data.prediction_labels([File(file) for file in owners])

    def content(self, item: Item) -> bytes:
        return File(self._candidates(item)[0]).read()

    def read(self, item: Item, sample: Sample) -> torch.Tensor:
        file = File(self._candidates(item)[0])
        mask = torch.from_numpy(read_class_mask(file, self._labels, self._data.options.palette))
        size = (mask.shape[0], mask.shape[1])
        if sample.size in (None, size):
            return mask
        if not self.resize:
            raise UserError(
                f"{file} is {size_text(size)}, but its labels are {size_text(sample.size)} (height x width). "
                "If it covers the whole image, add model.resize=true to stretch it to that size."
            )
        return functional.interpolate(mask[None, None].float(), sample.size, mode="nearest-exact")[0, 0].to(mask)


class SavedMaskPredictor(Predictor):
    needs_images = False

    def __init__(self, files: SavedMasks) -> None:
        super().__init__()
        self.files = files

    def describe(self) -> dict[str, Any]:
        return {"inference": {"mode": "saved", "resize": self.files.resize}}

    def predict(self, samples: Sequence[Sample]) -> list[SemanticPrediction]:
        return [SemanticPrediction(sample.saved) for sample in samples]

    def saved_predictions(self) -> SavedMasks:
        return self.files
