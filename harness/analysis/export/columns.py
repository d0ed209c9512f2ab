"""The columns of the exported table. Every kind of column comes from `columns_of`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...errors import UserError, did_you_mean, format_list
from ...labels import require_class
from ...render.table import Score
from ...schema import CLASS, MetricInfo, Results, info_of
from ...tasks.tables import class_name, score_heading, scores_at_least
from ..cost_tables import COST_COLUMNS, CostColumn, cost_columns
from .options import ExportOptions

ALL_CLASSES = "all"


@dataclass(frozen=True)
class Column:
    heading: str
    info: MetricInfo
    read: Callable[[Results], Score]
    """One run's number, with its interval if it has one."""
    key: str
    """The score's key in results.json. If the records give that score, the methods are tested against the best."""
    class_name: str | None = None
    cost: CostColumn | None = None
    """Set for a column of `metrics=cost`, which is not ranked."""


def _cost_column(runs: Sequence[Results], cost: CostColumn) -> Column:
    """All its numbers have the digits that the smallest needs."""
    cells = [cost.cell([results.get("cost")]) for results in runs]
    if all(cell.value is None for cell in cells):
        raise UserError(f"No run has cost.{cost.key}. Evaluate with metrics=cost, or leave it out of --scores.")
    info = max((cell.info for cell in cells if cell.value is not None), key=lambda info: info.digits)
    return Column(cost.heading, info, lambda results: cost.cell([results.get("cost")]), f"cost.{cost.key}", cost=cost)


def _score_column(runs: Sequence[Results], key: str, intervals: str) -> Column:
    results = next((results for results in runs if key in results["metrics"]), None)
    if results is None and (cost := next((cost for cost in COST_COLUMNS if key == f"cost.{cost.key}"), None)):
        return _cost_column(runs, cost)
    if results is None:
        known = list(dict.fromkeys(name for results in runs for name in results["metrics"]))
        raise UserError(f"No run has the score {key}.{did_you_mean(key, known)} They have {format_list(known, 40)}.")
    return Column(score_heading(results, key), info_of(results, key), partial(Score.of, key=key, over=intervals), key)


def _class_score_key(results: Results, wanted: str | None, first_score: str) -> str:
    """By default the class score that goes with the first column, as `ap` does, or else the most prominent."""
    keys = [key.removeprefix(CLASS) for key in results["metric_info"] if key.startswith(CLASS)]
    if not keys:
        raise UserError("These runs have no scores for each class. Leave out --classes and --class-score.")
    if wanted is None:
        return first_score if first_score in keys else keys[0]
    if wanted not in keys:
        raise UserError(f"A class has no score {wanted}.{did_you_mean(wanted, keys)} It has {format_list(keys, 20)}.")
    return wanted


def _read_class_score(name: str, key: str, intervals: str, results: Results) -> Score:
    return Score.of(results["per_class"][name], key, over=intervals)


def _class_columns(results: Results, key: str, wanted: Sequence[str], intervals: str) -> Iterator[Column]:
    classes = list(results["per_class"])
    if wanted and (list(wanted) != [ALL_CLASSES] or ALL_CLASSES in classes):
        classes = list(dict.fromkeys(require_class("--classes", name, classes) for name in wanted))
    info = info_of(results, CLASS + key)
    for name in classes:
        read = partial(_read_class_score, name, key, intervals)
        yield Column(class_name(name, results["per_class"][name]), info, read, key, name)


def _without_percent_remark(column: Column) -> Column:
    """With no percentage beside it, a plain number need not say that it is none."""
    return column if column.info.unit or column.class_name else replace(column, heading=column.info.label)


def columns_of(runs: Sequence[Results], options: ExportOptions) -> list[Column]:
    """By default the headline and each class, or the primary scores where there is only one class, and any cost."""
    first = runs[0]
    has_classes = len(first["per_class"]) > 1 and any(key.startswith(CLASS) for key in first["metric_info"])
    with_classes = bool(options.classes or options.class_score) or (has_classes and not options.scores)
    defaults = [str(first["headline"])] if with_classes else scores_at_least(first, "primary")
    intervals = "group_intervals" if options.over == "groups" else "intervals"
    columns = [_score_column(runs, key, intervals) for key in dict.fromkeys(options.scores or defaults)]
    if with_classes:
        class_score = _class_score_key(first, options.class_score, columns[0].key)
        columns += _class_columns(first, class_score, options.classes, intervals)
    if not any(column.info.is_percent for column in columns):
        columns = list(map(_without_percent_remark, columns))
    if not options.scores:
        columns += [_cost_column(runs, cost) for cost in cost_columns([results.get("cost") for results in runs])]
    return columns
