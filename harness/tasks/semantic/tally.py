"""The pixels of each class in a predicted mask."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ...data.ade20k import ADE20K
from ...data.cityscapes import Cityscapes
from ...data.coralscapes import Coralscapes
from ...data.formats.masks import MASK_EXTENSIONS
from ...data.inputs import InputData
from ...data.isprs import Potsdam
from ...data.listing import existing_folder, files_by_id
from ...data.loveda import LoveDA
from ...data.sample import File, Item
from ...data.voc import PascalVOC
from ...errors import UserError
from ...inference.predictor import Predictor
from ...inference.semantic import SemanticPrediction, SemanticPredictor
from ...metrics.base import SampleOutput
from ...render.overlays import overlay
from ..tally import Counts, Tally, pair_labels


class PixelTally(Tally):
    counts_objects = False
    benchmarks = (Coralscapes, LoveDA, Cityscapes, ADE20K, PascalVOC, Potsdam)

    @classmethod
    def takes_output(cls, output: object) -> bool:
        return isinstance(output, torch.Tensor)

    def prepare(self, predictor: Predictor) -> None:
        assert isinstance(predictor, SemanticPredictor)
        predictor.rates_images = True

    def _sums(self, indices: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Of each class. Pixels without one are in no sum."""
        flat_weights = None if weights is None else weights.ravel()
        return np.bincount(indices.ravel(), flat_weights, self.labels.void + 1)[:-1]

    def count(self, output: SampleOutput, no_data: np.ndarray | None, pixel_areas: np.ndarray | None) -> Counts:
        indices = _void_without_data(output.prediction.labels, no_data, self.labels.void)
        pixels = self._sums(indices)
        confidence = _mean_with_data(output.prediction.coarse_confidence, no_data) if pixels.any() else None
        counts: Counts = {"amounts": pixels.tolist(), "confidence": confidence}
        if pixel_areas is not None:
            counts["square_metres"] = self._sums(indices, pixel_areas).tolist()
        return counts

    def draw(self, photo: np.ndarray, prediction: SemanticPrediction, no_data: np.ndarray | None) -> np.ndarray:
        indices = Image.fromarray(_void_without_data(prediction.labels, no_data, self.labels.void).astype(np.int32))
        shrunk = np.asarray(indices.resize(photo.shape[1::-1], Image.Resampling.NEAREST))
        return overlay(photo, shrunk + 1, [*self.labels.colours, None], fill=0.45, outline=1)

    def count_labels(self, path: Path, items: Sequence[Item]) -> dict[str, list[int]]:
        """A mask is of an image, of a window, or of a whole scene."""
        assert isinstance(self.data, InputData)
        masks = files_by_id(existing_folder(path, "labels"), MASK_EXTENSIONS)
        scenes = [item.window.scene.id for item in items if item.window]
        pairs = pair_labels(path, masks, dict.fromkeys([*(item.id for item in items), *scenes]))
        amounts = {}
        for item in items:
            name = pairs.get(item.id) or (item.window and pairs.get(item.window.scene.id))
            if name and (truth := _read_truth(self.data, item, File(masks[name]), item.id in pairs)) is not None:
                pixels = self._sums(truth)
                # A scene's mask is ignored wherever nobody has labelled yet.
                if pixels.any():
                    amounts[item.id] = pixels.tolist()
        return amounts


def _read_truth(data: InputData, item: Item, mask: File, is_its_own: bool) -> np.ndarray | None:
    """Class indices, void where the image has no data. None if the image is unreadable.

    `is_its_own` is false for the mask of the item's whole scene.
    """
    try:
        image = data.load(item)
        no_data = data.read_no_data(item, image)
    except UserError:
        return None
    if item.window is None or not is_its_own:
        labelled = data.load(replace(item, truth=mask))
    else:
        labelled = data.load(Item(item.id, None, mask))
        if labelled.size != image.size:
            raise UserError(f"{mask} does not have the size of the window {item.id}. Labels are never resized.")
    return _void_without_data(labelled.truth, no_data, data.scored_labels.void)


def _mean_with_data(coarse_map: torch.Tensor, no_data: np.ndarray | None) -> float:
    values = coarse_map.cpu().numpy()
    if no_data is not None:
        values = np.asarray(Image.fromarray(values).resize(no_data.shape[::-1], Image.Resampling.NEAREST))[~no_data]
    return float(values.mean(dtype=np.float64))


def _void_without_data(indices: torch.Tensor, no_data: np.ndarray | None, void: int) -> np.ndarray:
    return indices.cpu().numpy() if no_data is None else np.where(no_data, void, indices.cpu().numpy())
