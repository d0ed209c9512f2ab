"""Semantic predictions that another tool wrote: a mask, or an array of class scores, for each sample."""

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
from ..data.formats.tiff import TIFF_EXTENSIONS
from ..data.listing import existing_folder
from ..data.sample import File, Item, Sample, Size, size_text
from ..data.scenes import warn_of_slow_files, whole_scenes
from ..errors import UserError, format_list
from ..files import as_path
from ..labels import UnknownValues
from ..log import warn
from .cpu.allocator import keep_some_freed_memory
from .encodings import Encoding, MaskReader, encoded_labels, encoding_advice, warn_of_likelier_encoding
from .mask_pairing import MaskPairing, mask_files
from .predictor import SavedPredictions
from .saved_scores import ScoreReader, holds_fractions, score_headers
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
        scores: str | None = None,
        needs: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__()
        given = as_path(path)
        self._one_file = given if given.suffix.lower() in TIFF_EXTENSIONS and given.is_file() else None
        self.folder = given.parent if self._one_file else existing_folder(path, "model.path")
        self.resize = resize
        self._data, self._encoding, self._class_map = data, encoding, class_map
        self._score_kind, self._needs = scores, needs
        self._paths: dict[str, Path] = {}
        self._scores: ScoreReader | None = None

    def check(self, items: Sequence[Item]) -> None:
        data = self._data
        scenes = whole_scenes(items)
        by_scene = MaskPairing(self.folder, data, self._files(scenes)).pair(scenes)
        self._paths = {item.id: by_scene[item.window.scene.id if item.window else item.id] for item in items}
        self._scores = self._score_reader(list(by_scene.values()))
        if self._scores:
            return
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

    def _files(self, scenes: Sequence[Item]) -> dict[str, Path]:
        if self._one_file is None:
            return mask_files(self.folder, prefer_arrays=bool(self._needs or self._score_kind))
        if len(scenes) > 1:
            raise UserError(
                f"model.path={self._one_file} is a file, but the split has {len(scenes):,} images. "
                "Give a folder with a mask for each."
            )
        return {scenes[0].id: self._one_file}

    def _score_reader(self, paths: Sequence[Path]) -> ScoreReader | None:
        """None if the files are masks."""
        headers = score_headers(paths, self._score_kind)
        if not headers:
            if self._needs:
                raise UserError(
                    f"A metric needs the model's {format_list(self._needs)}, which saved masks do not hold. Leave it "
                    "out, or save (classes, height, width) probabilities as .npy or .npz."
                )
            if self._score_kind:
                warn("no_effect", f"model.scores has no effect: {self.folder} holds masks, not arrays of scores.")
            return None
        if self._encoding is not None:
            raise UserError(
                f"model.encoding gives the values of masks, but {self.folder} holds class scores. Leave it out. "
                "To give the channels other classes, use model.class_map={0:name,1:other}."
            )
        if self._data.options.window:
            raise UserError(
                f"{self.folder} holds class scores, which are read whole. Leave out dataset.window, or save their "
                "argmax as a tiled GeoTIFF."
            )
        return ScoreReader.of(headers, self._data.mapping_to_scored, self._class_map, self._score_kind, self._needs)

    def content(self, item: Item) -> bytes:
        file = File(self._paths[item.id])
        return item.digest_of(file).encode() if item.window else file.read()

    def read(self, item: Item, sample: Sample) -> torch.Tensor:
        keep_some_freed_memory()  # Here, so that it also acts in a loader's worker, however that was started.
        file = File(self._paths[item.id])
        if self._scores:
            return self._scores.read(file, lambda size: self._scored_size(size, file, sample))
        check_alignment(file, [item.truth, item.image], self._data.options.check_grids)
        indices = self._indices(file, item.window.area if item.window else None)
        mask = self._fitted(torch.from_numpy(indices), file, sample)
        if self._encoding is None and not self._class_map:
            self._data.inspect_saved_mask(sample, file, mask)
        return mask

    def _indices(self, file: File, window: Window | None) -> np.ndarray:
        try:
            return self._reader.read(file, self._data.options, window)
        except UserError as error:
            if holds_fractions(file):
                raise UserError(
                    f"{file} holds one map of values that are not whole numbers. If they are the scores of the "
                    "second of two classes, add model.scores=probabilities or model.scores=logits."
                ) from error
            if isinstance(error, UnknownValues):
                raise UserError(f"{error.fault} {encoding_advice(self._data, file, window)}") from error
            raise

    def _scored_size(self, size: Size, file: File, sample: Sample) -> Size:
        if sample.size not in (None, size) and not self.resize:
            raise UserError(
                f"{file} is {size_text(size)}, but its labels are {size_text(sample.size)} (height x width). "
                "If it covers the whole image, add model.resize=true to stretch it to that size."
            )
        return sample.size or size

    def _fitted(self, mask: torch.Tensor, file: File, sample: Sample) -> torch.Tensor:
        """The mask at the size of the sample's labels."""
        size = self._scored_size((mask.shape[0], mask.shape[1]), file, sample)
        if size == mask.shape:
            return mask
        return functional.interpolate(mask[None, None].float(), size, mode="nearest-exact")[0, 0].to(mask)

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = {"inference": {"mode": "saved", "resize": self.resize}}
        if self._encoding is not None:
            description["inference"]["encoding"] = self._encoding
        if self._score_kind:
            description["inference"]["scores"] = self._score_kind
        if self._class_map:
            description["class_map"] = self._class_map
        return description

    def predict(self, samples: Sequence[Sample]) -> list[SemanticPrediction]:
        decode = self._scores.prediction if self._scores else SemanticPrediction
        return [decode(sample.saved) for sample in samples]
