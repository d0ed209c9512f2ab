"""Every difference between two runs that is tested: overall, by frequency group, by class and by slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm, nan

import numpy as np

from ..schema import CLASS
from .frequency import GROUPS
from .intervals import too_few
from .jackknife import FEWER_BLOCKS, bounds
from .paired import Paired, holm
from .slices import Groups
from .statistic import Pooled, Scoring, Statistic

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
class Samples:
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
    """Match the statistics that every run has, keyed by the names of their scores. Each side has a list a seed."""
    no_rows = np.ones((0, size), bool)
    sides = [[{tuple(s.scores(no_rows)): s for s in run} for run in side] for side in (baselines, others)]
    matched = {}
    for names in sides[0][0]:
        found = [run.get(names) for side in sides for run in side]
        if len({s.counts.shape if isinstance(s, Pooled) else type(s) for s in found}) == 1:
            # Each run is used equally often, so the pairs' mean is the difference of the two sides' means.
            turns = range(lcm(*map(len, sides)))
            matched[names] = Paired(
                [(sides[0][i % len(baselines)][names], sides[1][i % len(others)][names]) for i in turns]
            )
    return matched


def family_of(metric: str, headline: str) -> str:
    frequency = metric in [f"miou_{group}" for group in GROUPS]
    return "headline" if metric == headline else "frequency" if frequency else "overall"


def draws_for(tests: int, least: int = _DRAWS) -> int:
    """The number of permutations, for a family of this many tests."""
    return max(least, _DRAWS_PER_TEST * tests)


def _unbounded(scoring: Scoring) -> set[str]:
    return {key for key, info in scoring.metric_info.items() if not info.is_percent}


def _whole_split(paired: Paired, samples: Samples, headline: str, scoring: Scoring) -> Iterator[Difference]:
    everything, groups, unbounded = samples.everything, samples.groups, _unbounded(scoring)
    replicates = None if too_few(samples.size) else paired.leave_out(everything)
    ends = bounds(replicates, -1, unbounded) if replicates else {}
    grouped = groups is not None and not too_few(samples.size, len(groups.names))
    group_ends = bounds(paired.leave_out(everything, groups.units), -1, unbounded) if groups and grouped else {}
    p_values = paired.p_values(everything, draws_for(len(samples.classes)))
    for key, rows in (replicates.whole if replicates else paired.difference(everything[None])).items():
        metric = key.removeprefix(CLASS)
        none = (np.full_like(rows[0], nan),) * 2
        columns = np.stack([rows[0], *ends.get(key, none), p_values[key], none[0], *group_ends.get(key, none)])
        if key == metric:
            yield Difference(family_of(metric, headline), metric, *columns.tolist())
        elif key in scoring.metric_info and scoring.metric_info[key].is_at_least("secondary"):
            for name, numbers in zip(samples.classes, columns.T.tolist(), strict=True):
                yield Difference("class", metric, *numbers, name=name)  # type: ignore[misc]


def _slices(paired: Paired, samples: Samples, metric: str, scoring: Scoring) -> Iterator[Difference]:
    kinds = [kind for kind, _ in samples.slices]
    for (kind, value), members in samples.slices.items():
        if members.all():
            continue
        row = Difference("slice", metric, float(paired.difference(members[None])[metric][0]), name=value, kind=kind)
        if not too_few(int(members.sum())):
            replicates = paired.leave_out(members, blocks=FEWER_BLOCKS)
            row.low, row.high = map(float, bounds(replicates, -1, _unbounded(scoring))[metric])
        draws = draws_for(kinds.count(kind), _SLICE_DRAWS)
        row.p_value = float(paired.p_values(members, draws, FEWER_BLOCKS)[metric])
        yield row


def correct(family: Sequence[Difference]) -> None:
    for row, adjusted in zip(family, holm([row.p_value for row in family]).tolist(), strict=True):
        row.p_holm = adjusted


def differences(
    matched: Mapping[tuple[str, ...], Paired], samples: Samples, headline: str, scoring: Scoring
) -> list[Difference]:
    """Slices are tested on the headline alone. Each class score, and each kind of slice, is a family of its own.

    `scoring` is the baseline's, which says what kind each score is. A class score is tested if it is prominent.
    """
    rows: list[Difference] = []
    for names, paired in matched.items():
        if samples.size <= _COSTLY_UP_TO or not set(names) <= scoring.costly - {headline}:
            rows += _whole_split(paired, samples, headline, scoring)
        if headline in names:
            rows += _slices(paired, samples, headline, scoring)
    families: dict[object, list[Difference]] = {}
    for row in rows:
        families.setdefault((row.family, row.kind, row.family == "class" and row.metric), []).append(row)
    for family in families.values():
        correct(family)
    return rows
