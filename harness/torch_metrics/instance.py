"""Instance scores as a torchmetrics metric."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ..analysis.arrays import array_protocol
from ..data.instances import Instances, InstanceSample, InstanceTarget, as_id
from ..data.rle_masks import RleMasks
from ..data.sample import Sample, size_text
from ..errors import NotFinite, UserError, count, require_between
from ..inference.instance import Detections
from ..labels import LabelSpace
from ..metrics.matches import Matches
from ..schema import Record, RunProtocol, metric_part, with_metric_part
from ..scores.instance import ANY_OBJECT
from ..scores.matching import MatchSettings
from ..tasks.instance.view import InstanceView
from .base import RecordMetric
from .classes import Classes, Encoding, is_whole

_NO_IMAGE_ID = ""
"""Until a record has its sample's id."""


class InstanceMetrics(RecordMetric):
    """The instance scores of `segharness evaluate`, from batches in a loop of your own.

    `classes` is a list of names with no background, whose positions are the labels. Or it is a dataset's `labels`, and
    `encoding` says whether labels are class `indices`, as from `as_tensors`, or category ids, its `values`. The other
    options are the command's `metrics.*` keys. With `key`, `compute()` gives that score alone.

    `update(preds, target, ids=None)` takes a dictionary for each image: `masks`, `labels` and `scores` against `masks`,
    `labels` and optionally `iscrowd`. Both may have `boxes`. `target` may be a dataset's batch. A repeated id counts
    once.
    """

    def __init__(
        self,
        classes: Sequence[str] | LabelSpace,
        *,
        score_threshold: float = MatchSettings.score_threshold,
        iou_threshold: float = MatchSettings.iou_threshold,
        max_detections: int | None = None,
        box_ap: bool = False,
        class_agnostic: bool = False,
        encoding: Encoding | None = None,
        key: str | None = None,
        **kwargs: Any,
    ) -> None:
        numbering = Classes.of(classes, None if isinstance(classes, LabelSpace) else [], encoding)
        require_between("score_threshold", score_threshold, 0, 1)
        rules = MatchSettings(
            score_threshold=score_threshold,
            iou_threshold=iou_threshold,
            max_detections=max_detections,
            box_ap=box_ap,
            class_agnostic=class_agnostic,
        )
        labels = ANY_OBJECT if class_agnostic else numbering.labels
        super().__init__(numbering, array_protocol(InstanceView.name, labels, metrics=asdict(rules)), key, **kwargs)
        self.rules = rules

    def _records(self, preds: list[Any], targets: list[Any], names: list[str]) -> list[Record]:
        records = []
        for prediction, target, name in zip(preds, targets, names, strict=True):
            truth = self._truth(target, f"The target of sample {name}")
            detections = self._detections(prediction, truth, f"The prediction of sample {name}")
            sample = Sample(name, None, truth.to(detections.labels.device), truth.runs.size)
            matches = Matches(self.rules).record(sample, detections)
            # The annotations' id orders detections of equal score, as in pycocotools.
            matches["image_id"] = target.image_id if isinstance(target, InstanceSample) else _NO_IMAGE_ID
            record = Record(id="", tags={}, digests={"truth": _truth_digest(target, truth)})
            records.append(with_metric_part(record, "matches", matches))
        return records

    def _truth(self, target: Any, what: str) -> Instances:
        classes = self.classes
        if isinstance(target, Sample):
            classes, target = classes.as_indices(), target.truth
            if isinstance(target, Instances):
                classes.object_indices(target.labels, what)
                return target
            if isinstance(target, InstanceTarget):
                target = target.as_tensors()
        entries = _checked_entries(target, ["masks", "labels"], ["boxes", "iscrowd"], what)
        labels = classes.object_indices(entries["labels"], what)
        crowd = entries.get("iscrowd", torch.zeros_like(labels)).bool()
        boxes = _corner_and_size(entries["boxes"]).tolist() if "boxes" in entries else None
        return Instances(_encoded(entries["masks"], what), labels, crowd, boxes=boxes)

    def _detections(self, prediction: Any, truth: Instances, what: str) -> Detections:
        entries = _checked_entries(prediction, ["masks", "labels", "scores"], ["boxes"], what)
        runs = _encoded(entries["masks"], what)
        if runs.size != truth.runs.size:
            raise UserError(
                f"{what} has masks of {size_text(runs.size)}, but its target of {size_text(truth.runs.size)}. "
                "Labels are never resized: give masks at the size of the image."
            )
        if self.rules.class_agnostic:
            labels = torch.zeros_like(entries["labels"], dtype=torch.int64)
        else:
            labels = self.classes.object_indices(entries["labels"], what)
        boxes = _corner_and_size(entries["boxes"]) if "boxes" in entries else runs.boxes().float()
        return Detections(runs, labels, entries["scores"], boxes)

    def _with_id(self, record: Record, sample_id: str) -> Record:
        matches = metric_part(record, "matches")
        if matches["image_id"] == _NO_IMAGE_ID:
            record = with_metric_part(record, "matches", {**matches, "image_id": as_id(sample_id)})
        return super()._with_id(record, sample_id)

    def _protocol_of(self, records: Sequence[Record]) -> RunProtocol:
        has_stated_areas = any("size" in metric_part(record, "matches")["objects"] for record in records)
        return {**self.protocol, "object_size": "file" if has_stated_areas else "mask"}

    def _blank_record(self) -> Record:
        masks, nothing = RleMasks.from_masks(torch.zeros(0, 1, 1, dtype=torch.bool)), torch.zeros(0, dtype=torch.int64)
        sample = Sample("0", None, Instances(masks, nothing, nothing.bool()), masks.size)
        detections = Detections(masks, nothing, nothing.float(), masks.boxes())
        matches = Matches(MatchSettings.of(self.protocol["metrics"])).record(sample, detections)
        return with_metric_part(Record(id="0", tags={}, digests={}), "matches", matches)

    def _truth_of(self, record: Record) -> object:
        return metric_part(record, "matches")["objects"]

    def _outcome_of(self, record: Record) -> object:
        return metric_part(record, "matches")


def _checked_entries(given: Any, required: Sequence[str], optional: Sequence[str], what: str) -> dict[str, Tensor]:
    """One image's tensors, on the device of its masks, each with a row for each mask."""
    if not isinstance(given, Mapping):
        raise UserError(f"{what} is a {type(given).__name__}. Give a dictionary with {', '.join(required)}.")
    if missing := [key for key in required if key not in given]:
        raise UserError(f"{what} has no {' and no '.join(missing)}. Give a dictionary with {', '.join(required)}.")
    entries = {key: torch.as_tensor(given[key]) for key in (*required, *optional) if key in given}
    masks = entries.pop("masks")
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.ndim != 3 or 0 in masks.shape[1:]:
        raise UserError(f"{what} has masks of shape {tuple(masks.shape)}. Give (N, H, W), and (0, H, W) for none.")
    checked = {"masks": masks}
    for key, values in entries.items():
        shape = (len(masks), 4) if key == "boxes" else (len(masks),)
        if values.shape != shape and (len(masks) or values.numel()):
            raise UserError(
                f"{what} has {count(len(masks), 'mask')}, but {key} of shape {tuple(values.shape)}. Give {shape}."
            )
        if not values.isfinite().all():
            raise NotFinite(f"{what} has {key} that are NaN or infinite. Check the weights and the precision.")
        if key == "labels" and len(masks) and not is_whole(values):
            raise UserError(f"{what} has labels of {values.dtype}. Give whole numbers.")
        checked[key] = values.reshape(shape).to(masks.device)
    return checked


def _encoded(masks: Tensor, what: str) -> RleMasks:
    """Probabilities, as torchvision's Mask R-CNN gives them, are cut at one half."""
    if masks.is_floating_point():
        if masks.numel() and not (masks.min() >= 0 and masks.max() <= 1):
            raise UserError(f"{what} has masks that are neither boolean nor probabilities. For logits, give masks > 0.")
        masks = masks > 0.5
    elif masks.numel() and masks.is_signed() and masks.min() < 0:
        raise UserError(f"{what} has masks with negative values. Give boolean masks.")
    return RleMasks.from_masks(masks.bool())


def _corner_and_size(corners: Tensor) -> Tensor:
    """From x0, y0, x1, y1 to x, y, width and height."""
    corners = corners.float()
    return torch.cat([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clamp_min(0)], dim=1)


def _truth_digest(target: Any, truth: Instances) -> str:
    """The digest that a dataset gives these objects, by which `compare` pairs runs."""
    if isinstance(target, Sample) and target.truth is truth and "truth" in target.digests:
        return target.digests["truth"]
    return truth.to(torch.device("cpu")).as_truth()[2]
