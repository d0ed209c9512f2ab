"""The subsets of a run that get scores of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..files import natural_key
from ..schema import Record
from .conditions import Thirds

MOST_VALUES = 200
"""A column with more values than this is a measurement or a name, and makes no slices."""


def tag_values(records: Sequence[Record]) -> dict[str, np.ndarray]:
    """Each slice kind's value for every record; empty where a record has none."""
    kinds = dict.fromkeys(kind for record in records for kind in record["tags"])
    return {kind: np.array([record["tags"].get(kind, "") for record in records], object) for kind in kinds}


def slice_members(
    records: Sequence[Record], conditions: Sequence[Thirds] = ()
) -> tuple[dict[tuple[str, str], np.ndarray], list[str]]:
    """Map each (kind, value) to a boolean row over the records. Also returns the kinds with too many values."""
    members: dict[tuple[str, str], np.ndarray] = {}
    too_fine = []
    for kind, values in tag_values(records).items():
        distinct = sorted(set(values) - {""}, key=natural_key)
        if len(distinct) > MOST_VALUES:
            too_fine.append(kind)
        else:
            members |= {(kind, value): values == value for value in distinct}
    members |= {(thirds.kind, level): row for thirds in conditions for level, row in thirds.members.items()}
    return members, too_fine


@dataclass(frozen=True)
class Groups:
    """Samples that belong together, as those of one reef site do."""

    kind: str
    names: list[str]
    units: np.ndarray
    """Each record's index into `names`."""


def groups_of(records: Sequence[Record], kind: str | None) -> Groups | None:
    if kind is None:
        return None
    names, units = np.unique([record["tags"].get(kind, "") for record in records], return_inverse=True)
    return Groups(kind, names.tolist(), units)
