"""A comparison as tables and sentences, for the terminal, the page, Markdown and LaTeX alike."""

from collections.abc import Iterator, Sequence
from math import isnan

from ..errors import count, format_list, plural
from ..render.formatting import score_text, slice_name
from ..render.table import Cell, PValue, Score, Table
from ..schema import CLASS, MetricInfo, info_of
from ..scores.differences import Difference
from ..scores.intervals import too_few
from ..tasks.tables import FEW_IMAGES_NOTE, class_name, score_heading
from .comparison import Comparison, Contrast
from .published import published_table
from .settings import Setting
from .verdict import delta_cell, is_significant

METHOD = (
    "Differences are in points, with paired 95% intervals over images. p is from a paired permutation test, with "
    "Holm's correction within each table. * marks a difference that both support."
)
_BRIEF_ROWS = 12
_CSV = ["run", "baseline", "dataset", "family", "kind", "name", "metric", "baseline_value", "value", "delta", "low"]
_CSV += ["high", "p_value", "p_holm", "group_low", "group_high", "seed_low", "seed_high", "seeds", "sd"]


def has_seeds(comparison: Comparison) -> bool:
    return any(len(setting.runs) > 1 for setting in comparison.settings)


def _seed_table(comparison: Comparison) -> Table:
    metric, info, rows = comparison.metric, comparison.info, []
    for setting, contrast in zip(comparison.settings, [None, *comparison.contrasts], strict=True):
        spread = setting.spread(metric)
        gain = Score(contrast.rows[0].delta, *contrast.seed_interval, info, digits=2, signed=True) if contrast else None
        ends = " to ".join(score_text(info, end) for end in (spread.lowest, spread.highest))
        rows.append(
            (
                setting.name,
                spread.runs,
                Score(spread.mean, info=info, digits=2),
                Score(spread.sd, info=info, digits=2),
                ends,
                gain,
            )
        )
    note = "sd is the standard deviation over seeds. The difference has Welch's 95% interval over seeds."
    columns = 6 if comparison.contrasts else 5
    header = ["setting", "seeds", f"mean {score_heading(comparison.results, metric)}", "sd", "range", "difference"][
        :columns
    ]
    return Table(header, [row[:columns] for row in rows], _title(comparison), note if comparison.contrasts else "")


def _title(comparison: Comparison) -> str:
    protocol, size = comparison.results["protocol"], count(comparison.results["num_samples"], "image")
    return f"{protocol['dataset']}, {protocol['split']} split, {size}"


def _mean_metrics(setting: Setting) -> dict[str, float]:
    return {metric: setting.spread(metric).mean for metric in setting.runs[0].metrics}


def overview(comparison: Comparison) -> Iterator[Table]:
    """Each setting's own score, and the published ones."""
    metric, settings = comparison.metric, comparison.settings
    if has_seeds(comparison):
        yield _seed_table(comparison)
    else:
        gains = [None, *(delta_cell(contrast.rows[0], comparison.info) for contrast in comparison.contrasts)]
        rows = [(s.name, Score.of(s.runs[0].results, metric, 2), gain) for s, gain in zip(settings, gains, strict=True)]
        yield Table(
            ["run", score_heading(comparison.results, metric), "minus the baseline"], rows, _title(comparison), bar=1
        )
    means = {s.name: {**s.runs[0].results, "metrics": _mean_metrics(s), "intervals": {}} for s in settings}
    if published := published_table(means if has_seeds(comparison) else {s.name: s.runs[0].results for s in settings}):
        yield published


def _label(comparison: Comparison, row: Difference) -> str:
    if row.family == "class":
        return class_name(row.name or "", comparison.results["per_class"][row.name or ""])
    if row.family == "slice":
        return slice_name(row.name or "", comparison.results["slices"][row.kind or ""][row.name or ""])
    return score_heading(comparison.results, row.metric)


def _info(comparison: Comparison, row: Difference) -> MetricInfo:
    return info_of(comparison.results, CLASS + row.metric if row.family == "class" else row.metric)


def _group_interval(row: Difference, info: MetricInfo) -> str:
    return Score(row.delta, row.group_low, row.group_high, info, digits=2, signed=True).interval


def _table(comparison: Comparison, first: str, title: str, rows: Sequence[Difference], brief: bool) -> Table:
    note, shown = "", [row for row in rows if not isnan(row.baseline_value) or not isnan(row.value)]
    if brief and len(shown) > _BRIEF_ROWS:
        clear = sum(map(is_significant, shown))
        note = f"The {_BRIEF_ROWS} clearest of {len(shown)}, of which {clear} differ. --all shows the rest."
        shown = sorted(shown, key=lambda row: (isnan(row.p_value), row.p_value, -abs(row.delta)))[:_BRIEF_ROWS]
    grouped = not brief and any(not isnan(row.group_low) for row in shown)
    cells: list[list[Cell]] = []
    for row in shown:
        info, mark = _info(comparison, row), " *" if is_significant(row) else ""
        cells.append(
            [
                _label(comparison, row) + mark,
                Score(row.baseline_value, info=info),
                Score(row.value, info=info),
                delta_cell(row, info),
                PValue(None if isnan(row.p_holm) else row.p_holm),
            ]
        )
        if grouped:
            cells[-1].append(_group_interval(row, info) or None)
    if first == "class" and any(comparison.results["per_class"][row.name or ""].get("few_images") for row in shown):
        note = f"{note} {FEW_IMAGES_NOTE}".strip()
    header = [first, "baseline", "run", "difference", "p", *[f"over {plural(comparison.group or '')}"] * grouped]
    return Table(header, cells, title, note, bar=3)


def contrast_tables(comparison: Comparison, contrast: Contrast, brief: bool = False) -> Iterator[Table]:
    """One for each family. `brief` keeps to what a terminal can show."""
    overall = [
        row for row in contrast.family("overall") if not brief or _info(comparison, row).is_at_least("secondary")
    ]
    tables = {("score", "Overall"): [*contrast.family("headline"), *overall]}
    tables["group", "By frequency group"] = contrast.family("frequency")
    for row in contrast.family("class") + contrast.family("slice"):
        kind = row.kind or "class"
        tables.setdefault((kind, f"{_info(comparison, row).label} by {kind}"), []).append(row)
    for (first, title), rows in tables.items():
        if (table := _table(comparison, first, title, rows, brief)).rows:
            yield table


def contrast_notes(comparison: Comparison, contrast: Contrast) -> Iterator[str]:
    if contrast.protocol_differences:
        yield f"The protocols differ (baseline first): {format_list(contrast.protocol_differences, 20)}."
    if (favouring := contrast.groups_favouring) and comparison.group:
        row, groups = contrast.rows[0], count(sum(favouring.values()), comparison.group)
        tied = f", and {favouring['neither']} neither" if favouring["neither"] else ""
        words = (
            f"Of {groups}, {favouring['run']} favour {contrast.setting.name}, {favouring['baseline']} "
            f"{comparison.baseline.name}{tied}."
        )
        if interval := _group_interval(row, comparison.info):
            words += f" On other {plural(comparison.group)}, the difference could lie in {interval}."
        yield words


def method_notes(comparison: Comparison) -> Iterator[str]:
    if comparison.contrasts:
        yield METHOD
        if reason := too_few(comparison.results["num_samples"]):
            yield reason
        if any(isnan(contrast.seed_interval[0]) for contrast in comparison.contrasts):
            yield "Intervals over images say nothing of training noise. For that, compare a sweep over several seeds."


def document(comparison: Comparison, brief: bool = False) -> Iterator[Table | str]:
    """All but the warnings and the verdict."""
    yield from overview(comparison)
    for contrast in comparison.contrasts:
        yield f"{contrast.setting.name} against the baseline, {comparison.baseline.name}:"
        yield from contrast_tables(comparison, contrast, brief)
        yield from contrast_notes(comparison, contrast)
    if notes := " ".join(method_notes(comparison)):
        yield notes


def flat_table(comparisons: Sequence[Comparison]) -> Table:
    """Every number in one table, for CSV."""
    entries = []
    for content in (comparison.as_dict() for comparison in comparisons):
        entries += [*content["comparisons"], *content["per_class"], *content["slices"]]
        entries += [
            {"run": own["name"], "family": "setting", "dataset": own["dataset"], "metric": metric}
            | {"value": spread["mean"], "seeds": spread["runs"], "sd": spread["sd"]}
            for own in content["settings"]
            for metric, spread in own["metrics"].items()
        ]
        entries += [
            {"run": own["name"], "family": "published", "name": own["source"], "metric": metric, "value": value}
            for own in content["published"]
            for metric, value in own["metrics"].items()
        ]
    return Table(_CSV, [[entry.get(key) for key in _CSV] for entry in entries])
