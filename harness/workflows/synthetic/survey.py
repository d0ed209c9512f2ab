"""The distribution check's measurements of each image, as a predictor for the evaluation loop."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from ...data.base import SegmentationData
from ...data.sample import Sample
from ...data.synthetic import ID_PREFIX
from ...inference.predictor import Predictor
from ...metrics.appearance import colour, outline_contrast, signature
from ...metrics.confusion import Confusion
from .survey_record import SurveyRecord


class Surveyor(Predictor):
    """Measures every image. Training images also get features, and synthetic and held-out ones are judged."""

    def __init__(self, data: SegmentationData, features: Predictor, judge: Predictor | None) -> None:
        super().__init__()
        self.data, self.features, self.judge = data, features, judge

    def predict(self, samples: Sequence[Sample]) -> list[SurveyRecord]:
        records = [self._measure(sample) for sample in samples]
        for index, vector in self._predict_roles(self.features, samples, ("synthetic", "real")).items():
            records[index]["features"] = vector
        if self.judge is not None:
            for index, prediction in self._predict_roles(self.judge, samples, ("synthetic", "held_out")).items():
                records[index]["confusion"] = Confusion(self.data.scored_labels).record(samples[index], prediction)
        return records

    def _predict_roles(self, predictor: Predictor, samples: Sequence[Sample], roles: Sequence[str]) -> dict[int, Any]:
        """The predictions for the samples in these roles, by their place in the batch."""
        chosen = {index: sample for index, sample in enumerate(samples) if sample.tags["role"] in roles}
        predictor.batch_size = self.batch_size
        if not chosen:
            return {}
        predictions = predictor.predict(list(chosen.values()))
        return dict(zip(chosen, predictions, strict=True))

    def _measure(self, sample: Sample) -> SurveyRecord:
        assert sample.image is not None
        with torch.autocast(sample.image.device.type, enabled=False):
            record = SurveyRecord(
                id=sample.id.removeprefix(ID_PREFIX),
                split=sample.tags["split"],
                role=sample.tags["role"],
                domain=sample.tags.get("domain"),
                file=sample.digests["image"],
                signature=signature(sample.picture()),
            )
            if sample.truth is not None:
                void = self.data.scored_labels.void
                record["pixels"] = torch.bincount(sample.truth.flatten(), minlength=void)[:void].tolist()
                record["colour"] = colour(sample.rgb(), sample.truth != void)
                record["outline"] = outline_contrast(sample.picture(), sample.truth, void)
        return record


class SurveyCollector(Callback):
    def __init__(self) -> None:
        self.records: list[SurveyRecord] = []

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.records += [output.prediction for output in outputs]
