"""An image's detections, its objects, and the pixels that each pair shares."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ..data.instances import Instances, image_id_of
from ..data.runs import Runs, spread
from ..data.sample import Sample
from ..inference.instance import Detections
from ..scores.matching import Rules
from .base import MetricCallback

_CHUNK_RUNS = 2**17


def overlaps(found: Runs, truth: Runs) -> Tensor:
    """int64 (3, pairs): the detection, the object and their shared pixels, for each pair that shares any.

    A run is compared only with its neighbours in its own column, so masks whose boxes do not meet cost nothing.
    """
    height = truth.size[0]
    objects, columns, tops, bottoms = truth.table
    starts, order = (columns * height + tops).sort()
    ends, objects = (columns * height + bottoms)[order], objects[order]
    reach = ends.cummax(0).values
    parts = [_summed(objects[:0], objects[:0])]
    for owners, columns, tops, bottoms in found.table.split(_CHUNK_RUNS, dim=1):
        own_starts, own_ends = columns * height + tops, columns * height + bottoms
        firsts = torch.searchsorted(reach, own_starts, right=True)
        run, other = spread(firsts, torch.searchsorted(starts, own_ends) - firsts)
        shared = torch.minimum(own_ends[run], ends[other]) - torch.maximum(own_starts[run], starts[other])
        parts.append(_summed(owners[run] * truth.count + objects[other], shared.clamp_min_(0)))
    pairs, pixels = _summed(*torch.cat(parts, dim=1))
    return torch.stack([pairs // max(truth.count, 1), pairs % max(truth.count, 1), pixels])[:, pixels > 0]


def _summed(keys: Tensor, values: Tensor) -> Tensor:
    distinct, which = keys.unique(return_inverse=True)
    return torch.stack([distinct, torch.zeros_like(distinct).index_add_(0, which, values)])


class Matches(MetricCallback):
    """The record is the same under any rules, so that other thresholds can be read from it later."""

    name = "matches"

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def settings(self) -> dict[str, Any]:
        return asdict(self.rules)

    def record(self, sample: Sample, prediction: Detections) -> Any:
        truth: Instances = sample.truth
        objects = {"label": truth.labels.tolist(), "area": truth.runs.areas().tolist(), "crowd": truth.crowd.tolist()}
        if truth.areas is not None:
            objects["size"] = truth.areas
        if self.rules.box_ap:
            objects["box"] = truth.runs.boxes_or(truth.boxes or [None] * len(truth))
        shared = overlaps(prediction.runs, truth.runs).tolist()
        return {
            "image_id": image_id_of(sample),
            "objects": objects,
            "detections": {
                "label": prediction.labels.tolist(),
                "area": prediction.runs.areas().tolist(),
                "score": prediction.scores.tolist(),
                "box": prediction.boxes.tolist(),
            },
            "overlaps": dict(zip(("detection", "object", "pixels"), shared, strict=True)),
        }
