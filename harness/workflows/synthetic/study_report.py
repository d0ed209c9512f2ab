"""The tables and the page that a study ends in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...analysis.published import published_table
from ...analysis.verdict import is_significant
from ...errors import count
from ...files import write_json, write_text
from ...render.figures import BLUE, FULL, GREY, ORANGE, plot, short
from ...render.formatting import score_text
from ...render.page import Block, Page, Section, write_page
from ...render.table import Cell, Score, Table, to_csv, to_latex, to_markdown
from ...schema import MetricInfo, info_of
from ...scores.differences import Difference
from ...scores.frequency import GROUPS
from ...scores.seeds import Spread
from ...tasks.image_sets.tables import NO_PREDICTOR
from .distribution_report import distance_info
from .study import FORMAT_VERSION, Case, Gain, describe_case, spread_of

_SUMMARY = {"miou": "mIoU", **{f"miou_{group}": group for group in GROUPS}}
_METHOD = (
    "Scores are means over seeds, ± their standard deviation. Differences are in points, paired by image, with a 95% "
    "interval over images. * is a clear one: it passes a permutation test, with Holm's correction, and its interval "
    "over seeds excludes 0. † passes that test, but other seeds could reverse it."
)
_ONE_SEED = "Some arms have one seed. There * says nothing of training noise, which can be larger than these gaps."
_MOST_CLASS_COLUMNS = 12


def _by_scenario(cases: Sequence[Case]) -> dict[str, list[Case]]:
    return {one.scenario: [case for case in cases if case.scenario == one.scenario] for one in cases}


def _classes(case: Case) -> list[str]:
    """From head to tail."""
    groups = case.results["frequency_groups"]
    return [*groups["head"], *groups["middle"], *groups["tail"]]


def _mean(spread: Spread) -> str:
    return score_text(MetricInfo(), spread.mean) + (
        f" ± {score_text(MetricInfo(), spread.sd)}" if np.isfinite(spread.sd) else ""
    )


def _delta(gain: Gain, row: Difference) -> str:
    mark = "* " if gain.holds(row) else "† " if is_significant(row) else ""
    return f"{mark}{Score(row.delta, row.low, row.high, signed=True)}"


def _gain(case: Case, arm: str, baseline: str, metric: str) -> str | None:
    gain = case.gains.get((arm, baseline))
    return _delta(gain, gain.row(metric)) if gain else None


def _arm_table(cases: Sequence[Case], with_classes: bool) -> Table:
    """The paper's table, for one scenario."""
    first = cases[0]
    classes = _classes(first) if with_classes and len(_classes(first)) <= _MOST_CLASS_COLUMNS else []
    rows: list[list[Cell]] = [
        [
            case.variant,
            name,
            *(_mean(arm.spread(metric)) for metric in _SUMMARY),
            *(Score(spread_of(arm, "iou", key).mean) for key in classes),
        ]
        for case in cases
        for name, arm in case.arms.items()
    ]
    groups, seeds = first.results["frequency_groups"], max(len(arm.runs) for arm in first.arms.values())
    note = (
        f"{count(first.results['num_samples'], 'image')}, {count(seeds, 'seed')}, "
        f"{count(first.results['training']['steps'], 'step')} an arm. Tail: {', '.join(groups['tail']) or 'none'}."
    )
    return Table(["model", "arm", *_SUMMARY.values(), *classes], rows, first.scenario, note, left=2)


def _difference_table(case: Case) -> Table:
    keys = [*((metric, None) for metric in _SUMMARY), *(("iou", name) for name in _classes(case))]
    cells = [{(row.metric, row.name): _delta(gain, row) for row in gain.rows} for gain in case.gains.values()]
    rows = [
        [name or info_of(case.results, metric).label, case.results["per_class"][name]["group"] if name else ""]
        + [column.get((metric, name)) for column in cells]
        for metric, name in keys
    ]
    header = ["score", "group", *(f"{arm} - {baseline}" for arm, baseline in case.gains)]
    return Table(header, rows, f"{case.scenario}, {case.variant}: paired differences", left=2)


def _gain_table(cases: Sequence[Case]) -> Table:
    columns = {"mIoU": ("real", "miou"), "tail mIoU": ("real", "miou_tail")}
    columns["tail, over oversampling"] = ("oversampled", "miou_tail")
    rows = [(c.scenario, c.variant, *(_gain(c, "synthetic", *key) for key in columns.values())) for c in cases]
    return Table(["scenario", "model", *columns], rows, "What the synthetic pairs add", left=2)


def _distance_table(cases: Sequence[Case]) -> Iterator[Table]:
    rows, names = [], {}
    for case in cases:
        if found := case.distribution:
            images, names = found["all"]["images"], found["score_names"]
            stick, info = images["yardstick"], distance_info(found)
            halves = stick and " / ".join(score_text(info["fid"], stick[side]["fid"]) for side in ("generated", "real"))
            scores = (Score.of(images, key, info=info[key]) for key in names)
            rows.append((case.scenario, case.variant, _gain(case, "synthetic", "real", "miou"), *scores, halves))
    if rows:
        header = ["scenario", "model", "mIoU gain", *names.values(), "at equal sizes / yardstick"]
        note = (
            f"From the pairs that were mixed in to the real training images. The last column is {names['fid']} "
            f"between sets of one size: synthetic to real, then real to real. {NO_PREDICTOR}"
        )
        yield Table(header, rows, "Distance beside gain", note, left=2)


def _shifts(cases: Sequence[Case]) -> list[str]:
    sentences = []
    for scenario, found in ((case.scenario, case.distribution) for case in cases if case.distribution):
        sentences += [f"Intended. {text}" for text in found["intended"]]
        sentences += [f"Unintended. {finding['text']}" for finding in found["findings"]]
        sentences += [f"{scenario}: no unintended shift was found."] * bool(found["passed"])
    return list(dict.fromkeys(sentences))


def _outcome(gain: Gain, row: Difference) -> str:
    if not is_significant(row):
        return "no evident difference"
    return ("better" if row.delta > 0 else "worse") + " with these seeds" * (not gain.holds(row))


def _tally(question: str, cases: Sequence[Case], baseline: str, metric: str) -> Iterator[str]:
    if gains := [gain for case in cases if (gain := case.gains.get(("synthetic", baseline)))]:
        outcomes = Counter(_outcome(gain, gain.row(metric)) for gain in gains)
        listed = ", ".join(f"{words} in {number} of {len(gains)}" for words, number in sorted(outcomes.items()))
        mean = Score(float(np.mean([gain.row(metric).delta for gain in gains])), signed=True)
        yield f"{question} {listed.capitalize()} (mean {mean} points)."


def _answers(cases: Sequence[Case]) -> Iterator[str]:
    crossing = [case for case in cases if case.crosses_domains]
    yield from _tally("Do the pairs help the tail classes?", cases, "real", "miou_tail")
    yield from _tally("Do they help mIoU in another domain?", crossing, "real", "miou")
    yield from _tally("Do they beat oversampling on the tail?", cases, "oversampled", "miou_tail")
    checks = [case.distribution for case in cases if case.distribution]
    if failed := dict.fromkeys(finding["check"] for found in checks for finding in found["findings"]):
        yield f"Do they look like the real data? No: the distribution check fails on {', '.join(failed)}."
    else:
        passed = checks and all(found["passed"] for found in checks)
        yield f"Do they look like the real data? {'No unintended shift was found' if passed else 'Not tested'}."


def _draw_gains(case: Case, axes: Any) -> None:
    classes = _classes(case)
    for arm, offset, colour in [("oversampled", -0.12, ORANGE), ("synthetic", 0.12, BLUE)]:
        if gain := case.gains.get((arm, "real")):
            rows = {row.name: row for row in gain.rows if row.metric == "iou"}
            delta, low, high = 100 * np.array([(rows[n].delta, rows[n].low, rows[n].high) for n in classes]).T
            places = np.arange(len(classes)) + offset
            axes.vlines(places, low, high, color=colour)
            axes.plot(places, delta, "o", color=colour, label=f"{arm} - real")
    axes.axhline(0, color=GREY, lw=1)
    axes.set_xticks(range(len(classes)), [short(name, 100 // len(classes) + 2) for name in classes])
    axes.set(ylabel="IoU, points")
    axes.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))


def _published(cases: Sequence[Case]) -> list[Table]:
    means = {
        f"{case.variant}, {name}": {**case.results, "metrics": {"miou": arm.spread("miou").mean}, "intervals": {}}
        for case in cases
        for name, arm in case.arms.items()
    }
    return [table] if (table := published_table(means)) else []


def _section(scenario: str, cases: Sequence[Case]) -> Section:
    blocks: list[Block] = [replace(_arm_table(cases, with_classes=True), title=""), *_published(cases)]
    for case in (case for case in cases if case.gains):
        blocks.append(_difference_table(case))
        if "real" in case.arms:
            caption = f"{case.variant}: the change in each class, from head to tail, with 95% intervals over images."
            blocks.append(plot(partial(_draw_gains, case), caption, (FULL[0], 3)))
        blocks += [gain.sentence("miou") for (arm, _), gain in case.gains.items() if arm == "synthetic"]
    shifts = _shifts(cases)
    return Section(scenario, [*blocks, *([Table(["distribution check"], [[text] for text in shifts])] * bool(shifts))])


def _flat_table(described: Sequence[dict[str, Any]]) -> Table:
    keys = ["arm", "baseline", "metric", "name", "delta", "low", "high", "p_holm", "seed_low", "seed_high"]
    rows = [
        [case["scenario"], case["variant"], *(row[key] for key in keys)]
        for case in described
        for row in case["differences"]
    ]
    return Table(["scenario", "model", *keys], rows)


def write_study(folder: Path, cases: Sequence[Case], warnings: Sequence[str]) -> list[Table | str]:
    """Write study.json, .md, .tex and .csv and report.html. Returns the main tables, for `show`."""
    warnings = list(dict.fromkeys([*warnings, *(warning for case in cases for warning in case.warnings)]))
    scenarios, answers, described = _by_scenario(cases), list(_answers(cases)), list(map(describe_case, cases))
    notes = [_METHOD, *[_ONE_SEED] * any(len(arm.runs) < 2 for case in cases for arm in case.arms.values())]
    summary = [_gain_table(cases), *_distance_table(cases)]
    tables = [_arm_table(own, with_classes=True) for own in scenarios.values()]
    tables += [_difference_table(case) for case in cases if case.gains]
    document: list[Table | str] = [*answers, *summary, *tables, *notes, *(f"Warning: {text}" for text in warnings)]
    write_json(folder / "study.json", {"format_version": FORMAT_VERSION, "cases": described, "warnings": warnings})
    write_text(folder / "study.md", to_markdown(document))
    write_text(folder / "study.tex", to_latex(document))
    write_text(folder / "study.csv", to_csv(_flat_table(described)))
    sections = [Section("Summary", summary), *(_section(name, own) for name, own in scenarios.items())]
    title = f"Do the synthetic pairs help on {cases[0].results['protocol']['dataset']}?"
    page = write_page(folder / "report.html", Page(title, sections, (), answers, notes, warnings, kind="study"))
    brief = [_arm_table(own, with_classes=False) for own in scenarios.values()]
    warned = ["\n".join(f"Warning: {text}" for text in warnings)] if warnings else []
    return [*brief, *summary, " ".join(notes), *warned, "\n".join(answers), f"Report: {page}"]
