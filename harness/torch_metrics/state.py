"""A metric's records as torchmetrics state, and how the ranks' records become one list."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

import torch
from torch import Tensor

from ..errors import UserError, format_list
from ..log import warn
from ..schema import Record


class Update(TypedDict):
    """What one call of `update` adds."""

    settings: str
    """A digest of the metric's settings. A MetricCollection makes metrics whose first states agree share them."""
    rank: int
    has_ids: bool
    records: list[Record]


def pack(update: Update) -> Tensor:
    """A line of JSON as bytes, since torchmetrics copies, compares and gathers only tensors."""
    line = json.dumps(update, separators=(",", ":")) + "\n"
    return torch.frombuffer(bytearray(line, "ascii"), dtype=torch.uint8)


def concatenate(state: Sequence[Tensor]) -> Tensor:
    """One tensor of bytes on the CPU, which is not empty even on a rank that had no batch."""
    line_end = torch.tensor([ord("\n")], dtype=torch.uint8, device="cpu")
    return torch.cat([*(chunk.cpu() for chunk in state), line_end])


def unpack(state: Sequence[Tensor]) -> list[Update]:
    """The updates that hold a record."""
    lines = concatenate(state).numpy().tobytes().splitlines()
    updates: list[Update] = [json.loads(line) for line in lines if line]
    return [update for update in updates if update["records"]]


def in_sampler_order(updates: Iterable[Update]) -> list[tuple[int, Record]]:
    """Each record with its rank, in the order in which a DistributedSampler dealt them. Its padding comes last."""
    seen: Counter[int] = Counter()
    by_position = {}
    for update in updates:
        rank = update["rank"]
        for record in update["records"]:
            by_position[seen[rank], rank] = (rank, record)
            seen[rank] += 1
    return [by_position[position] for position in sorted(by_position)]


def without_repeats(
    dealt: Iterable[tuple[int, Record]], truth_of: Callable[[Record], object], outcome_of: Callable[[Record], object]
) -> list[Record]:
    """The first record of each id. A repeat that no padding explains is refused.

    A sampler's padding goes to another rank, whose other batch may change the prediction in its last bits.
    """
    first: dict[str, Record] = {}
    first_on_rank: dict[tuple[int, str], Record] = {}
    for rank, record in dealt:
        sample_id = record["id"]
        original = first.setdefault(sample_id, record)
        if original is not record and truth_of(original) != truth_of(record):
            raise UserError(
                f"The id {sample_id} came with two different targets. Give each sample an id that is unique across "
                "batches and ranks, and call reset() after each epoch. For random crops, give tensors and no ids."
            )
        earlier = first_on_rank.setdefault((rank, sample_id), record)
        if earlier is not record and outcome_of(earlier) != outcome_of(record):
            raise UserError(
                f"The id {sample_id} came with two different predictions. Call reset() after each epoch, and use "
                "one metric for each loader."
            )
    return list(first.values())


def warn_of_padding(dealt: Sequence[tuple[int, Record]], truth_of: Callable[[Record], object]) -> None:
    """Without ids, padding cannot be removed, but it shows: the ranks' last targets repeat their first."""
    sizes = Counter(rank for rank, _ in dealt)
    if len(sizes) < 2 or len(set(sizes.values())) > 1:
        return
    truths = [truth_of(record) for _, record in dealt]
    if any(truths[-padding:] == truths[:padding] for padding in range(1, len(sizes))):
        warn(
            "padded_shards",
            f"The last targets of ranks {format_list(sorted(sizes))} repeat the first, as when a DistributedSampler "
            "pads its shards, so those samples count twice. Give ids to update(), and they count once.",
        )
