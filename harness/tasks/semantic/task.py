"""Semantic segmentation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.formats.masks import write_class_mask
from ...errors import UserError, format_list
from ...inference.channels import LabelMismatch, match_channels
from ...inference.model import LoadedModel
from ...inference.predictor import Predictor
from ...inference.protocol import InferenceSettings
from ...inference.saved_masks import SavedMasks
from ...inference.semantic import SemanticPredictor
from ...metrics.base import MetricCallback, SampleOutput
from ...metrics.confusion import Confusion
from ...results.examples import Example, pick_examples, save_pictures, thumbnail
from ...schema import CheckpointMetadata, Record
from ...scores.summary import Summary
from ..objective import Loss, Objective
from ..task import PredictAgain, Task, prediction_path
from .objective import SemanticObjective


class SemanticTask(Task):
    def metrics(self) -> list[MetricCallback]:
        return [Confusion(self.data.labels)]

    def predictor(self, model: LoadedModel, inference: InferenceSettings, needs: frozenset[str]) -> Predictor:
        if model.is_live:
            model.check_contract()
            return SemanticPredictor(model.module, self.data.labels, inference, needs)
        if needs:
            raise UserError(
                f"A metric needs the model's {format_list(needs)}, which saved masks do not hold. Leave it out."
            )
        return SavedMasks(model.module.path, self.data, model.module.resize)

    def unused_settings(self) -> dict[str, str]:
        return {**super().unused_settings(), "model.class_map": "only instance models take a class map"}

    def describe(self, model: LoadedModel) -> dict[str, Any]:
        names, pixels = self.data.labels.names, model.metadata.get("train_pixels") or {}
        description = super().describe(model)
        if set(pixels) == set(names):
            description["train_pixels"] = [pixels[name] for name in names]
        return description

    def head_mismatch(self, outputs: Sequence[str | None]) -> str | None:
        try:
            match_channels(outputs, self.data.labels)
        except LabelMismatch as error:
            return str(error)
        return None

    def objective(self, model: LoadedModel, loss: Loss, class_amounts: np.ndarray) -> Objective:
        return SemanticObjective(model.module, self.data, loss, class_amounts)

    def describe_training(self, class_amounts: np.ndarray) -> CheckpointMetadata:
        return {"train_pixels": dict(zip(self.data.labels.names, class_amounts.tolist(), strict=True))}

    def save_prediction(self, folder: Path, output: SampleOutput) -> None:
        path = prediction_path(folder, output.sample.id, ".png")
        write_class_mask(path, output.prediction.labels.cpu().numpy(), self.data.labels)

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
                layers["image"] = output.sample.image.permute(1, 2, 0)
            pictures = {name: thumbnail(layer.cpu().numpy()) for name, layer in layers.items()}
            files = save_pictures(folder, str(number), pictures)
            examples.append(
                {"id": output.sample.id, "rank": rank, "score": summary.image_scores[index], "files": files}
            )
        return examples
