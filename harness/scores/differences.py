"""Every difference between two runs that is tested: overall, by frequency group, by class and by slice."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm, nan

import numpy as np

from ..schema import CLASS
from .class_pooled import ClassPooled
from .frequency import GROUPS
from .intervals import no_interval_reason
from .jackknife import FEWER_BLOCKS, Bounds, bounds
from .paired import Paired, holm
from .permutation import p_values
from .slices import Groups
from .statistic import Pooled, Scores, Scoring, Statistic

# Holm's correction multiplies the smallest p-value by the family's size, so a large family needs more draws.
_DRAWS, _SLICE_DRAWS, _DRAWS_PER_TEST = 4999, 999, 40
_COSTLY_UP_TO = 500
"""With more images, a costly score is tested only if it is the one asked for."""


@dataclass
class Difference:
    """A score of one run minus the baseline's. What is undefined, or cannot be tested, is NaN."""

    family: str
    """`headline`, `overall`, `frequency`, `class` or `slice`."""
    metric: str
    delta: float
    low: float = nan
    high: float = nan
    p_value: float = nan
    p_holm: float = nan
    group_low: float = nan
    group_high: float = nan
    name: str | None = None
    """The class, or the slice's value."""
    kind: str | None = None
    """The slice's kind."""
    baseline_value: float = nan
    value: float = nan


@dataclass(frozen=True)
class SharedSamples:
    """What the two runs share."""

    size: int
    classes: Sequence[str]
    slices: Mapping[tuple[str, str], np.ndarray]
    groups: Groups | None

    @property
    def everything(self) -> np.ndarray:
        return np.ones(self.size, bool)


def pair_statistics(
    baselines: Sequence[Sequence[Statistic]], others: Sequence[Sequence[Statistic]], size: int
) -> dict[tuple[str, ...], Paired]:
    """Pair up the statistics that every run has, keyed by the names of their scores.

    Each side has one list of statistics for each seed. `size` is the number of images.
    """
    baseline_runs = [_by_score_names(statistics, size) for statistics in baselines]
    other_runs = [_by_score_names(statistics, size) for statistics in others]
    # Each run is used equally often, so the pairs' mean is the difference of the two sides' means.
    run_pairs = [
        (baseline_runs[index % len(baselines)], other_runs[index % len(others)])
        for index in range(lcm(len(baselines), len(others)))
    ]
    matched = {}
    for names in baseline_runs[0]:
        if _are_comparable([run.get(names) for run in baseline_runs + other_runs]):
            matched[names] = Paired([(baseline[names], other[names]) for baseline, other in run_pairs])
    return matched


def _by_score_names(statistics: Sequence[Statistic], images: int) -> dict[tuple[str, ...], Statistic]:
    no_subsets = np.ones((0, images), bool)  # Scoring these gives the names at no cost.
    return {tuple(statistic.scores(no_subsets)): statistic for statistic in statistics}


def _are_comparable(statistics: Sequence[Statistic | None]) -> bool:
    """Whether all are of one type and, if pooled, have counts of one shape."""
    forms = {
        (type(statistic), statistic.counts.shape if isinstance(statistic, Pooled | ClassPooled) else None)
        for statistic in statistics
    }
    return len(forms) == 1


def family_of(metric: str, headline: str) -> str:
    """The family of tests that an overall score belongs to."""
    if metric == headline:
        return "headline"
    if metric in [f"miou_{group}" for group in GROUPS]:
        return "frequency"
    return "overall"


def draws_for(tests: int, least: int = _DRAWS) -> int:
    """The number of permutations, for a family of this many tests."""
    return max(least, _DRAWS_PER_TEST * tests)


def _unbounded(scoring: Scoring) -> set[str]:
    """The scores that are no fractions, whose intervals are never clipped."""
    return {key for key, info in scoring.metric_info.items() if not info.is_percent}


def _whole_split_differences(
    paired: Paired, p_value_of: Scores, samples: SharedSamples, headline: str, scoring: Scoring
) -> Iterator[Difference]:
    everything, groups, unbounded = samples.everything, samples.groups, _unbounded(scoring)
    image_bounds: Bounds = {}
    group_bounds: Bounds = {}
    if no_interval_reason(samples.size):
        deltas = paired.difference(everything[None])
    else:
        replicates = paired.leave_out(everything)
        deltas = replicates.whole
        image_bounds = bounds(replicates, lowest=-1, unbounded=unbounded)
    if groups is not None and not no_interval_reason(samples.size, len(groups.names)):
        group_bounds = bounds(paired.leave_out(everything, groups.units), lowest=-1, unbounded=unbounded)

    for key, (delta,) in deltas.items():
        # Each column is a scalar for an overall score, and (classes,) for a per-class one.
        undefined = np.full_like(delta, nan)
        columns = {"delta": delta, "p_value": p_value_of[key]}
        columns["low"], columns["high"] = image_bounds.get(key, (undefined, undefined))
        columns["group_low"], columns["group_high"] = group_bounds.get(key, (undefined, undefined))
        if not key.startswith(CLASS):
            numbers = {field: column.item() for field, column in columns.items()}
            yield Difference(family_of(key, headline), key, **numbers)
        elif key in scoring.metric_info and scoring.metric_info[key].is_at_least("secondary"):
            for name, index in zip(samples.classes, range(len(delta)), strict=True):
                numbers = {field: column[index].item() for field, column in columns.items()}
                yield Difference("class", key.removeprefix(CLASS), name=name, **numbers)


def _slice_differences(paired: Paired, samples: SharedSamples, metric: str, scoring: Scoring) -> Iterator[Difference]:
    slices_per_kind = Counter(kind for kind, _ in samples.slices)
    for (kind, value), members in samples.slices.items():
        if members.all():
            continue
        delta = float(paired.difference(members[None])[metric][0])
        row = Difference("slice", metric, delta, name=value, kind=kind)
        if not no_interval_reason(int(members.sum())):
            replicates = paired.leave_out(members, blocks=FEWER_BLOCKS)
            low, high = bounds(replicates, lowest=-1, unbounded=_unbounded(scoring))[metric]
            row.low, row.high = float(low), float(high)
        draws = draws_for(slices_per_kind[kind], _SLICE_DRAWS)
        row.p_value = float(paired.p_values(members, draws, FEWER_BLOCKS)[metric])
        yield row


def apply_holm(family: Sequence[Difference]) -> None:
    """Set `p_holm` in each row of one family of tests."""
    for row, adjusted in zip(family, holm([row.p_value for row in family]).tolist(), strict=True):
        row.p_holm = adjusted


def differences(
    matched: Mapping[tuple[str, ...], Paired], samples: SharedSamples, headline: str, scoring: Scoring
) -> list[Difference]:
    """Slices are tested on the headline alone. Each class score, and each kind of slice, is a family of its own.

    `scoring` is the baseline's, which says what kind each score is. A class score is tested if it is prominent.
    """
    untested = scoring.costly - {headline} if samples.size > _COSTLY_UP_TO else set()
    tests = {names: paired.swaps(samples.everything) for names, paired in matched.items() if set(names) - untested}
    p_values_of = dict(zip(tests, p_values(list(tests.values()), draws_for(len(samples.classes))), strict=True))
    rows: list[Difference] = []
    for names, paired in matched.items():
        if names in tests:
            rows += _whole_split_differences(paired, p_values_of[names], samples, headline, scoring)
        if headline in names:
            rows += _slice_differences(paired, samples, headline, scoring)
    families: dict[tuple[str, str | None, str | None], list[Difference]] = {}
    for row in rows:
        class_metric = row.metric if row.family == "class" else None
        families.setdefault((row.family, row.kind, class_metric), []).append(row)
    for family in families.values():
        apply_holm(family)
    return rows
