"""A comparison as tables and sentences, for the terminal, the page, Markdown and LaTeX alike."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isnan
from typing import Any

from ..errors import count, format_list, plural
from ..render.formatting import score_text, slice_name
from ..render.table import Cell, PValue, Score, Table
from ..schema import CLASS, MetricInfo, Results, info_of
from ..scores.differences import Difference
from ..scores.intervals import no_interval_reason
from ..tasks.tables import FEW_IMAGES_NOTE, class_name, score_heading
from .comparison import Comparison, Contrast
from .cost_tables import cost_columns, cost_note
from .published import published_table
from .settings import Setting
from .verdict import delta_cell, has_seed_interval, is_significant

_METHOD = (
    "Differences are in points, with paired 95% intervals over images. p is from a paired permutation test, with "
    "Holm's correction; the intervals are not corrected. * marks a difference that is significant by both."
)
_BRIEF_ROWS = 12
_CSV_COLUMNS = (
    *("run", "baseline", "dataset", "family", "kind", "name", "metric", "baseline_value", "value", "delta"),
    *("low", "high", "p_value", "p_holm", "group_low", "group_high", "seed_low", "seed_high", "seeds", "sd"),
)


def _has_several_seeds(comparison: Comparison) -> bool:
    return any(len(setting.runs) > 1 for setting in comparison.settings)


def _seed_table(comparison: Comparison) -> Table:
    metric, info = comparison.metric, comparison.info
    header = ["setting", "seeds", f"mean {score_heading(comparison.results, metric)}", "sd", "range"]
    rows: list[list[Cell]] = []
    for setting in comparison.settings:
        spread = setting.spread(metric)
        mean, sd = Score(spread.mean, info=info, digits=2), Score(spread.sd, info=info, digits=2)
        score_range = f"{score_text(info, spread.lowest)} to {score_text(info, spread.highest)}"
        rows.append([setting.name, spread.runs, mean, sd, score_range])
    if not comparison.contrasts:
        return Table(header, rows, _title(comparison))

    rows[0].append(None)
    for row, contrast in zip(rows[1:], comparison.contrasts, strict=True):
        row.append(Score(contrast.rows[0].delta, *contrast.seed_interval, info, digits=2, signed=True))
    note = "sd is the standard deviation over seeds. The difference has Welch's 95% interval over seeds."
    return Table([*header, "difference, over seeds"], rows, _title(comparison), note)


def _run_table(comparison: Comparison) -> Table:
    """For settings of one run each."""
    deltas = [None, *(delta_cell(contrast.rows[0], comparison.info) for contrast in comparison.contrasts)]
    rows = [
        (setting.name, Score.of(setting.runs[0].results, comparison.metric, digits=2), delta)
        for setting, delta in zip(comparison.settings, deltas, strict=True)
    ]
    header = ["run", score_heading(comparison.results, comparison.metric), "minus the baseline"]
    return Table(header, rows, _title(comparison), bar=1)


def _cost_table(comparison: Comparison) -> Table | None:
    columns = cost_columns([cost for setting in comparison.settings for cost in setting.costs])
    if not columns:
        return None
    rows: list[list[Cell]] = []
    for setting in comparison.settings:
        score = Score(setting.spread(comparison.metric).mean, info=comparison.info, digits=2)
        rows.append([setting.name, score, *(column.cell(setting.costs) for column in columns)])
    header = ["run", score_heading(comparison.results, comparison.metric), *(column.heading for column in columns)]
    note = cost_note([(setting.name, cost) for setting in comparison.settings for cost in setting.costs])
    if _has_several_seeds(comparison):
        note += " Each number is a mean over seeds."
    return Table(header, rows, "Cost", note)


def _title(comparison: Comparison) -> str:
    protocol, size = comparison.results["protocol"], count(comparison.results["num_samples"], "image")
    return f"{protocol['dataset']}, {protocol['split']} split, {size}"


def _mean_results(setting: Setting) -> Results:
    """The first run's results, with each score's mean over the seeds and no intervals."""
    first = setting.runs[0]
    means: dict[str, float | None] = {metric: setting.spread(metric).mean for metric in first.metrics}
    return {**first.results, "metrics": means, "intervals": {}}


def overview(comparison: Comparison) -> Iterator[Table]:
    """Each setting's own score, the published ones, and the cost."""
    if _has_several_seeds(comparison):
        yield _seed_table(comparison)
        results_by_name = {setting.name: _mean_results(setting) for setting in comparison.settings}
    else:
        yield _run_table(comparison)
        results_by_name = {setting.name: setting.runs[0].results for setting in comparison.settings}
    if published := published_table(results_by_name):
        yield published
    if cost_table := _cost_table(comparison):
        yield cost_table


def _row_label(comparison: Comparison, row: Difference) -> str:
    name = row.name or ""
    if row.family == "class":
        return class_name(name, comparison.results["per_class"][name])
    if row.family == "slice":
        return slice_name(name, comparison.results["slices"][row.kind or ""][name])
    return score_heading(comparison.results, row.metric)


def _row_info(comparison: Comparison, row: Difference) -> MetricInfo:
    return info_of(comparison.results, CLASS + row.metric if row.family == "class" else row.metric)


def _group_interval(row: Difference, info: MetricInfo) -> str:
    return Score(row.delta, row.group_low, row.group_high, info, digits=2, signed=True).interval


def _difference_cells(comparison: Comparison, row: Difference, with_group_interval: bool) -> list[Cell]:
    info = _row_info(comparison, row)
    label = _row_label(comparison, row)
    if is_significant(row):
        label += " *"
    p_value = PValue(None if isnan(row.p_holm) else row.p_holm)
    cells: list[Cell] = [
        label,
        Score(row.baseline_value, info=info),
        Score(row.value, info=info),
        delta_cell(row, info),
        p_value,
    ]
    if with_group_interval:
        cells.append(_group_interval(row, info) or "-")
    return cells


def _difference_table(
    comparison: Comparison, row_heading: str, title: str, rows: Sequence[Difference], brief: bool
) -> Table:
    shown = [row for row in rows if not isnan(row.baseline_value) or not isnan(row.value)]
    notes = []
    if brief and len(shown) > _BRIEF_ROWS:
        significant = sum(map(is_significant, shown))
        notes.append(
            f"Of {len(shown)} differences, {significant} {'is' if significant == 1 else 'are'} significant. These are "
            f"the {_BRIEF_ROWS} clearest, and --all shows the rest."
        )
        shown = sorted(shown, key=lambda row: (isnan(row.p_value), row.p_value, -abs(row.delta)))[:_BRIEF_ROWS]
    per_class = comparison.results["per_class"]
    if row_heading == "class" and any(per_class[row.name or ""].get("few_images") for row in shown):
        notes.append(FEW_IMAGES_NOTE)

    header = [row_heading, "baseline", "run", "difference", "p"]
    with_group_interval = not brief and any(not isnan(row.group_low) for row in shown)
    if with_group_interval:
        header.append(f"over {plural(comparison.group or '')}")
    cells = [_difference_cells(comparison, row, with_group_interval) for row in shown]
    return Table(header, cells, title, " ".join(notes), bar=3)


def contrast_tables(comparison: Comparison, contrast: Contrast, brief: bool = False) -> Iterator[Table]:
    """One table for each family of tests. `brief` keeps to what a terminal can show."""
    overall = contrast.family("overall")
    if brief:
        overall = [row for row in overall if _row_info(comparison, row).is_at_least("secondary")]
    families = {
        ("score", "Overall"): [*contrast.family("headline"), *overall],
        ("group", "By frequency group"): contrast.family("frequency"),
    }
    for row in contrast.family("class") + contrast.family("slice"):
        kind = row.kind or "class"
        title = f"{_row_info(comparison, row).label} by {kind}"
        families.setdefault((kind, title), []).append(row)
    for (row_heading, title), rows in families.items():
        table = _difference_table(comparison, row_heading, title, rows, brief)
        if table.rows:
            yield table


def contrast_notes(comparison: Comparison, contrast: Contrast) -> Iterator[str]:
    if contrast.protocol_differences:
        # Beside the scores, a bare `precision` would read as one of them.
        changes = [re.sub("^precision ", "number format ", change) for change in contrast.protocol_differences]
        yield f"The protocols differ (baseline first): {format_list(changes, 20)}."
    favouring = contrast.groups_favouring
    if favouring and comparison.group:
        groups = count(sum(favouring.values()), comparison.group)
        tied = f", and neither on {favouring['neither']}" if favouring["neither"] else ""
        sentence = (
            f"Of {groups}, {contrast.setting.name} leads on {favouring['run']}, "
            f"{comparison.baseline.name} on {favouring['baseline']}{tied}."
        )
        if interval := _group_interval(contrast.rows[0], comparison.info):
            sentence += f" On other {plural(comparison.group)}, the difference could lie in {interval}."
        yield sentence


def _holm_families(comparison: Comparison) -> str:
    """The sets of tests that `differences` and `compare_settings` correct together."""
    families: dict[str, None] = {}
    for contrast in comparison.contrasts:
        for row in contrast.rows[1:]:
            if isnan(row.p_value):
                continue
            if row.family == "overall":
                families["the other overall scores, shown or not"] = None
            elif row.family == "frequency":
                families["the frequency groups"] = None
            else:
                families[f"{_row_info(comparison, row).label} by {row.kind or 'class'}"] = None
    label, runs = comparison.info.label, len(comparison.contrasts)
    if runs == 1:
        headline, scope = f"Overall {label} is a single test, so its p needs no correction.", "The"
    else:
        headline, scope = f"Overall {label} is corrected across the {runs} comparisons.", "Within each comparison, the"
    return f"{headline} {scope} correction applies separately to: {'; '.join(families)}." if families else headline


def method_notes(comparison: Comparison) -> Iterator[str]:
    if comparison.contrasts:
        yield _METHOD
        yield _holm_families(comparison)
        if reason := no_interval_reason(comparison.results["num_samples"]):
            yield reason
        if all(has_seed_interval(contrast.seed_interval) for contrast in comparison.contrasts):
            yield "Intervals over images, p and * hold for these seeds only. The first table has intervals over seeds."
        else:
            yield (
                "Intervals over images do not include the variation between training runs. For that, compare a sweep "
                "over several seeds."
            )


def comparison_blocks(comparison: Comparison, brief: bool = False, floating: bool = False) -> Iterator[Table | str]:
    """Every table and note of a comparison, without its warnings and its verdict.

    `floating` tables may end up far from the text, so their titles name the runs.
    """
    yield from overview(comparison)
    for contrast in comparison.contrasts:
        yield f"{contrast.setting.name} against the baseline, {comparison.baseline.name}:"
        pair = f"{contrast.setting.name} against {comparison.baseline.name}"
        for table in contrast_tables(comparison, contrast, brief):
            yield replace(table, title=f"{table.title}: {pair}") if floating else table
        yield from contrast_notes(comparison, contrast)
    if notes := " ".join(method_notes(comparison)):
        yield notes


def _flat_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    content = comparison.as_dict()
    for key in ("comparisons", "per_class", "slices"):
        yield from content[key]
    for setting in content["settings"]:
        names = {"run": setting["name"], "family": "setting", "dataset": setting["dataset"]}
        for metric, spread in setting["metrics"].items():
            yield {**names, "metric": metric, "value": spread["mean"], "seeds": spread["runs"], "sd": spread["sd"]}
        cost = dict(setting.get("cost", {}))
        names |= {"family": "cost", "name": cost.pop("device", None)}
        for key, value in cost.items():
            yield {**names, "metric": f"cost.{key}", "value": value}
    for published in content["published"]:
        names = {"run": published["name"], "family": "published", "name": published["source"]}
        for metric, value in published["metrics"].items():
            yield {**names, "metric": metric, "value": value}


def flat_table(comparisons: Sequence[Comparison]) -> Table:
    """Every number in one table, for CSV."""
    rows = [row for comparison in comparisons for row in _flat_rows(comparison)]
    return Table(_CSV_COLUMNS, [[row.get(column) for column in _CSV_COLUMNS] for row in rows])
