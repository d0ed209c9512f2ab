"""From what was read of a run's records to the scores in results.json, with their slices and intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ..errors import UserError, format_list
from ..schema import (
    CLASS,
    ClassScores,
    MetricInfo,
    Record,
    RunProtocol,
    RunWarning,
    ScoreResults,
    SliceScores,
    StoredMetricInfo,
)
from .condition_findings import condition_findings, condition_warnings
from .conditions import thirds_of
from .intervals import intervals, rests_on_few
from .jackknife import FEWER_BLOCKS, LEVEL
from .sample_warnings import sample_warnings
from .slices import MOST_VALUES, groups_of, slice_members
from .statistic import Scores, Scoring

SliceMembers = Mapping[tuple[str, str], np.ndarray]


@dataclass(frozen=True)
class Summary:
    scores: ScoreResults
    """With the task's own keys of results.json."""
    warnings: list[RunWarning]
    image_scores: Sequence[float]


def all_scores(scoring: Scoring, chosen: np.ndarray) -> Scores:
    return _merged([statistic.scores(chosen) for statistic in scoring.statistics])


def _merged(by_statistic: Sequence[Scores]) -> Scores:
    merged: Scores = {}
    for scores in by_statistic:
        if clashing := merged.keys() & scores.keys():
            raise UserError(f"Two metrics both give {format_list(clashing)}. Rename the score in metrics.extra.")
        merged |= scores
    return merged


def describe_metrics(scores: ScoreResults, declared: Mapping[str, MetricInfo]) -> dict[str, StoredMetricInfo]:
    """The `MetricInfo` of each score that the run has: the declared ones in their order, then the others."""
    class_keys = {CLASS + key for class_scores in scores["per_class"].values() for key in class_scores}
    infos = {key: info for key, info in declared.items() if key in scores["metrics"] or key in class_keys}
    for key in scores["metrics"]:
        if key not in infos:
            infos[key] = MetricInfo() if _is_fraction(scores, key) else MetricInfo(unit="")
    return {key: info.labelled(key).describe() for key, info in infos.items()}


def _is_fraction(scores: ScoreResults, key: str) -> bool:
    """Whether a score never leaves [0, 1], on the whole split or on a slice."""
    values = [scores["metrics"][key]]
    for slices_of_kind in scores["slices"].values():
        values += [slice_scores["metrics"].get(key) for slice_scores in slices_of_kind.values()]
    return not any(value < 0 or value > 1 for value in values if value is not None)


def _overall_scores(scores: Scores, row: int) -> dict[str, float | None]:
    return {key: float(values[row]) for key, values in scores.items() if not key.startswith(CLASS)}


def _per_class_scores(scores: Scores, scoring: Scoring, protocol: RunProtocol) -> dict[str, ClassScores]:
    """Each class's scores on the whole split, which is row 0, followed by the task's details of the class."""
    columns = {key.removeprefix(CLASS): values[0] for key, values in scores.items() if key.startswith(CLASS)}
    details = scoring.details.get("per_class", {})
    names = protocol["labels"]["names"] if "labels" in protocol else []
    per_class = {}
    for index, name in enumerate(names):
        class_scores = {key: float(values[index]) for key, values in columns.items()}
        per_class[name] = {**class_scores, **details.get(name, {})}
    return per_class


def summarise_scoring(
    scoring: Scoring, records: Sequence[Record], protocol: RunProtocol, with_intervals: bool = True
) -> Summary:
    conditions = thirds_of(records, protocol)
    members, too_fine = slice_members(records, conditions)
    # Row 0 is the whole split, and each slice has a row after it.
    rows = np.stack([np.ones(len(records), bool), *members.values()])
    by_statistic = [statistic.scores(rows) for statistic in scoring.statistics]
    scores = _merged(by_statistic)
    slices: dict[str, dict[str, SliceScores]] = {}
    for row, ((kind, value), chosen) in enumerate(members.items(), start=1):
        slices.setdefault(kind, {})[value] = {"num_samples": int(chosen.sum()), "metrics": _overall_scores(scores, row)}
    common: ScoreResults = {
        "headline": scoring.headline,
        "metrics": _overall_scores(scores, 0),
        "per_class": _per_class_scores(scores, scoring, protocol),
        "slices": slices,
        "intervals": {},
    }
    details = {key: value() if callable(value) else value for key, value in scoring.details.items()}
    details.pop("per_class", None)
    warnings = list(scoring.warnings)
    if conditions:
        details["conditions"] = condition_findings(conditions, scoring, records, protocol)
        warnings += condition_warnings(conditions, details["conditions"])
        for thirds in conditions:
            for level in thirds.members:
                slices[thirds.kind][level]["label"] = thirds.label(level)
    results = cast(ScoreResults, {**common, **details})
    results["metric_info"] = describe_metrics(results, scoring.metric_info)
    results["lower_is_better"] = sorted(
        key for key, info in results["metric_info"].items() if info["direction"] == "lower"
    )
    if with_intervals and scoring.statistics:
        _add_intervals(results, scoring, by_statistic, records, members, protocol.get("group"))
    if scoring.statistics:
        warnings += sample_warnings(len(records), scoring.image_scores, has_groups=protocol.get("group") is not None)
    unsliced = [
        RunWarning("too_many_slices", f"The column {kind} has over {MOST_VALUES} values, so it gets no slices.")
        for kind in too_fine
    ]
    return Summary(results, warnings + unsliced, scoring.image_scores)


def _add_intervals(
    results: ScoreResults,
    scoring: Scoring,
    by_statistic: Sequence[Scores],
    records: Sequence[Record],
    members: SliceMembers,
    group: str | None,
) -> None:
    """Write the intervals into `results`. Costly scores get an interval over the images of the whole split only."""
    is_costly = [scores.keys() <= scoring.costly for scores in by_statistic]
    cheap = [statistic for statistic, costly in zip(scoring.statistics, is_costly, strict=True) if not costly]
    costly = [statistic for statistic, costly in zip(scoring.statistics, is_costly, strict=True) if costly]
    cheap_keys = [key for key in results["metrics"] if key not in scoring.costly]
    unbounded = {key for key, info in results["metric_info"].items() if not MetricInfo(**info).is_percent}
    everything = np.ones(len(records), bool)

    over_images = intervals(cheap, everything, unbounded=unbounded)
    over_images |= intervals(costly, everything, blocks=FEWER_BLOCKS, unbounded=unbounded)
    results["intervals"] = over_images.overall(list(results["metrics"]))
    results["interval_level"] = LEVEL
    for index, class_scores in enumerate(results["per_class"].values()):
        class_scores["intervals"] = over_images.of_class(index)
        class_scores["few_images"] = rests_on_few(class_scores, scoring.class_headline)
    for (kind, value), chosen in members.items():
        over_slice = intervals(cheap, chosen, blocks=FEWER_BLOCKS, unbounded=unbounded)
        results["slices"][kind][value]["intervals"] = over_slice.overall(cheap_keys)
    if groups := groups_of(records, group):
        over_groups = intervals(cheap, everything, groups.units, unbounded=unbounded)
        results["groups"] = {"kind": groups.kind, "count": len(groups.names)}
        results["group_intervals"] = over_groups.overall(cheap_keys)
        for index, class_scores in enumerate(results["per_class"].values()):
            class_scores["group_intervals"] = over_groups.of_class(index)
