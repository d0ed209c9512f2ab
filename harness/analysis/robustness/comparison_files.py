"""The tables of a comparison of robustness runs, and the files that it writes."""

from collections.abc import Callable, Iterator, Mapping
from math import isnan
from pathlib import Path

from ...files import write_json, write_text
from ...render.figures import Picture
from ...render.latex import to_latex
from ...render.page import Card, Page, Section, write_page
from ...render.table import Cell, PValue, Score, Table, to_csv, to_markdown
from ...schema import MetricInfo
from ...scores.robustness import at_least_zero
from ..comparison_files import WRITERS, refuse_run_folder
from .comparison import Gap, RobustnessComparison, RobustnessContrast
from .curves import Curve, curves_plot
from .tables import SHARE, as_score

_METHOD = (
    "Differences are the run minus the baseline, paired by image. Brackets are 95% jackknife confidence intervals, "
    "and p is from a t-test on the same standard error, after Holm's correction; the intervals are not corrected. The "
    "correction applies separately to a run's rPC by corruption and by severity. Each overall score is corrected "
    "across the runs."
)


def _gap_cells(gap: Gap, info: MetricInfo) -> list[Cell]:
    values = [Score(gap["baseline_value"], info=info), Score(gap["value"], info=info)]
    p_holm = gap["p_holm"]
    return [*values, as_score(gap["delta"], info, signed=True), PValue(None if isnan(p_holm) else p_holm)]


def _contrast_tables(comparison: RobustnessComparison, contrast: RobustnessContrast) -> Iterator[Table]:
    header = [comparison.models[0].name, contrast.name, "difference", "p"]

    def rpc_table(kind: str, gaps: Mapping[str, Gap]) -> Table:
        rows = [[name, *_gap_cells(gap, SHARE)] for name, gap in gaps.items()]
        return Table([kind, *header], rows, f"rPC by {kind}", bar=3)

    yield rpc_table("corruption", contrast.rpc_by_corruption)
    yield rpc_table("severity", contrast.rpc_by_severity)
    info = comparison.info
    figures = {"clean": (f"clean {info.label}", info), "mpc": ("mPC", info), "rpc": ("rPC", SHARE)}
    rows = [[label, *_gap_cells(contrast.overall[key], shown_as)] for key, (label, shown_as) in figures.items()]
    yield Table(["score", *header], rows, "Over all corruptions")


def robustness_blocks(comparison: RobustnessComparison) -> list[Table | str]:
    return [*(table for each in comparison.contrasts for table in _contrast_tables(comparison, each)), _METHOD]


def _flat_table(comparison: RobustnessComparison) -> Table:
    rows: list[list[Cell]] = []
    for contrast in comparison.contrasts:
        gaps = [(key, "", "", gap) for key, gap in contrast.overall.items()]
        gaps += [("rpc", name, "", gap) for name, gap in contrast.rpc_by_corruption.items()]
        gaps += [("rpc", "", severity, gap) for severity, gap in contrast.rpc_by_severity.items()]
        for key, name, severity, gap in gaps:
            rows.append([contrast.name, comparison.models[0].name, key, name, severity, *_gap_cells(gap, SHARE)])
    header = ["run", "baseline", "score", "corruption", "severity", "baseline_value", "value", "delta", "p_holm"]
    return Table(header, rows)


def compared_curves(comparison: RobustnessComparison) -> Picture:
    panels: dict[str, dict[str, Curve]] = {}
    for model in comparison.models:
        for name in dict.fromkeys(cell.name for cell in model.cells):
            scores = {cell.severity: score for cell, score in model.cells.items() if cell.name == name}
            panels.setdefault(name, {})[model.name] = {
                severity: score.as_score(comparison.info.is_percent)
                for severity, score in {0: model.clean, **scores}.items()
            }
    return curves_plot(panels, comparison.info)


def _write_page(path: Path, comparison: RobustnessComparison) -> None:
    baseline = comparison.models[0].name
    sections = [Section("Curves", [compared_curves(comparison)])]
    for contrast in comparison.contrasts:
        sections.append(Section(f"{contrast.name} against {baseline}", list(_contrast_tables(comparison, contrast))))
    page = Page(
        f"{', '.join(contrast.name for contrast in comparison.contrasts)} against {baseline}, under corruption",
        sections,
        cards=[
            Card(f"rPC of {model.name}", as_score(at_least_zero(model.overall()["rpc"].estimate())))
            for model in comparison.models
        ],
        lead=comparison.verdict.splitlines(),
        notes=[_METHOD],
        warnings=comparison.warnings,
        kind="comparison",
    )
    write_page(path, page)


def _text_blocks(comparison: RobustnessComparison) -> list[Table | str]:
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    return [*robustness_blocks(comparison), *warnings, *comparison.verdict.splitlines()]


ROBUSTNESS_WRITERS: dict[str, Callable[[Path, RobustnessComparison], None]] = {
    "html": _write_page,
    "json": lambda path, comparison: write_json(path, comparison.as_dict()),
    "markdown": lambda path, comparison: write_text(path, to_markdown(_text_blocks(comparison))),
    "csv": lambda path, comparison: write_text(path, to_csv(_flat_table(comparison))),
    "latex": lambda path, comparison: write_text(path, to_latex(_text_blocks(comparison))),
}
"""One for each of `WRITERS`."""


def write_robustness_comparison(folder: Path, comparison: RobustnessComparison) -> Path:
    """Write every format, and return the page's path."""
    refuse_run_folder(folder)
    for kind, (name, _) in WRITERS.items():
        ROBUSTNESS_WRITERS[kind](folder / name, comparison)
    return folder / WRITERS["html"][0]
