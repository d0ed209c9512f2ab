"""The scores of a user's own metric."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..errors import UserError
from ..schema import RatioTerm, Record, RunProtocol, metric_part
from .statistic import Scores, Scoring, Statistic, ratio_of_sums

Summarise = Callable[[Sequence[Any]], Mapping[str, float]]


@dataclass(frozen=True)
class Summarised:
    """Scores that only the metric's own `summarise` can read, so a stored run has no paired test for them."""

    image_records: Sequence[Any]
    """What the metric's `record` returned for each image."""
    summarise: Summarise

    def scores(self, chosen: np.ndarray) -> Scores:
        summaries = []
        for subset in chosen:
            indices = np.flatnonzero(subset).tolist()
            summaries.append(self.summarise([self.image_records[index] for index in indices]))
        names = dict.fromkeys(name for summary in summaries for name in summary)
        return {name: np.array([summary.get(name) for summary in summaries], np.float64) for name in names}

    def joined(self, other: Self) -> Self:
        return type(self)([*self.image_records, *other.image_records], self.summarise)


def score_with_summarise(
    metric_name: str, summarise: Summarise, records: Sequence[Record], protocol: RunProtocol
) -> Scoring:
    """The scores that the metric's `summarise` method gives."""
    return Scoring([Summarised([metric_part(record, metric_name) for record in records], summarise)])


def score_ratios(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    """Scores that are ratios of sums over the images. The protocol describes them, so they need no user's code."""
    statistics: list[Statistic] = []
    for metric_name, ratios in protocol.get("ratios", {}).items():
        for key, terms in ratios.items():
            counts = [[_term_value(record, metric_name, term) for term in terms] for record in records]
            statistics.append(ratio_of_sums(key, np.array(counts, np.float64)))
    return Scoring(statistics)


def _term_value(record: Record, metric_name: str, term: RatioTerm) -> float:
    if term is None:
        return 1.0
    recorded = metric_part(record, metric_name)
    keys = term if isinstance(term, list) else [term]
    try:
        return sum(float(recorded[key]) for key in keys)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"The `ratios_of_sums` of the metric {metric_name} name {term!r}, but its record of {record['id']} is "
            f"{recorded!r:.80}. Name keys or positions that hold one number each."
        ) from error
