"""Runs any torchmetrics metric beside the harness's own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..data.sample import Sample
from ..errors import UserError, require_choice
from ..labels import LabelSpace
from .base import MetricCallback, Scored

INPUTS = ("labels", "probabilities", "maps")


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
        # Ranks see different numbers of images, even none, so states are merged once, by `result`.
        metric.sync_on_compute = metric._to_sync = False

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

    def add_to(self, batch: Sequence[Scored]) -> None:
        for scored in batch:
            predicted, truth = self._arguments(scored.sample, scored.prediction)
            try:
                if truth.numel():
                    self.metric.to(truth.device).update(predicted, truth)
            except (RuntimeError, ValueError, TypeError) as error:
                raise UserError(
                    f"metrics.extra.{self.name} refused {scored.sample.id}: {error}\n"
                    f"Check its arguments, and its `inputs` ({', '.join(INPUTS)})."
                ) from error

    def state(self) -> dict[str, Any] | None:
        """This rank's share, or None if it saw no image."""
        return self.metric.cpu().metric_state if self.metric.update_called else None

    def result(self, states: Sequence[dict[str, Any] | None]) -> dict[str, Any]:
        """Merge the ranks' states by the metric's own reductions, and compute it."""
        shares = [state for state in states if state is not None]
        for key, reduce in self.metric._reductions.items() if len(shares) > 1 else ():
            values = [share[key] for share in shares]
            merged = [v for own in values for v in own] if isinstance(values[0], list) else torch.stack(values)
            setattr(self.metric, key, merged if reduce is None else reduce(merged))
        if len(shares) == 1:
            for key, value in shares[0].items():
                setattr(self.metric, key, value)
        self.metric._update_count, self.metric._computed = 1, None
        return _named(self.name, self.metric.compute() if shares else None)


def _named(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: number for part, inner in parts for key, number in _named(f"{name}_{part}", inner).items()}
    return {name: value.tolist() if isinstance(value, Tensor) else value}
