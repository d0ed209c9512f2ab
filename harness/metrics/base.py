"""The callback that every metric extends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..data.sample import Sample


@dataclass
class SampleOutput:
    """One sample on its way through the metrics."""

    sample: Sample
    prediction: Any
    record: dict[str, Any] = field(default_factory=dict)


class MetricCallback(Callback):
    """Reduces each sample to a small part of its record, on the device where the model ran."""

    name: str
    """The key of this metric's part in a record."""
    needs: frozenset[str] = frozenset()
    """What a semantic prediction must hold besides labels: `confidence`, `probabilities`."""

    def record(self, sample: Sample, prediction: Any) -> Any:
        """Return numbers, lists and dicts that JSON can hold."""
        raise NotImplementedError

    def summarise(self, parts: Sequence[Any]) -> dict[str, float]:
        """Score some samples from what `record` returned. The built-in metrics are read in `scores/`."""
        return {}

    def settings(self) -> dict[str, Any]:
        """Plain options that change the record or its reading. They join `protocol.metrics`."""
        return {}

    @property
    def state_key(self) -> str:
        return f"metric:{self.name}"

    def add_to(self, batch: Sequence[SampleOutput]) -> None:
        for scored in batch:
            scored.record[self.name] = self.record(scored.sample, scored.prediction)

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.add_to(outputs)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.add_to(outputs)
