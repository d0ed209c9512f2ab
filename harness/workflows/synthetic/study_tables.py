"""The tables of a study."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from ...analysis.published import published_table
from ...analysis.verdict import is_significant
from ...errors import count
from ...render.formatting import score_text
from ...render.table import Cell, Score, Table
from ...schema import MetricInfo, info_of
from ...scores.differences import Difference
from ...scores.frequency import GROUPS
from ...scores.seeds import Spread
from ...tasks.image_sets.tables import DISTANCE_CAVEAT
from .distribution_report import distance_info
from .study import Case, Gain, spread_of
from .study_schema import StoredCase

_SUMMARY_METRICS = {"miou": "mIoU", **{f"miou_{group}": group for group in GROUPS}}
"""The keys of the overall scores, with their column titles."""
_MAX_CLASS_COLUMNS = 12


def _mean_text(spread: Spread) -> str:
    text = score_text(MetricInfo(), spread.mean)
    if np.isfinite(spread.sd):
        text += f" ± {score_text(MetricInfo(), spread.sd)}"
    return text


def _difference_text(gain: Gain, row: Difference) -> str:
    text = str(Score(row.delta, row.low, row.high, signed=True))
    if gain.holds(row):
        return f"* {text}"
    if is_significant(row):
        return f"† {text}"
    return text


def _synthetic_gain_text(case: Case, baseline: str, metric: str) -> str | None:
    gain = case.gains.get(("synthetic", baseline))
    return _difference_text(gain, gain.row(metric)) if gain else None


def arm_table(cases: Sequence[Case], with_classes: bool) -> Table:
    """The scores of each model and arm in one scenario, as a paper would list them."""
    first = cases[0]
    classes = first.classes if with_classes and len(first.classes) <= _MAX_CLASS_COLUMNS else []
    rows: list[list[Cell]] = []
    for case in cases:
        for name, arm in case.arms.items():
            means = [_mean_text(arm.spread(metric)) for metric in _SUMMARY_METRICS]
            class_ious = [Score(spread_of(arm, "iou", class_name).mean) for class_name in classes]
            rows.append([case.variant, name, *means, *class_ious])
    seeds = max(len(arm.runs) for arm in first.arms.values())
    tail = ", ".join(first.results["frequency_groups"]["tail"]) or "none"
    note = (
        f"{count(first.results['num_samples'], 'image')}, {count(seeds, 'seed')}, "
        f"{count(first.results['training']['steps'], 'step')} per arm. Tail: {tail}."
    )
    return Table(["model", "arm", *_SUMMARY_METRICS.values(), *classes], rows, first.scenario, note, left=2)


def difference_table(case: Case) -> Table:
    """A row for each overall score and each class, and a column for each pair of arms."""
    columns = []
    for gain in case.gains.values():
        columns.append({(row.metric, row.name): _difference_text(gain, row) for row in gain.rows})
    rows: list[list[Cell]] = []
    for metric in _SUMMARY_METRICS:
        label = info_of(case.results, metric).label
        rows.append([label, "", *(column.get((metric, None)) for column in columns)])
    for class_name in case.classes:
        group = case.results["per_class"][class_name]["group"]
        rows.append([class_name, group, *(column.get(("iou", class_name)) for column in columns)])
    header = ["score", "group", *(f"{arm} - {baseline}" for arm, baseline in case.gains)]
    return Table(header, rows, f"{case.scenario}, {case.variant}: paired differences", left=2)


def gain_table(cases: Sequence[Case]) -> Table:
    columns = {
        "mIoU": ("real", "miou"),
        "tail mIoU": ("real", "miou_tail"),
        "tail, over oversampling": ("oversampled", "miou_tail"),
    }
    rows = []
    for case in cases:
        gains = [_synthetic_gain_text(case, baseline, metric) for baseline, metric in columns.values()]
        rows.append((case.scenario, case.variant, *gains))
    return Table(["scenario", "model", *columns], rows, "What the synthetic pairs add", left=2)


def distance_table(cases: Sequence[Case]) -> Table | None:
    """The feature distances beside the gain in mIoU. None if no case has a distribution check."""
    rows = []
    score_names: dict[str, str] = {}
    for case in cases:
        if case.distribution is None:
            continue
        features = case.distribution["all"]["images"]
        score_names = case.distribution["score_names"]
        info = distance_info(case.distribution)
        at_equal_sizes = None
        if yardstick := features["yardstick"]:
            synthetic_fid = score_text(info["fid"], yardstick["generated"]["fid"])
            real_fid = score_text(info["fid"], yardstick["real"]["fid"])
            at_equal_sizes = f"{synthetic_fid} / {real_fid}"
        distances = [Score.of(features, key, info=info[key]) for key in score_names]
        gain = _synthetic_gain_text(case, "real", "miou")
        rows.append((case.scenario, case.variant, gain, *distances, at_equal_sizes))
    if not rows:
        return None
    header = ["scenario", "model", "mIoU gain", *score_names.values(), "at equal sizes / real to real"]
    note = (
        f"From the pairs that were mixed in to the real training images. The last column is {score_names['fid']} "
        f"between sets of equal size: synthetic to real, then real to real. {DISTANCE_CAVEAT}"
    )
    return Table(header, rows, "Distance beside gain", note, left=2)


def published_comparison(cases: Sequence[Case]) -> Table | None:
    """Each arm's mean mIoU beside the published scores, if the split has any."""
    results_by_name = {}
    for case in cases:
        for name, arm in case.arms.items():
            metrics = {"miou": arm.spread("miou").mean}
            results_by_name[f"{case.variant}, {name}"] = {**case.results, "metrics": metrics, "intervals": {}}
    return published_table(results_by_name)


def csv_table(cases: Sequence[StoredCase]) -> Table:
    """Every difference of the study, one in each row."""
    keys = ["arm", "baseline", "metric", "name", "delta", "low", "high", "p_holm", "seed_low", "seed_high"]
    cells_of = itemgetter(*keys)
    rows = []
    for case in cases:
        rows += [[case["scenario"], case["variant"], *cells_of(difference)] for difference in case["differences"]]
    return Table(["scenario", "model", *keys], rows)
