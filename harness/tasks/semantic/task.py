"""Semantic segmentation."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...class_maps import class_map_text
from ...contract import output_names
from ...data.formats.masks import write_class_geotiff, write_class_mask
from ...data.mosaic import join_windows, save_window
from ...data.sample import Sample
from ...data.windows import SceneWindow
from ...errors import UserError, format_list
from ...inference.channels import Channels, LabelMismatch, match_outputs
from ...inference.model import LoadedModel
from ...inference.predictor import Predictor
from ...inference.protocol import InferenceSettings
from ...inference.saved_masks import SavedMasks
from ...inference.semantic import SemanticPrediction, SemanticPredictor
from ...inference.windows import WindowPredictor
from ...log import warn
from ...metrics.base import MetricCallback, SampleOutput
from ...metrics.confusion import Confusion
from ...metrics.object_hits import ObjectHits
from ...results.examples import Example, pick_examples, save_pictures, thumbnail
from ...schema import CheckpointMetadata, Record
from ...scores.summary import Summary
from ..objective import Loss, Objective
from ..task import PredictAgain, Task, prediction_path
from .objective import SemanticObjective
from .tally import PixelTally


class SemanticTask(Task):
    tally = PixelTally

    def metrics(self) -> list[MetricCallback]:
        data = self.data
        metrics: list[MetricCallback] = [Confusion(data.scored_labels)]
        if data.object_categories and not data.mapping_to_scored.moves_pixels:
            metrics.append(ObjectHits(data.labels, data.object_categories))
        return metrics

    def predictor(self, model: LoadedModel, inference: InferenceSettings, needs: frozenset[str]) -> Predictor:
        if model.is_live:
            model.check_contract()
            predictor = WindowPredictor if self.data.options.window else SemanticPredictor
            return predictor(model.module, self.data.scored_labels, inference, needs, self._channels(model))
        files = model.module
        files.warn_of_unused(["background", "binary"], "it applies to the id masks of instances")
        return SavedMasks(files.path, self.data, files.resize, files.encoding, model.class_map, files.scores, needs)

    def _channels(self, model: LoadedModel) -> Channels:
        mapping, outputs = self.data.mapping_to_scored, output_names(model.module)
        trained_map = model.metadata.get("class_map")
        if not trained_map or model.class_map:
            return match_outputs(outputs, mapping, model.class_map)
        fact = f"These weights were trained with {shlex.quote(f'dataset.class_map={trained_map}')}."
        try:
            channels = match_outputs(outputs, mapping)
        except LabelMismatch as error:
            raise LabelMismatch(f"{error} {fact}") from error
        if model.metadata.get("dataset") == self.data.name and trained_map != class_map_text(mapping.labels):
            warn("other_class_map", f"{fact} This run scores them with a different dataset.class_map, or none.")
        return channels

    def describe(self, model: LoadedModel) -> dict[str, Any]:
        mapping, pixels = self.data.mapping_to_scored, model.metadata.get("train_pixels") or {}
        description: dict[str, Any] = {"labels": mapping.labels.describe()}
        if set(pixels) == set(mapping.labels.names):
            description["train_pixels"] = [pixels[name] for name in mapping.labels.names]
        elif set(pixels) == set(mapping.source.names):
            description["train_pixels"] = mapping.add_up([pixels[name] for name in mapping.source.names])
        return description

    def head_classes(self) -> list[str]:
        return self.data.scored_labels.outputs

    def head_mismatch(self, outputs: Sequence[str | None]) -> str | None:
        labels = self.data.scored_labels
        try:
            channels = match_outputs(outputs, self.data.mapping_to_scored)
        except LabelMismatch as error:
            return str(error)
        if not channels.has_one_for_each(labels):
            return f"Training needs one output for each class of dataset.class_map: {format_list(labels.names)}."
        return None

    def objective(self, model: LoadedModel, loss: Loss, class_amounts: np.ndarray) -> Objective:
        return SemanticObjective(model.module, self.data, loss, class_amounts)

    def describe_training(self, class_amounts: np.ndarray) -> CheckpointMetadata:
        labels = self.data.scored_labels
        metadata: CheckpointMetadata = {"train_pixels": dict(zip(labels.names, class_amounts.tolist(), strict=True))}
        if labels.class_map:
            metadata["class_map"] = class_map_text(labels)
        return metadata

    def save_prediction(self, folder: Path, output: SampleOutput) -> None:
        indices, labels = output.prediction.labels.cpu().numpy(), self.data.scored_labels
        if output.sample.window is not None:
            save_window(folder, output.sample.window, indices, labels)
            return
        grid = output.sample.grid
        if grid is not None and grid.size == indices.shape:
            write_class_geotiff(prediction_path(folder, output.sample.id, ".tif"), indices, labels, grid)
            return
        path = prediction_path(folder, output.sample.id, ".png")
        if not labels.ignored and (indices == labels.void).any():
            raise UserError(
                f"Cannot write {path}: some pixels are predicted as no class, and the dataset has no ignored value to "
                "write for them. Give it one with dataset.ignore, or give every output a class."
            )
        write_class_mask(path, indices, labels)

    def join_windows(self, folder: Path, windows: Sequence[SceneWindow]) -> None:
        join_windows(folder, windows, self.data.scored_labels, lambda scene: prediction_path(folder, scene, ".tif"))

    def pack_prediction(self, output: SampleOutput) -> dict[str, torch.Tensor]:
        """The labels at the size of their thumbnail."""
        # The metrics are done with them, and `save_prediction` need not copy them from the device again.
        output.prediction = replace(output.prediction, labels=output.prediction.labels.cpu())
        return {"labels": torch.from_numpy(np.array(thumbnail(output.prediction.labels.numpy())))}

    def unpack_prediction(self, tensors: Mapping[str, torch.Tensor], sample: Sample) -> SemanticPrediction:
        return SemanticPrediction(tensors["labels"])

    def save_examples(
        self,
        folder: Path,
        records: Sequence[Record],
        summary: Summary,
        examples_per_group: int,
        predict_again: PredictAgain,
    ) -> list[Example]:
        examples: list[Example] = []
        for number, (rank, index) in enumerate(pick_examples(summary.image_scores, examples_per_group)):
            output = predict_again(records[index]["id"])
            layers = {"truth": output.sample.truth, "prediction": output.prediction.labels}
            if output.sample.image is not None:
                layers["image"] = output.sample.picture().permute(1, 2, 0)
            pictures = {name: thumbnail(layer.cpu().numpy()) for name, layer in layers.items()}
            files = save_pictures(folder, str(number), pictures)
            examples.append(
                {"id": output.sample.id, "rank": rank, "score": summary.image_scores[index], "files": files}
            )
        return examples
