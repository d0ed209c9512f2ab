"""Semantic scores as a torchmetrics metric."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..analysis.arrays import array_protocol
from ..data.sample import Sample, size_text
from ..errors import NotFinite, UserError, count
from ..files import digest
from ..inference.channels import LabelMismatch, match_channels
from ..labels import LabelSpace
from ..metrics.confusion import count_pairs, sparse_cells
from ..schema import Record, metric_part, with_metric_part
from ..tasks.semantic.view import SemanticView
from .base import RecordMetric
from .classes import Classes, Encoding, is_whole


def _described(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"


def _as_tensor(value: Any, what: str) -> Tensor:
    try:
        return torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{what} is a {type(value).__name__}, not a tensor. InstanceMetrics scores objects.") from error


class SemanticMetrics(RecordMetric):
    """The semantic scores of `segharness evaluate`, from batches in a loop of your own.

    `classes` is a list of names, whose positions are the mask values; `ignore` is then 255 by default. Or it is a
    dataset's `labels`, and `encoding` says whether masks hold class `indices`, as from `as_tensors`, or the dataset's
    own `values`. With `key`, `compute()` gives that score alone.

    `update(preds, target, ids=None)` takes (B, H, W) masks or (B, C, H, W) logits, and (B, H, W) masks or a dataset's
    batch. Lists may hold samples of different sizes. A repeated id counts once.
    """

    def __init__(
        self,
        classes: Sequence[str] | LabelSpace,
        ignore: int | Sequence[int] | None = None,
        *,
        encoding: Encoding | None = None,
        key: str | None = None,
        **kwargs: Any,
    ) -> None:
        numbering = Classes.of(classes, ignore, encoding)
        super().__init__(numbering, array_protocol(SemanticView.name, numbering.labels), key, **kwargs)

    def _records(self, preds: list[Any], targets: list[Any], names: list[str]) -> list[Record]:
        truths = [self._truth(target, name) for target, name in zip(targets, names, strict=True)]
        padded_size = tuple(max(sides) for sides in zip(*(truth.shape for truth in truths), strict=True))
        records = []
        for given, target, truth, name in zip(preds, targets, truths, names, strict=True):
            what = f"The prediction of sample {name}"
            prediction = _as_tensor(given, what)
            if isinstance(target, Sample) and prediction.shape[-2:] == padded_size:
                # `as_tensors` pads at the bottom and the right.
                prediction = prediction[..., : truth.shape[0], : truth.shape[1]]
            on_device = truth.to(prediction.device)
            predicted = self._predicted(prediction, on_device, what)
            matrix = count_pairs([on_device], [predicted], self.classes.labels.void + 1)[0].cpu()
            record = Record(id="", tags={}, digests={"truth": _truth_digest(target, truth)})
            records.append(with_metric_part(record, "confusion", sparse_cells(matrix)))
        return records

    def _truth(self, target: Any, name: str) -> Tensor:
        what = f"The target of sample {name}"
        classes = self.classes.as_indices() if isinstance(target, Sample) else self.classes
        if isinstance(target, Sample) and target.num_classes not in (None, len(classes.labels)):
            raise UserError(
                f"{what} is in the dataset's {target.num_classes} classes, but this metric has {len(classes.labels)}. "
                "Use SemanticMetrics(data.scored_labels), which follows the dataset's class_map."
            )
        mask = _as_tensor(target.truth if isinstance(target, Sample) else target, what)
        if mask.ndim != 2 or not mask.numel() or not is_whole(mask):
            raise UserError(f"{what} is {_described(mask)}. Give a batch of (B, H, W) whole numbers.")
        return classes.pixel_indices(mask, what)

    def _predicted(self, prediction: Tensor, truth: Tensor, what: str) -> Tensor:
        """The class index of each pixel."""
        is_logits = prediction.ndim == 3 and prediction.is_floating_point()
        if not is_logits and not (prediction.ndim == 2 and is_whole(prediction)):
            raise UserError(
                f"{what} is {_described(prediction)}. Give a batch of (B, H, W) whole numbers, or (B, C, H, W) logits."
            )
        if prediction.shape[-2:] != truth.shape:
            sizes = [size_text((tensor.shape[-2], tensor.shape[-1])) for tensor in (prediction, truth)]
            raise UserError(
                f"{what} is {sizes[0]}, but its target is {sizes[1]}. Labels are never resized: interpolate the "
                "logits to the size of the images."
            )
        if is_logits:
            return self._argmax(prediction, what)
        indices, void = self.classes.pixel_indices(prediction, what), self.classes.labels.void
        # The argmax of a head with an output for each mask value is shifted against the indices, and reaches `void`.
        may_be_shifted = self.classes.encoding == "indices" and not self.classes.values_are_indices
        if may_be_shifted and ((indices == void) & (truth != void)).any():
            raise UserError(
                f"{what} holds {void}, which is not a class index. If the model has an output for the ignored value, "
                "its argmax gives the dataset's own values. Give its logits instead."
            )
        return indices

    def _argmax(self, logits: Tensor, what: str) -> Tensor:
        """The outputs are the classes in their order, or the mask values, as for a model without class names."""
        labels = self.classes.labels
        outputs: list[str | None] = [None] * len(logits)
        if self.classes.values_are_indices and len(logits) == labels.void + 1 and labels.void in labels.ignored:
            # The ignored value comes right after the classes, as in CamVid.
            outputs = [*labels.names, labels.ignored_names[labels.ignored.index(labels.void)]]
        try:
            channels = match_channels(outputs, labels)
        except LabelMismatch as error:
            raise UserError(
                f"{what} has {count(len(logits), 'channel')}, for {count(len(labels), 'class')}. Give logits with a "
                "channel for each class, or masks. Threshold a single channel yourself, as in logits[:, 0] > 0."
            ) from error
        if len(channels.kept) < channels.total:
            logits = logits[list(channels.kept)]
        highest, winners = logits.max(dim=0)
        if not highest.isfinite().all():
            raise NotFinite(f"{what} holds logits that are NaN or infinite. Check the weights and the precision.")
        return winners.new_tensor(channels.classes)[winners]

    def _blank_record(self) -> Record:
        return with_metric_part(Record(id="", tags={}, digests={}), "confusion", [[0, 0, 1]])

    def _outcome_of(self, record: Record) -> list[list[int]]:
        """The cells of the scored pixels."""
        return [cell for cell in metric_part(record, "confusion") if cell[0] != self.classes.labels.void]

    def _truth_of(self, record: Record) -> Counter[int]:
        pixels_by_class: Counter[int] = Counter()
        for truth, _, pixels in self._outcome_of(record):
            pixels_by_class[truth] += pixels
        return pixels_by_class

    def _can_score(self, records: Sequence[Record]) -> bool:
        return any(map(self._outcome_of, records))


def _truth_digest(target: Any, truth: Tensor) -> str:
    """The digest that a dataset gives this mask, by which `compare` pairs runs."""
    if isinstance(target, Sample) and "truth" in target.digests:
        return target.digests["truth"]
    mask = truth.cpu().contiguous().numpy()
    return digest(str(mask.shape), mask.data)
