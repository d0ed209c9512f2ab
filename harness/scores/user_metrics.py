"""The scores of a user's own metric."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ..errors import UserError
from ..schema import RatioTerm, Record, RunProtocol, metric_part
from .statistic import Pooled, Scores, Scoring, Statistic, ratio

Summarise = Callable[[Sequence[Any]], Mapping[str, float]]


@dataclass(frozen=True)
class Summarised:
    """Scores that only the metric's own `summarise` can read, so a stored run has no paired test for them."""

    parts: Sequence[Any]
    summarise: Summarise

    def scores(self, chosen: np.ndarray) -> Scores:
        rows = [self.summarise([self.parts[index] for index in np.flatnonzero(row).tolist()]) for row in chosen]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name) for row in rows], np.float64) for name in names}

    def joined(self, other: Self) -> Self:
        return type(self)([*self.parts, *other.parts], self.summarise)


def score_by_code(metric_name: str, summarise: Summarise, records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    return Scoring([Summarised([metric_part(record, metric_name) for record in records], summarise)])


def score_ratios(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    """Scores that are ratios of sums over the images. The protocol describes them, so they need no user's code."""
    statistics: list[Statistic] = []
    for metric_name, ratios in protocol.get("ratios", {}).items():
        for key, terms in ratios.items():
            counts = [[_term_value(record, metric_name, term) for term in terms] for record in records]
            statistics.append(Pooled(np.array(counts, np.float64), partial(_read_ratio, key)))
    return Scoring(statistics)


def _read_ratio(key: str, totals: np.ndarray) -> Scores:
    return {key: ratio(totals[..., 0], totals[..., 1])}


def _term_value(record: Record, metric_name: str, term: RatioTerm) -> float:
    if term is None:
        return 1.0
    part = metric_part(record, metric_name)
    try:
        return sum(float(part[key]) for key in (term if isinstance(term, list) else [term]))
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"The `ratios` of the metric {metric_name} name {term!r}, but its record of {record['id']} is "
            f"{part!r:.80}. Name keys or positions that hold one number each."
        ) from error
