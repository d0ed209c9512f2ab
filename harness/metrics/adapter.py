"""Runs any torchmetrics metric beside the harness's own."""

from collections.abc import Sequence
from itertools import chain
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
        self.needs = frozenset({"probabilities"}) if inputs == "probabilities" else frozenset()
        self._updated = False
        # Ranks see different numbers of images, even none, so states are merged once, by `result`.
        for submetric in self._submetrics().values():
            submetric.sync_on_compute = submetric._to_sync = False

    def _submetrics(self) -> dict[str, Metric]:
        """The metric, and those that it wraps."""
        return {name: module for name, module in self.metric.named_modules() if isinstance(module, Metric)}

    @staticmethod
    def class_arguments(labels: LabelSpace, inputs: str) -> dict[str, int]:
        """What a metric's constructor must be told of the classes."""
        if inputs == "labels" and labels.ignored:
            return {"num_classes": labels.void + 1, "ignore_index": labels.void}
        return {"num_classes": len(labels)}

    def settings(self) -> dict[str, Any]:
        return {self.name: {"metric": type(self.metric).__name__, "inputs": self.inputs}}

    def _update_arguments(self, sample: Sample, prediction: Any) -> tuple[Tensor, Tensor]:
        """The prediction and the truth, in the form that `inputs` names."""
        scored = sample.truth != self.labels.void
        if self.inputs == "maps":
            classes = torch.arange(len(self.labels), device=scored.device)[None, :, None, None]
            return ((prediction.labels == classes) & scored).long(), (sample.truth == classes).long()
        if self.inputs == "probabilities":
            return prediction.probabilities[:, scored].T, sample.truth[scored].long()
        return prediction.labels[scored].long(), sample.truth[scored].long()

    def add_to(self, batch: Sequence[SampleOutput]) -> None:
        for output in batch:
            predicted, truth = self._update_arguments(output.sample, output.prediction)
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
        """This rank's state of each submetric, or None if it saw no image."""
        self.metric.cpu()
        if not self._updated:
            return None
        return {name: submetric.metric_state for name, submetric in self._submetrics().items()}

    def result(self, states: Sequence[dict[str, State] | None]) -> dict[str, Any]:
        """Merge the ranks' states, and compute the metric."""
        rank_states = [state for state in states if state is not None]
        if not rank_states:
            return {self.name: None}
        for name, submetric in self._submetrics().items():
            _set_merged_state(submetric, [state[name] for state in rank_states])
        return _flatten_result(self.name, self.metric.compute())


def _set_merged_state(metric: Metric, rank_states: Sequence[State]) -> None:
    """Merge the ranks' states into the metric by its own reductions, as DDP would.

    `Metric.merge_state` refuses a metric that leaves `full_state_update` unset, as most users' own do, and merges
    only pairs, which goes wrong for a mean and for a stacked state.
    """
    for key, reduce in metric._reductions.items():
        values = [state[key] for state in rank_states]
        if len(values) == 1:
            setattr(metric, key, values[0])
            continue
        is_list_state = isinstance(values[0], list)
        gathered = list(chain.from_iterable(values)) if is_list_state else torch.stack(values)
        setattr(metric, key, reduce(gathered) if callable(reduce) else gathered)
    metric._update_count, metric._computed = 1, None


def _flatten_result(name: str, value: Any) -> dict[str, Any]:
    """A metric's result as plain data. Each item of a dict or tuple gets the key `name_key` or `name_position`."""
    if isinstance(value, Tensor):
        return {name: value.tolist()}
    if not isinstance(value, dict | tuple):
        return {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    flat: dict[str, Any] = {}
    for key, item in items:
        flat |= _flatten_result(f"{name}_{key}", item)
    return flat
