"""From a run's records and protocol to the scores in results.json."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import UserError, format_list
from . import boundary, calibration, cover, image_sets, instance, semantic
from .intervals import intervals, rests_on_few
from .jackknife import FEWER_BLOCKS, LEVEL, MINOR
from .slices import MOST_VALUES, groups_of, slice_members
from .statistic import CLASS, Record, Scores, Scoring, Statistic

Scorer = Callable[[Sequence[Record], Mapping[str, Any]], Scoring]

_TASK_SCORERS: dict[str, Scorer] = {
    "semantic": semantic.score,
    "instance": instance.score,
    "image_sets": image_sets.score,
}


def _built_in_scorers(protocol: Mapping[str, Any]) -> list[Scorer]:
    """The protocol decides, since a user's metric may give its part of a record any name."""
    scorers = [_TASK_SCORERS[protocol["task"]]]
    if "cover" in protocol:
        scorers.append(cover.score)
    if "calibration_bins" in protocol.get("metrics", {}):
        scorers.append(calibration.score)
    if "boundary_ratio" in protocol.get("metrics", {}):
        scorers.append(boundary.score)
    return scorers


@dataclass(frozen=True)
class Summary:
    scores: dict[str, Any]
    """`headline`, `metrics`, `per_class`, `slices`, `intervals` and the tasks' own keys of results.json."""
    warnings: list[str]
    image_scores: Sequence[float]


def read_records(records: Sequence[Record], protocol: Mapping[str, Any], extra: Sequence[Scorer] = ()) -> Scoring:
    """Join the readings of every metric in the records. The task's own comes first."""
    scorers = [*_built_in_scorers(protocol), *extra]
    whole = Scoring([])
    for part in (scorer(records, protocol) for scorer in scorers):
        whole.statistics += part.statistics
        whole.details |= part.details
        whole.warnings += part.warnings
        whole.lower_is_better |= part.lower_is_better
        if whole.headline is None:
            whole.headline, whole.image_scores = part.headline, part.image_scores
    return whole


def all_scores(scoring: Scoring, chosen: np.ndarray) -> Scores:
    return _merged([statistic.scores(chosen) for statistic in scoring.statistics])


def _merged(parts: Sequence[Scores]) -> Scores:
    scores: Scores = {}
    for own in parts:
        if clashing := scores.keys() & own.keys():
            raise UserError(f"Two metrics both give {format_list(clashing)}. Rename the score in metrics.extra.")
        scores |= own
    return scores


def _add_intervals(
    summary: dict[str, Any],
    named: Sequence[tuple[Statistic, Scores]],
    records: Sequence[Record],
    members: Mapping[tuple[str, str], np.ndarray],
    group: str | None,
) -> None:
    statistics = [statistic for statistic, scores in named if not scores.keys() <= MINOR]
    minor = [statistic for statistic, scores in named if scores.keys() <= MINOR]
    names, everything = [name for name in summary["metrics"] if name not in MINOR], np.ones(len(records), bool)
    over_images = intervals(statistics, everything) | intervals(minor, everything, blocks=FEWER_BLOCKS)
    summary["intervals"] = over_images.overall(list(summary["metrics"]))
    summary["interval_level"] = LEVEL
    for index, own in enumerate(summary["per_class"].values()):
        own |= {"intervals": over_images.of_class(index), "few_images": rests_on_few(own)}
    for (kind, value), chosen in members.items():
        summary["slices"][kind][value]["intervals"] = intervals(statistics, chosen, blocks=FEWER_BLOCKS).overall(names)
    if groups := groups_of(records, group):
        over_groups = intervals(statistics, everything, groups.units)
        summary["groups"] = {"kind": groups.kind, "count": len(groups.names)}
        summary["group_intervals"] = over_groups.overall(names)
        for index, own in enumerate(summary["per_class"].values()):
            own["group_intervals"] = over_groups.of_class(index)


def summarise(
    records: Sequence[Record], protocol: Mapping[str, Any], extra: Sequence[Scorer] = (), with_intervals: bool = True
) -> Summary:
    scoring = read_records(records, protocol, extra)
    members, too_fine = slice_members(records)
    rows = np.stack([np.ones(len(records), bool), *members.values()])
    named = [(statistic, statistic.scores(rows)) for statistic in scoring.statistics]
    scores = _merged([own for _, own in named])
    names = protocol["labels"]["names"] if "labels" in protocol else []

    def metrics(row: int) -> dict[str, float]:
        return {name: float(values[row]) for name, values in scores.items() if not name.startswith(CLASS)}

    by_class = {name.removeprefix(CLASS): values[0] for name, values in scores.items() if name.startswith(CLASS)}
    facts = scoring.details.get("per_class", {})
    slices: dict[str, Any] = {}
    for row, ((kind, value), chosen) in enumerate(members.items(), start=1):
        slices.setdefault(kind, {})[value] = {"num_samples": int(chosen.sum()), "metrics": metrics(row)}
    summary = {
        "headline": scoring.headline,
        "metrics": metrics(0),
        "per_class": {
            name: {**{key: float(values[c]) for key, values in by_class.items()}, **facts.get(name, {})}
            for c, name in enumerate(names)
        },
        "slices": slices,
        "intervals": {},
        "lower_is_better": sorted(scoring.lower_is_better),
        **{key: value for key, value in scoring.details.items() if key != "per_class"},
    }
    if with_intervals and scoring.statistics:
        _add_intervals(summary, named, records, members, protocol.get("group"))
    fine = [f"The column {kind} has over {MOST_VALUES} values, so it gets no slices." for kind in too_fine]
    return Summary(summary, scoring.warnings + fine, scoring.image_scores)
