"""Which method is best in a column, and which cannot be told from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isnan, nan

from ...schema import CLASS, MetricInfo
from ...scores.differences import Difference, SharedSamples, apply_holm, differences, pair_statistics
from ...scores.seeds import Spread, welch_interval
from ...scores.slices import Groups
from ..settings import Setting
from ..verdict import excludes_zero, is_significant
from .columns import Column
from .methods import Scorings


@dataclass(frozen=True)
class Ranking:
    """Of one column, by the methods' names."""

    best: Sequence[str] = ()
    """Several, if their scores are equal."""
    close: Sequence[str] = ()
    """Those that cannot be told from the best."""
    untested: Sequence[str] = ()


def spread_of(method: Setting, column: Column) -> Spread:
    """NaN unless every seed has the score."""
    return Spread.of([column.read(run.results).value for run in method.runs])


class Ranker:
    """Tests a pair of methods on all columns at once, when one of the two is first found to be a column's best."""

    def __init__(
        self, methods: Sequence[Setting], scorings: Scorings, columns: Sequence[Column], groups: Groups | None
    ) -> None:
        """With `groups`, a difference must hold over them too."""
        self._methods, self._scorings, self._groups = methods, scorings, groups
        self._keys = {column.key if column.class_name is None else CLASS + column.key for column in columns}
        self._tested: dict[frozenset[str], dict[tuple[str, str | None], Difference]] = {}

    def _test_pair(self, first: str, second: str) -> dict[tuple[str, str | None], Difference]:
        run = self._methods[0].runs[0]
        samples = SharedSamples(len(run.records), list(run.per_class), {}, self._groups)
        sides = ([scoring.statistics for scoring in self._scorings[name]] for name in (first, second))
        matched = pair_statistics(next(sides), next(sides), samples.size)
        shown = {keys: paired for keys, paired in matched.items() if self._keys.intersection(keys)}
        # Whatever the table shows is tested, however costly or minor it is.
        scoring = self._scorings[first][0]
        infos = {key: replace(scoring.metric_info.get(key, MetricInfo()), prominence="primary") for key in self._keys}
        scoring = replace(scoring, costly=frozenset(), metric_info=scoring.metric_info | infos)
        return {(row.metric, row.name): row for row in differences(shown, samples, str(scoring.headline), scoring)}

    def _difference(self, first: str, second: str, column: Column) -> Difference:
        pair = frozenset((first, second))
        if pair not in self._tested:
            self._tested[pair] = self._test_pair(first, second)
        return replace(self._tested[pair].get((column.key, column.class_name), Difference("", column.key, nan)))

    def rank(self, column: Column) -> Ranking:
        spreads = {method.name: spread_of(method, column) for method in self._methods}
        means = {name: spread.mean for name, spread in spreads.items() if not isnan(spread.mean)}
        if len(set(means.values())) < 2:
            return Ranking()
        top = min(means.values()) if column.info.lower_is_better else max(means.values())
        best = [name for name, mean in means.items() if mean == top]
        rows = {name: self._difference(best[0], name, column) for name in means if name not in best}
        apply_holm(list(rows.values()))
        close, untested = [], []
        for name, row in rows.items():
            told_apart = []
            if not isnan(row.p_value):
                told_apart.append(is_significant(row))
                if self._groups is not None:
                    told_apart.append(excludes_zero(row.group_low, row.group_high))
            if not isnan((over_seeds := welch_interval(spreads[best[0]], spreads[name]))[0]):
                told_apart.append(excludes_zero(*over_seeds))
            if not told_apart:
                untested.append(name)
            elif not all(told_apart):
                close.append(name)
        return Ranking(best, close, untested)
