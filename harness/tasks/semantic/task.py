"""Semantic segmentation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...data.formats.masks import write_class_mask
from ...errors import UserError, format_list
from ...inference.channels import LabelMismatch, match_channels
from ...inference.model import LoadedModel
from ...inference.predictor import Predictor
from ...inference.protocol import Inference
from ...inference.saved_masks import SavedMaskPredictor, SavedMasks
from ...inference.semantic import SemanticPredictor
from ...metrics.base import MetricCallback, SampleOutput
from ...metrics.confusion import Confusion
from ...results.examples import pick_examples, save_pictures, thumbnail
from ...schema import Record
from ...scores.summary import Summary
from ..task import PredictAgain, Task, prediction_path


class SemanticTask(Task):
    def metrics(self) -> list[MetricCallback]:
        return [Confusion(self.data.labels)]

    def predictor(self, model: LoadedModel, inference: Inference, needs: frozenset[str]) -> Predictor:
        if model.is_live:
            model.check_contract()
            return SemanticPredictor(model.module, self.data.labels, inference, needs)
        if needs:
            raise UserError(
                f"A metric needs the model's {format_list(needs)}, which saved masks do not hold. Leave it out."
            )
        return SavedMaskPredictor(SavedMasks(model.module.path, self.data, model.module.resize))

    def unused_settings(self) -> dict[str, str]:
        return {**super().unused_settings(), "model.class_map": "only instance models take a class map"}

    def describe(self, model: LoadedModel) -> dict[str, Any]:
        names, pixels = self.data.labels.names, model.card.get("train_pixels") or {}
        known = {"train_pixels": [pixels[name] for name in names]} if set(pixels) == set(names) else {}
        return {**super().describe(model), **known}

    def head_mismatch(self, outputs: Sequence[str | None]) -> str | None:
        try:
            match_channels(outputs, self.data.labels)
        except LabelMismatch as error:
            return str(error)
        return None

    def save_prediction(self, folder: Path, scored: SampleOutput) -> None:
        path = prediction_path(folder, scored.sample.id, ".png")
        write_class_mask(path, scored.prediction.labels.cpu().numpy(), self.data.labels)

    def save_examples(
        self, folder: Path, records: Sequence[Record], summary: Summary, each: int, again: PredictAgain
    ) -> list[dict[str, Any]]:
        examples = []
        for number, (rank, index) in enumerate(pick_examples(summary.image_scores, each)):
            scored = again(records[index]["id"])
            parts = {"truth": scored.sample.truth, "prediction": scored.prediction.labels}
            if scored.sample.image is not None:
                parts["image"] = scored.sample.image.permute(1, 2, 0)
            pictures = {name: thumbnail(part.cpu().numpy()) for name, part in parts.items()}
            files = save_pictures(folder, str(number), pictures)
            examples.append(
                {"id": scored.sample.id, "rank": rank, "score": summary.image_scores[index], "files": files}
            )
        return examples
