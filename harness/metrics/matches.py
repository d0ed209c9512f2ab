"""An image's detections, its objects, and the pixels that each pair shares."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.instances import Instances, image_id_of
from ..data.rle_masks import RleMasks, expand_ranges, sort_values, take
from ..data.sample import Sample
from ..failures import explained_failures
from ..inference.instance import Detections
from ..scores.match_record import MatchRecord, ObjectColumns
from ..scores.matching import MatchSettings
from .base import MetricCallback

_CHUNK_RUNS = 2**17
_DENSE_PAIRS = 2**19
"""Up to this many possible pairs are summed in an array with a cell for each."""
_MEMORY_ADVICE = (
    "Memory grows with the number of overlapping pairs: remove duplicate detections (NMS) and labels, keep fewer "
    "detections per image, or run with more memory."
)


def overlaps(detections: RleMasks, truth: RleMasks) -> Tensor:
    """int64 (3, pairs): the detection, the object and their shared pixels, for each pair that shares any.

    A run is compared only with its neighbours in its own column, so masks whose boxes do not meet cost nothing.
    """
    return (_overlaps_on_host if truth.table.is_cpu else _overlaps_on_device)(detections, truth)


def _overlaps_on_device(detections: RleMasks, truth: RleMasks) -> Tensor:
    height = truth.size[0]
    # A pair's key is `detection * key_stride + object`.
    key_stride = max(truth.count, 1)
    key_count = detections.count * key_stride
    objects, truth_starts, truth_ends = _runs_by_start(truth)
    furthest_end = truth_ends.cummax(0).values
    chunks = []
    for owners, columns, tops, bottoms in detections.table.split(_CHUNK_RUNS, dim=1):
        starts, ends = columns * height + tops, columns * height + bottoms
        # The truth's runs that may meet a run are a range, from the first that ends after its start.
        first_candidates = torch.searchsorted(furthest_end, starts, right=True)
        candidate_counts = torch.searchsorted(truth_starts, ends) - first_candidates
        run, truth_run = expand_ranges(first_candidates, candidate_counts)
        shared = take(ends, run).minimum(take(truth_ends, truth_run))
        shared -= take(starts, run).maximum(take(truth_starts, truth_run))
        keys = take(owners, run) * key_stride + take(objects, truth_run)
        chunks.append(_sum_by_key(keys, shared.clamp_min_(0), key_count))
    keys, pixels = torch.cat(chunks, dim=1)
    if len(chunks) > 1:
        keys, pixels = _sum_by_key(keys, pixels, key_count)
    return torch.stack([keys // key_stride, keys % key_stride, pixels])


def _runs_by_start(masks: RleMasks) -> tuple[Tensor, Tensor, Tensor]:
    """Each run's mask, start and end, sorted by start. Starts and ends are column-major pixel indices."""
    height = masks.size[0]
    owners, columns, tops, bottoms = masks.table
    # The index is packed into the low bits, as sorting plain numbers is much quicker than sorting with indices.
    index_bits = len(tops).bit_length()
    packed = sort_values((columns * height + tops) << index_bits | torch.arange(len(tops), device=tops.device))
    starts, order = packed >> index_bits, packed & (2**index_bits - 1)
    return take(owners, order), starts, starts + take(bottoms - tops, order)


def _sum_by_key(keys: Tensor, values: Tensor, key_count: int) -> Tensor:
    """(2, N): each key whose values do not sum to zero, and that sum. All keys lie below `key_count`."""
    if key_count <= _DENSE_PAIRS:
        sums = values.new_zeros(key_count).scatter_add_(0, keys, values)
        used = sums.nonzero()[:, 0]
        return torch.stack([used, sums[used]])
    distinct, positions = keys.unique(return_inverse=True)
    sums = values.new_zeros(len(distinct)).scatter_add_(0, positions, values)
    used = sums.nonzero()[:, 0]
    return torch.stack([distinct[used], sums[used]])


def _overlaps_on_host(detections: RleMasks, truth: RleMasks) -> Tensor:
    """The same steps in numpy, with tables in place of the binary searches. It takes a fraction of the time."""
    height, width = truth.size
    objects, columns, tops, bottoms = truth.table.numpy()
    index_bits = len(tops).bit_length()
    packed = np.sort((columns * height + tops) << index_bits | np.arange(len(tops)))
    truth_starts, order = packed >> index_bits, packed & (2**index_bits - 1)
    objects, truth_ends = objects[order], truth_starts + (bottoms - tops)[order]
    # The image is cut into cells of pixels down the columns, with about one cell for each run.
    table = detections.table.numpy()
    cell_bits = (height * width // (len(tops) + table.shape[1] + 1)).bit_length()
    cells = (height * width >> cell_bits) + 1
    # For each cell: the truth's runs that end before it, and those that start before the next one.
    first_candidate = np.bincount((np.maximum.accumulate(truth_ends) - 1 >> cell_bits) + 1, minlength=cells).cumsum()
    candidate_stop = np.bincount(truth_starts >> cell_bits, minlength=cells).cumsum()
    key_stride = max(truth.count, 1)
    key_count = detections.count * key_stride
    chunks = []
    for first in range(0, max(table.shape[1], 1), _CHUNK_RUNS):
        owners, columns, tops, bottoms = table[:, first : first + _CHUNK_RUNS]
        column_starts = columns * height
        starts, ends = column_starts + tops, column_starts + bottoms
        stops = candidate_stop[ends >> cell_bits]
        candidate_counts = stops - first_candidate[starts >> cell_bits]
        run = np.arange(len(starts)).repeat(candidate_counts)
        truth_run = (stops - candidate_counts.cumsum())[run] + np.arange(len(run))
        shared = np.minimum(ends[run], truth_ends[truth_run])
        shared -= np.maximum(starts[run], truth_starts[truth_run])
        keys = (owners * key_stride)[run] + objects[truth_run]
        chunks.append(_sum_by_key_on_host(keys, np.maximum(shared, 0, out=shared), key_count))
    keys, pixels = np.concatenate(chunks, axis=1)
    if len(chunks) > 1:
        keys, pixels = _sum_by_key_on_host(keys, pixels, key_count)
    return torch.from_numpy(np.array([*np.divmod(keys, key_stride), pixels]))


def _sum_by_key_on_host(keys: np.ndarray, values: np.ndarray, key_count: int) -> np.ndarray:
    if key_count > _DENSE_PAIRS:
        return _sum_by_key(torch.from_numpy(keys), torch.from_numpy(values), key_count).numpy()
    sums = np.zeros(key_count, np.int64)
    np.add.at(sums, keys, values)
    (used,) = (sums > 0).nonzero()
    return np.array([used, sums[used]])


class Matches(MetricCallback):
    """The record is the same under any rules, so that other thresholds can be read from it later."""

    name = "matches"
    runs_in_loader = True

    def __init__(self, rules: MatchSettings) -> None:
        self.rules = rules

    def settings(self) -> dict[str, Any]:
        return asdict(self.rules)

    def record(self, sample: Sample, prediction: Detections) -> MatchRecord:
        truth: Instances = sample.truth
        objects: ObjectColumns = {
            "label": truth.labels.tolist(),
            "area": truth.runs.areas().tolist(),
            "crowd": truth.crowd.tolist(),
        }
        if truth.areas is not None:
            objects["size"] = truth.areas
        if self.rules.box_ap:
            objects["box"] = truth.runs.boxes_or(truth.boxes or [None] * len(truth))
        activity = f"matching the {prediction.runs.count:,} detections of {sample.id} to its {len(truth):,} objects"
        with explained_failures(activity, _MEMORY_ADVICE):
            detection_indices, object_indices, pixels = overlaps(prediction.runs, truth.runs).tolist()
        return {
            "image_id": image_id_of(sample),
            "objects": objects,
            "detections": {
                "label": prediction.labels.tolist(),
                "area": prediction.runs.areas().tolist(),
                "score": prediction.scores.tolist(),
                "box": prediction.boxes.tolist(),
            },
            "overlaps": {"detection": detection_indices, "object": object_indices, "pixels": pixels},
        }
