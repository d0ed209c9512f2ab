"""The LightningModule that evaluates, and the loading that feeds it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule

from ..data.base import SegmentationData
from ..data.formats.tiff import read_grid
from ..data.remarks import collect_remarks
from ..data.sample import Item, Sample, each_file_read_once
from ..errors import UserError, format_list
from ..failures import is_out_of_memory
from ..files import digest
from ..inference.predictor import Predictor, SavedPredictions
from ..log import note
from ..metrics.base import SampleOutput
from ..schema import Record
from ..transforms.base import Transform


@dataclass(frozen=True)
class SampleReader:
    """Reads all that one sample needs. It runs in the loader's workers."""

    data: SegmentationData
    saved: SavedPredictions | None = None
    """Saved predictions are read in place of the images."""
    metrics_read_images: bool = False
    in_order: ClassVar[bool] = True
    """Whether batches must arrive in the split's order, so that a fast worker waits for a slow one."""

    @property
    def reads_images(self) -> bool:
        return self.saved is None or self.metrics_read_images

    def file_digests(self, item: Item) -> dict[str, str]:
        """Digests of the files behind a record, so that a resumed run can check them without decoding."""
        sources = {"image": item.image if self.reads_images else None, "truth_file": item.truth}
        sources |= self.data.scoring_files(item)
        digests = {name: item.digest_of(source) for name, source in sources.items() if source is not None}
        if self.saved is not None:
            digests["prediction"] = digest(self.saved.content(item))
        return digests

    def digest_scenes(self, items: Sequence[Item]) -> None:
        """Digest each scene's files before the loader starts, or each of its workers would read them whole."""
        for item in {item.window.scene.id: item for item in items if item.window}.values():
            self.file_digests(item)

    def __call__(self, item: Item) -> Sample:
        with each_file_read_once(), collect_remarks() as remarks:
            sample = self.data.load_for_scoring(item, self.reads_images)
            sample.digests |= self.file_digests(item)
            if self.saved is not None:
                sample.saved = self.saved.read(item, sample)
            sample.grid = item.window.grid if item.window else read_grid(item.image) or read_grid(item.truth)
        sample.remarks = remarks
        return sample


@dataclass
class RecordedSample(Sample):
    """What is left of a sample whose record the loader has made."""

    encoded_record: bytes = field(kw_only=True)
    """As the journal holds it, which passes between processes at no cost."""


def _begin_record(sample: Sample) -> Record:
    record: Record = {"id": sample.id, "tags": dict(sample.tags), "digests": sample.digests}
    if sample.remarks:
        record["file_remarks"] = sample.remarks
    return record


def predict_batch(predictor: Predictor, batch: Sequence[Sample]) -> list[SampleOutput]:
    """Predict, and begin each sample's record."""
    predictions = predictor.predict(batch) if batch else []
    return [
        SampleOutput(sample.without_margins(), prediction, _begin_record(sample))
        for sample, prediction in zip(batch, predictions, strict=True)
    ]


def predict_within_memory(predictor: Predictor, batch: Sequence[Sample], shrink: bool) -> list[SampleOutput]:
    """With `shrink`, halve the predictor's batch for as long as the device runs out of memory."""
    while True:
        try:
            return predict_batch(predictor, batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        size = predictor.batch_size
        if size == 1 or not shrink:
            advice = predictor.memory_advice if size == 1 else "Try batch_size=auto."
            raise UserError(
                f"The device ran out of memory on {format_list(sample.id for sample in batch)}, at batch size {size}. "
                f"{advice}"
            )
        predictor.batch_size = size // 2
        torch.cuda.empty_cache()
        note(f"The device ran out of memory, so the batch size is now {size // 2}.")


def to_device(batch: Sequence[Sample], device: torch.device) -> list[Sample]:
    return [sample.to(device, non_blocking=device.type == "cuda") for sample in batch]


def starvation_advice(seconds: Mapping[str, float], workers: int) -> str | None:
    """Advice, if the model spent much of a run of some length waiting for the loader."""
    total = sum(seconds.values())
    if total < 20 or seconds["data"] < total / 3:
        return None
    return (
        f"The model waited for data {seconds['data'] / total:.0%} of the time. "
        f"Raise num_workers, which was {workers}, or move the data to a faster disk."
    )


class EvaluationModule(LightningModule):
    """Predicts. The metric callbacks then fill in the records."""

    def __init__(self, predictor: Predictor, shrink: bool = False, transform: Transform | None = None) -> None:
        super().__init__()
        self.predictor, self.shrink, self.transform = predictor, shrink, transform
        self.seconds = {"data": 0.0, "model": 0.0, "scoring": 0.0}
        self._since = 0.0

    def _lap(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[phase] = self.seconds.get(phase, 0.0) + now - self._since
        self._since = now

    def on_test_start(self) -> None:
        self._since = time.perf_counter()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> list[Sample]:
        return to_device(batch, device)

    def test_step(self, batch: list[Sample], batch_idx: int) -> Any:
        self._lap("data")
        if recorded := [sample for sample in batch if isinstance(sample, RecordedSample)]:
            return [SampleOutput(sample, None, _begin_record(sample)) for sample in recorded]
        return self._predict(batch, self.transform)

    def predict_again(self, batch: Sequence[Sample], transform: Transform) -> list[SampleOutput]:
        """For a callback: the batch under another transform, at the run's precision."""
        self._lap("scoring")
        with self.trainer.precision_plugin.test_step_context():
            return self._predict(batch, transform)

    def _predict(self, batch: Sequence[Sample], transform: Transform | None) -> list[SampleOutput]:
        if transform is not None:
            batch = [transform(sample) for sample in batch]
            self._lap("transform")
        outputs = predict_within_memory(self.predictor, batch, self.shrink)
        self._lap("model")
        return outputs

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self._lap("scoring")
