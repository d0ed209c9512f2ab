"""The callback that every metric extends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..data.base import SegmentationData
from ..data.sample import Sample, Split
from ..schema import MetricInfo, RatioTerm, Record, with_metric_part


@dataclass
class SampleOutput:
    """One sample on its way through the metrics."""

    sample: Sample
    prediction: Any
    record: Record = field(default_factory=lambda: Record(id="", tags={}, digests={}))


class MetricCallback(Callback):
    """Reduces each sample to a small part of its record, on the device where the model ran."""

    name: str
    """The key of this metric's part in a record."""
    needs: frozenset[str] = frozenset()
    """What a semantic prediction must hold besides labels: `confidence`, `probabilities`."""
    reads_image: bool = False
    """Whether `record` needs `sample.image`, which is otherwise not loaded beside saved predictions."""
    runs_in_loader: bool = False
    """Whether, for saved predictions, a copy in a loader's worker may make the records: `record` keeps no state."""
    metric_info: Mapping[str, MetricInfo] = MappingProxyType({})
    """The label, unit and direction of each score. By default, one in [0, 1] is a percentage to maximise."""
    ratios_of_sums: Mapping[str, tuple[RatioTerm, RatioTerm]] = MappingProxyType({})
    """Scores that are one sum over the images divided by another, which need no `summarise` and get paired tests.

    Each term is a key or position in what `record` returns, a list of them to add up, or None to count the images.
    """

    def check_split(self, data: SegmentationData, split: Split) -> None:
        """Refuse, before any image is scored, a split that this metric cannot serve."""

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
        for output in batch:
            output.record = with_metric_part(output.record, self.name, self.record(output.sample, output.prediction))

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.add_to(outputs)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.add_to(outputs)
