"""What `SemanticMetrics` and `InstanceMetrics` share: records as the state, and scores read from them."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from ..analysis.arrays import PathLike, run_from_records
from ..data.sample import Sample
from ..errors import UserError, count, format_list, require_choice
from ..files import digest, natural_key
from ..results.run import Run
from ..schema import Record, RunProtocol
from ..tasks.scoring import summarise
from . import state
from .classes import Classes


def _rank(group: Any = None) -> int:
    return distributed.get_rank(group) if distributed.is_available() and distributed.is_initialized() else 0


def _as_list(argument: str, batch: Any) -> list[Any]:
    if isinstance(batch, str | Mapping) or not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) == 0:
        raise UserError(f"{argument} is a {type(batch).__name__}. Give a batch, with one entry for each sample.")
    return list(batch)


def _sample_ids(ids: Any, targets: Sequence[Any]) -> list[str] | None:
    """The ids that were given, or else those of a dataset's samples."""
    if ids is None:
        return [target.id for target in targets] if all(isinstance(target, Sample) for target in targets) else None
    listed = _as_list("ids", ids)
    if len(listed) != len(targets):
        raise UserError(f"There are {count(len(targets), 'target')}, but {count(len(listed), 'id')}. Give one each.")
    # As text, a tensor would name its device.
    return [str(value.tolist() if hasattr(value, "tolist") else value) for value in listed]


class RecordMetric(Metric):
    """Reduces each sample to the record that `segharness evaluate` makes of it, and scores the records."""

    is_differentiable = False
    full_state_update = False
    packed_updates: list[Tensor]

    def __init__(self, classes: Classes, protocol: RunProtocol, key: str | None, **kwargs: Any) -> None:
        # With a cache, a rank that had no new batch would skip the gather that the others wait in.
        super().__init__(**{"compute_with_cache": False, **kwargs})
        self.classes, self.protocol, self.key = classes, protocol, key
        self._settings = digest(json.dumps([protocol, classes.encoding]))
        self._score_keys = list(self._scores([self._blank_record()]))
        if key is not None:
            require_choice("key", key, self._score_keys)
        self.add_state("packed_updates", [], dist_reduce_fx="cat")

    def _records(self, preds: list[Any], targets: list[Any], names: list[str]) -> list[Record]:
        """A record for each sample, still without its id and tags. `names` are for messages."""
        raise NotImplementedError

    def _blank_record(self) -> Record:
        """Any record that can be scored, from which the names of the scores are learnt."""
        raise NotImplementedError

    def _truth_of(self, record: Record) -> object:
        """What two records of one sample have in common, however their batches were padded."""
        raise NotImplementedError

    def _outcome_of(self, record: Record) -> object:
        """Likewise, of one sample and one prediction."""
        raise NotImplementedError

    def _with_id(self, record: Record, sample_id: str) -> Record:
        return {**record, "id": sample_id}

    def _protocol_of(self, records: Sequence[Record]) -> RunProtocol:
        return self.protocol

    def _can_score(self, records: Sequence[Record]) -> bool:
        return bool(records)

    def update(self, preds: Any, target: Any, ids: Any = None) -> None:
        """Add a batch. `target` may be the batch of a segharness dataset, whose samples bring their ids and tags."""
        predictions, targets = _as_list("preds", preds), _as_list("target", target)
        if len(predictions) != len(targets):
            raise UserError(
                f"The batch has {count(len(predictions), 'prediction')} but {count(len(targets), 'target')}. "
                "Give one each, along the first dimension."
            )
        sample_ids = _sample_ids(ids, targets)
        names = sample_ids or [f"{number} of the batch" for number in range(len(targets))]
        for name, sample in zip(names, targets, strict=True):
            if isinstance(sample, Sample) and sample.truth is None:
                raise UserError(f"Sample {name} has no labels, so there is nothing to score. Use a labelled split.")
        records = self._records(predictions, targets, names) if targets else []
        for number, sample in enumerate(targets):
            if isinstance(sample, Sample):
                records[number]["tags"] = dict(sample.tags)
            if sample_ids:
                records[number] = self._with_id(records[number], sample_ids[number])
        update = state.Update(settings=self._settings, rank=_rank(), has_ids=bool(sample_ids), records=records)
        self.packed_updates.append(state.pack(update))

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        """torchmetrics would send an empty state as floats, which cannot be gathered with the other ranks' bytes."""
        local = state.concatenate(self.packed_updates).to(self.device)
        self.packed_updates = list(dist_sync_fn(local, group=process_group or self.process_group))

    def _merged_records(self, updates: Sequence[state.Update]) -> list[Record]:
        """One record for each sample, in the order of a dataset's split."""
        if any(update["settings"] != self._settings for update in updates):
            raise UserError(
                f"This {type(self).__name__} holds the state of one with other settings. Build all of them with the "
                "same arguments."
            )
        has_ids = {update["has_ids"] for update in updates}
        if len(has_ids) > 1:
            raise UserError("Some batches came with ids and some without. Give ids to every update(), or to none.")
        dealt = state.in_sampler_order(updates)
        if has_ids == {True}:
            records = state.without_repeats(dealt, self._truth_of, self._outcome_of)
            return sorted(records, key=lambda record: natural_key(record["id"]))
        state.warn_of_padding(dealt, self._truth_of)
        return [self._with_id(record, str(number)) for number, (_, record) in enumerate(dealt)]

    def _scores(self, records: Sequence[Record]) -> dict[str, float | None]:
        untagged: list[Record] = [{**record, "tags": {}} for record in records]
        return summarise(untagged, self.protocol, with_intervals=False).scores["metrics"]

    def compute(self) -> dict[str, Tensor] | Tensor:
        """The `metrics` of results.json, over all ranks, or with `key` that one alone. An undefined score is NaN."""
        records = self._merged_records(state.unpack(self.packed_updates))
        scores = self._scores(records) if self._can_score(records) else dict.fromkeys(self._score_keys)
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        values = [torch.nan if value is None else value for value in scores.values()]
        tensors = dict(zip(scores, torch.tensor(values, dtype=dtype, device=self.device), strict=True))
        return tensors if self.key is None else tensors[self.key]

    def to_run(
        self,
        name: str = "",
        *,
        slices: Mapping[str, Mapping[Any, object]] | None = None,
        group: str | None = None,
        output_dir: PathLike | None = None,
    ) -> Run:
        """The samples so far as a `Run`, with intervals, per-class scores and slices. Call it on every rank.

        `slices` maps each kind to each id's value, beside the tags of a dataset's samples. `group` names the kind whose
        samples belong together. Only rank 0 writes `output_dir`.
        """
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            updates = state.unpack(self.packed_updates)
        records = self._merged_records(updates)
        if not records:
            raise UserError("There are no samples to score. Call to_run() after update(), and before reset().")
        for kind, values in (slices or {}).items():
            _add_tags(records, kind, values)
        if group is not None and not all(group in record["tags"] for record in records):
            raise UserError(f"group={group!r} is not a slice of every sample. Add slices={{{group!r}: {{id: value}}}}.")
        writes = not self.sync_on_compute or _rank(self.process_group) == 0
        protocol: RunProtocol = {**self._protocol_of(records), "group": group}
        return run_from_records(records, protocol, name, output_dir if writes else None)


def _add_tags(records: Sequence[Record], kind: str, values: Mapping[Any, object]) -> None:
    if not isinstance(values, Mapping):
        raise UserError(f"The slice {kind} is a {type(values).__name__}. Give a dictionary from each id to its value.")
    by_id = {str(sample_id): str(value) for sample_id, value in values.items()}
    if missing := [record["id"] for record in records if record["id"] not in by_id]:
        raise UserError(f"The slice {kind} has no value for the ids {format_list(missing)}. Give one each.")
    for record in records:
        record["tags"][kind] = by_id[record["id"]]
