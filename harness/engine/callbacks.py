"""What happens to each batch once the metrics have seen it."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from ..data.sample import Item, Sample
from ..results.journal import Journal
from ..schema import Record, Results
from ..tasks.task import Task
from .module import RecordedSample

if TYPE_CHECKING:
    from .plan import Evaluation


def progress_bar(total: int, done: int, description: str, unit: str, shown: bool) -> "tqdm[Any]":
    """In a log file it writes twice a minute, not ten times a second."""
    interval = 0.1 if sys.stderr.isatty() else 30
    options = {"mininterval": interval, "maxinterval": max(interval, 10), "dynamic_ncols": True}
    return tqdm(total=total, initial=done, desc=description, unit=unit, disable=not shown, **options)


class ImageProgress(Callback):
    """Ranks do not talk between batches, so the pace of rank 0 stands for all."""

    def __init__(self, bar: "tqdm[Any]") -> None:
        self.bar = bar

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.bar.update(min(len(outputs) * trainer.world_size, self.bar.total - self.bar.n))

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.update(self.bar.total - self.bar.n)


class PredictionWriter(Callback):
    """Saves each prediction, and only then journals its record: a record says that the sample is done."""

    def __init__(self, journal: Journal, task: Task, predictions: Path | None) -> None:
        self.journal, self.task, self.predictions = journal, task, predictions

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        for output in outputs:
            if self.predictions is not None:
                self.task.save_prediction(self.predictions, output)
            sample = output.sample
            self.journal.add(sample.encoded_record if isinstance(sample, RecordedSample) else output.record)


class Companion(Callback):
    """Shares an evaluation's decoded images, its ranks and its folder.

    Its hooks run before a sample's record is journalled, so a record says that the companion has done the sample too.
    """

    activity = "Scoring"
    """What the progress bar says."""

    def identity(self) -> Any:
        """The settings that a resumed run must find unchanged, as plain data."""
        return None

    def begin(self, scored_ids: set[str]) -> set[str]:
        """On rank 0: those of the samples of earlier attempts that need not be done again."""
        return scored_ids

    def batches(self, loader: Iterable[list[Sample]]) -> Iterable[list[Sample]]:
        """What the model is given of this rank's batches. The result has their length."""
        return loader

    def gather(self) -> None:
        """On every rank, after the pass."""

    def records_of(self, items: Sequence[Item], records_by_id: Mapping[str, Record]) -> list[Record]:
        """On rank 0: the run's records. Each item has one, unless `batches` has left it out."""
        return [records_by_id[item.id] for item in items]

    def finish(self, evaluation: "Evaluation", results: Results) -> None:
        """On rank 0, just before results.json marks the folder as finished."""
