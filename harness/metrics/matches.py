"""An image's detections, its objects, and the pixels that each pair shares."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ..data.instances import Instances, image_id_of
from ..data.rle_masks import RleMasks, ascending, spread, take
from ..data.sample import Sample
from ..failures import explained_failures
from ..inference.instance import Detections
from ..scores.matching import Rules
from .base import MetricCallback

_CHUNK_RUNS = 2**17
_DENSE_PAIRS = 2**19
_MEMORY_ADVICE = (
    "Every pair that overlaps is kept: remove duplicate detections (NMS) and labels, keep fewer detections per image, "
    "or run with more memory."
)


def overlaps(found: RleMasks, truth: RleMasks) -> Tensor:
    """int64 (3, pairs): the detection, the object and their shared pixels, for each pair that shares any.

    A run is compared only with its neighbours in its own column, so masks whose boxes do not meet cost nothing.
    """
    height, slots = truth.size[0], max(truth.count, 1)
    objects, columns, tops, bottoms = truth.table
    # The index rides in the low bits, as sorting plain numbers is much quicker than sorting with indices.
    bits = len(tops).bit_length()
    packed = ascending((columns * height + tops) << bits | torch.arange(len(tops), device=tops.device))
    starts, order = packed >> bits, packed & (2**bits - 1)
    ends, objects = starts + take(bottoms - tops, order), take(objects, order)
    reach, parts = ends.cummax(0).values, []
    for owners, columns, tops, bottoms in found.table.split(_CHUNK_RUNS, dim=1):
        own_starts, own_ends = columns * height + tops, columns * height + bottoms
        firsts = torch.searchsorted(reach, own_starts, right=True)
        run, other = spread(firsts, torch.searchsorted(starts, own_ends) - firsts)
        shared = take(own_ends, run).minimum(take(ends, other)) - take(own_starts, run).maximum(take(starts, other))
        keys = take(owners, run) * slots + take(objects, other)
        parts.append(_summed(keys, shared.clamp_min_(0), found.count * slots))
    pairs, pixels = torch.cat(parts, dim=1)
    if len(parts) > 1:
        pairs, pixels = _summed(pairs, pixels, found.count * slots)
    return torch.stack([pairs // slots, pairs % slots, pixels])


def _summed(keys: Tensor, values: Tensor, bound: int) -> Tensor:
    """The keys, which lie below `bound`, with their sums where those are not zero."""
    distinct, keys = keys.unique(return_inverse=True) if bound > _DENSE_PAIRS else (None, keys)
    sums = values.new_zeros(bound if distinct is None else len(distinct)).scatter_add_(0, keys, values)
    used = sums.nonzero()[:, 0]
    return torch.stack([used if distinct is None else distinct[used], sums[used]])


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
        activity = f"matching the {prediction.runs.count:,} detections of {sample.id} to its {len(truth):,} objects"
        with explained_failures(activity, _MEMORY_ADVICE):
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
