"""The scores of a user's own metric, which only its callback knows how to read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .statistic import Record, Scores, Scoring

Summarise = Callable[[Sequence[Any]], Mapping[str, float]]


@dataclass(frozen=True)
class Custom:
    parts: Sequence[Any]
    summarise: Summarise

    def scores(self, chosen: np.ndarray) -> Scores:
        rows = [self.summarise([self.parts[i] for i in np.flatnonzero(row).tolist()]) for row in chosen]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name) for row in rows], np.float64) for name in names}

    def joined(self, other: Self) -> Self:
        return type(self)([*self.parts, *other.parts], self.summarise)


def score(name: str, summarise: Summarise, records: Sequence[Record], protocol: Mapping[str, Any]) -> Scoring:
    return Scoring([Custom([record[name] for record in records], summarise)])
