"""Runs any torchmetrics metric beside the harness's own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from ..data.sample import Sample
from ..errors import UserError, require_choice
from ..labels import LabelSpace
from .base import MetricCallback, SampleOutput

INPUTS = ("labels", "probabilities", "maps")
State = dict[str, Any]


class TorchMetric(MetricCallback):
    """Feeds a metric one image at a time. It keeps its own state, so it has no records.

    `inputs` says what the metric is given:

    - `labels`: the class indices of the scored pixels, flat. A prediction of the ignored value is one more
      class, so that it counts as a miss.
    - `probabilities`: (pixels, classes) against the same flat truth.
    - `maps`: one-hot (1, classes, H, W), empty on ignored pixels, as `torchmetrics.segmentation` takes them.
    """

    def __init__(self, name: str, metric: Any, labels: LabelSpace, inputs: str = "labels") -> None:
        require_choice(f"metrics.extra.{name}.inputs", inputs, INPUTS)
        self.name, self.metric, self.labels, self.inputs = name, metric, labels, inputs
        self.needs = frozenset({"probabilities"} & {inputs})
        self._updated = False
        # Ranks see different numbers of images, even none, so states are merged once, by `result`.
        for part in self._parts().values():
            part.sync_on_compute = part._to_sync = False

    def _parts(self) -> dict[str, Metric]:
        """The metric, and those that it wraps."""
        return {name: part for name, part in self.metric.named_modules() if isinstance(part, Metric)}

    @staticmethod
    def class_arguments(labels: LabelSpace, inputs: str) -> dict[str, int]:
        """What a metric's constructor must be told of the classes."""
        if inputs == "labels" and labels.ignored:
            return {"num_classes": labels.void + 1, "ignore_index": labels.void}
        return {"num_classes": len(labels)}

    def settings(self) -> dict[str, Any]:
        return {self.name: {"metric": type(self.metric).__name__, "inputs": self.inputs}}

    def _arguments(self, sample: Sample, prediction: Any) -> tuple[Tensor, Tensor]:
        scored = sample.truth != self.labels.void
        if self.inputs == "maps":
            classes = torch.arange(len(self.labels), device=scored.device)[None, :, None, None]
            return ((prediction.labels == classes) & scored).long(), (sample.truth == classes).long()
        if self.inputs == "probabilities":
            return prediction.probabilities[:, scored].T, sample.truth[scored].long()
        return prediction.labels[scored].long(), sample.truth[scored].long()

    def add_to(self, batch: Sequence[SampleOutput]) -> None:
        for output in batch:
            predicted, truth = self._arguments(output.sample, output.prediction)
            try:
                if truth.numel():
                    self.metric.to(truth.device).update(predicted, truth)
                    self._updated = True
            except (RuntimeError, ValueError, TypeError) as error:
                raise UserError(
                    f"metrics.extra.{self.name} refused {output.sample.id}: {error}\n"
                    f"Check its arguments, and its `inputs` ({', '.join(INPUTS)})."
                ) from error

    def state(self) -> dict[str, State] | None:
        """This rank's share, or None if it saw no image."""
        self.metric.cpu()
        return {name: part.metric_state for name, part in self._parts().items()} if self._updated else None

    def result(self, states: Sequence[dict[str, State] | None]) -> dict[str, Any]:
        """Merge the ranks' states, and compute the metric."""
        shares = [state for state in states if state is not None]
        if not shares:
            return {self.name: None}
        for name, part in self._parts().items():
            _set_merged_state(part, [share[name] for share in shares])
        return _named(self.name, self.metric.compute())


def _set_merged_state(metric: Metric, shares: Sequence[State]) -> None:
    """By the metric's own reductions, as DDP would.

    `Metric.merge_state` refuses a metric that leaves `full_state_update` unset, as most users' own do, and merges
    only pairs, which goes wrong for a mean and for a stacked state.
    """
    for key, reduce in metric._reductions.items():
        values = [share[key] for share in shares]
        if len(values) == 1:
            setattr(metric, key, values[0])
            continue
        merged = [part for parts in values for part in parts] if isinstance(values[0], list) else torch.stack(values)
        setattr(metric, key, reduce(merged) if callable(reduce) else merged)
    metric._update_count, metric._computed = 1, None


def _named(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: number for part, inner in parts for key, number in _named(f"{name}_{part}", inner).items()}
    return {name: value.tolist() if isinstance(value, Tensor) else value}
