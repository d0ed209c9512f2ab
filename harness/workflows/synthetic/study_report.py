"""What a study writes and shows: its answers, its page and its files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...analysis.verdict import is_significant
from ...files import write_json, write_text
from ...render.latex import to_latex
from ...render.page import Block, Page, Section, write_page
from ...render.table import Score, Table, to_csv, to_markdown
from ...scores.differences import Difference
from .distribution_report import shift_sentences
from .study import Case, Gain, describe_case
from .study_plots import gain_plot
from .study_schema import FILE, FORMAT_VERSION, StudyResults
from .study_tables import arm_table, csv_table, difference_table, distance_table, gain_table, published_comparison

_METHOD = (
    "Scores are means over seeds, ± their standard deviation. Differences are in points, paired by image, with a 95% "
    "interval over images. * marks a significant one: it passes a permutation test, with Holm's correction, and its "
    "interval over seeds excludes 0. † passes that test, but other seeds could reverse it. The intervals are not "
    "corrected. For each scenario, model and pair of arms, the frequency groups are one family of tests, and the "
    "classes another. mIoU is corrected across the arms that share a baseline."
)
_ONE_SEED = (
    "Some arms have one seed. There, * does not account for the variation between training runs, which can be larger "
    "than these gaps."
)


def _by_scenario(cases: Sequence[Case]) -> dict[str, list[Case]]:
    grouped: dict[str, list[Case]] = {}
    for case in cases:
        grouped.setdefault(case.scenario, []).append(case)
    return grouped


def _distribution_sentences(cases: Sequence[Case]) -> list[str]:
    sentences = []
    for case in cases:
        if case.distribution is None:
            continue
        sentences += shift_sentences(case.distribution)
        if case.distribution["passed"]:
            sentences.append(f"{case.scenario}: no unintended shift was found.")
    return list(dict.fromkeys(sentences))


def _outcome(gain: Gain, row: Difference) -> str:
    if not is_significant(row):
        return "no evident difference"
    direction = "better" if row.delta > 0 else "worse"
    return direction if gain.holds(row) else f"{direction} with these seeds"


def _tally(question: str, cases: Sequence[Case], baseline: str, metric: str) -> Iterator[str]:
    """Answer by counting the cases in which the synthetic arm beats the baseline, if any case has both arms."""
    pair = ("synthetic", baseline)
    gains = [case.gains[pair] for case in cases if pair in case.gains]
    if not gains:
        return
    outcomes = Counter(_outcome(gain, gain.row(metric)) for gain in gains)
    listed = ", ".join(f"{outcome} in {number} of {len(gains)}" for outcome, number in sorted(outcomes.items()))
    mean = Score(float(np.mean([gain.row(metric).delta for gain in gains])), signed=True)
    yield f"{question} {listed.capitalize()} (mean {mean} points)."


def _answers(cases: Sequence[Case]) -> Iterator[str]:
    cross_domain = [case for case in cases if case.crosses_domains]
    yield from _tally("Do the pairs help the tail classes?", cases, "real", "miou_tail")
    yield from _tally("Do they help mIoU in another domain?", cross_domain, "real", "miou")
    yield from _tally("Do they beat oversampling on the tail?", cases, "oversampled", "miou_tail")
    checks = [case.distribution for case in cases if case.distribution]
    failed = dict.fromkeys(finding["check"] for check in checks for finding in check["findings"])
    if failed:
        answer = f"No: the distribution check fails on {', '.join(failed)}."
    elif checks and all(check["passed"] for check in checks):
        answer = "No unintended shift was found."
    else:
        answer = "Not tested."
    yield f"Do they look like the real data? {answer}"


def _scenario_section(scenario: str, cases: Sequence[Case]) -> Section:
    blocks: list[Block] = [replace(arm_table(cases, with_classes=True), title="")]
    if published := published_comparison(cases):
        blocks.append(published)
    for case in cases:
        if not case.gains:
            continue
        blocks.append(difference_table(case))
        if gains := gain_plot(describe_case(case)):
            blocks.append(gains)
        blocks += [gain.sentence("miou") for (arm, _), gain in case.gains.items() if arm == "synthetic"]
    if sentences := _distribution_sentences(cases):
        blocks.append(Table(["distribution check"], [[sentence] for sentence in sentences]))
    return Section(scenario, blocks)


def _notes(cases: Sequence[Case]) -> list[str]:
    if any(len(arm.runs) < 2 for case in cases for arm in case.arms.values()):
        return [_METHOD, _ONE_SEED]
    return [_METHOD]


def write_study(folder: Path, cases: Sequence[Case], warnings: Sequence[str]) -> list[Table | str]:
    """Write study.json, .md, .tex and .csv and report.html. Returns the main tables, for `show`."""
    case_warnings = [warning for case in cases for warning in case.warnings]
    warnings = list(dict.fromkeys([*warnings, *case_warnings]))
    warning_lines = [f"Warning: {text}" for text in warnings]
    by_scenario = _by_scenario(cases)
    answers = list(_answers(cases))
    notes = _notes(cases)
    summary = [gain_table(cases)]
    if distances := distance_table(cases):
        summary.append(distances)
    details = [arm_table(scenario_cases, with_classes=True) for scenario_cases in by_scenario.values()]
    details += [difference_table(case) for case in cases if case.gains]

    stored_cases = [describe_case(case) for case in cases]
    document: list[Table | str] = [*answers, *summary, *details, *notes, *warning_lines]
    write_json(folder / FILE, StudyResults(format_version=FORMAT_VERSION, cases=stored_cases, warnings=warnings))
    write_text(folder / "study.md", to_markdown(document))
    write_text(folder / "study.tex", to_latex(document))
    write_text(folder / "study.csv", to_csv(csv_table(stored_cases)))

    sections = [Section("Summary", summary)]
    sections += [_scenario_section(scenario, scenario_cases) for scenario, scenario_cases in by_scenario.items()]
    title = f"Do the synthetic pairs help on {cases[0].results['protocol']['dataset']}?"
    page = write_page(folder / "report.html", Page(title, sections, (), answers, notes, warnings, kind="study"))

    brief_tables = [arm_table(scenario_cases, with_classes=False) for scenario_cases in by_scenario.values()]
    shown: list[Table | str] = [*brief_tables, *summary, " ".join(notes)]
    if warning_lines:
        shown.append("\n".join(warning_lines))
    return [*shown, "\n".join(answers), f"Report: {page}"]
