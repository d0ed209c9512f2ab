"""The files that a comparison writes: its page, Markdown, CSV, LaTeX and JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..files import write_json, write_text
from ..render.latex import to_latex
from ..render.page import Block, Card, Columns, Page, Section, write_page
from ..render.table import Score, Table, to_csv, to_markdown
from .comparison import Comparison
from .comparison_figures import image_score_plots
from .comparison_tables import comparison_blocks, contrast_notes, contrast_tables, flat_table, method_notes, overview
from .cost_plots import cost_plots
from .side_by_side import shared_example_sections
from .verdict import delta_cell, has_seed_interval

_MAX_CONTRAST_SECTIONS = 12
"""Further contrasts appear only in the page's first table."""
_RUN_MARKERS = ("results.json", "run.json", "study.json", "distribution.json")
"""A folder with one of these has a report.html of its own."""
_OUTPUT_MARKERS = (*_RUN_MARKERS, "sweep.json", "audit.json")
_PROTECTED_NAMES = (*_OUTPUT_MARKERS, "sweep.csv", "records.jsonl", "config.yaml", "report.html", "audit.html")


def _sections(comparisons: Sequence[Comparison]) -> Iterator[Section]:
    scores: list[Block] = []
    for comparison in comparisons:
        scores += overview(comparison)
        if plots := list(cost_plots(comparison.settings, comparison.metric)):
            scores.append(Columns(plots))
    yield Section("Scores", scores)
    pairs = [(comparison, contrast) for comparison in comparisons for contrast in comparison.contrasts]
    for comparison, contrast in pairs[:_MAX_CONTRAST_SECTIONS]:
        title = f"{contrast.setting.name} against {comparison.baseline.name}"
        if len(comparisons) > 1:
            title += f", on {comparison.results['protocol']['dataset']}"
        names = [comparison.baseline.name, contrast.setting.name]
        blocks: list[Block] = list(contrast_notes(comparison, contrast))
        blocks += image_score_plots(comparison.results, names, contrast.image_scores)
        blocks += contrast_tables(comparison, contrast)
        yield Section(title, blocks)
    for comparison in comparisons:
        where = f" on {comparison.results['protocol']['dataset']}" if len(comparisons) > 1 else ""
        yield from shared_example_sections(comparison.settings, f"Examples{where}")


def _cards(comparison: Comparison) -> Iterator[Card]:
    """The difference and both scores, if there are just two settings."""
    if len(comparison.contrasts) != 1:
        return
    metric, info = comparison.metric, comparison.info
    contrast = comparison.contrasts[0]
    difference, note = delta_cell(contrast.rows[0], info), "95% interval over images"
    if has_seed_interval(contrast.seed_interval):
        low, high = contrast.seed_interval
        note = f"95% interval over seeds. For just these runs, over images: {difference.interval or 'none'}"
        difference = replace(difference, low=low, high=high)
    yield Card(f"difference in {info.label}", difference, note if difference.has_interval else "")
    for setting in comparison.settings:
        seeds = len(setting.runs)
        if seeds == 1:
            yield Card(setting.name, Score.of(setting.runs[0].results, metric, digits=2))
        else:
            yield Card(setting.name, Score(setting.spread(metric).mean, info=info, digits=2), f"mean of {seeds} seeds")


def verdicts(comparisons: Sequence[Comparison]) -> list[str]:
    """The closing sentences. Where a sweep was scored on several datasets, each says on which."""
    sentences = []
    for comparison in comparisons:
        prefix = f"On {comparison.results['protocol']['dataset']}: " if len(comparisons) > 1 else ""
        sentences += [prefix + sentence for sentence in comparison.verdict.splitlines()]
    return sentences


def warnings_of(comparisons: Sequence[Comparison]) -> list[str]:
    return list(dict.fromkeys(warning for comparison in comparisons for warning in comparison.warnings))


def _page_title(comparison: Comparison) -> str:
    contrasts = comparison.contrasts
    if not contrasts:
        return "The spread over seeds"
    subject = contrasts[0].setting.name if len(contrasts) == 1 else f"{len(contrasts)} runs"
    return f"{subject} against {comparison.baseline.name}"


def _write_page(path: Path, comparisons: Sequence[Comparison]) -> None:
    first = comparisons[0]
    page = Page(
        _page_title(first),
        list(_sections(comparisons)),
        cards=list(_cards(first)) if len(comparisons) == 1 else [],
        lead=verdicts(comparisons),
        notes=[" ".join(method_notes(first))],
        warnings=warnings_of(comparisons),
        kind="comparison",
    )
    write_page(path, page)


def _text_blocks(comparisons: Sequence[Comparison], floating: bool = False) -> list[Table | str]:
    """The content of the Markdown and LaTeX files."""
    blocks = [block for comparison in comparisons for block in comparison_blocks(comparison, floating=floating)]
    warnings = [f"Warning: {warning}" for warning in warnings_of(comparisons)]
    return [*blocks, *warnings, *verdicts(comparisons)]


def _write_latex(path: Path, comparisons: Sequence[Comparison]) -> None:
    write_text(path, to_latex(_text_blocks(comparisons, floating=True)))


def _write_json(path: Path, comparisons: Sequence[Comparison]) -> None:
    """Several comparisons share one object, with their lists concatenated."""
    merged = comparisons[0].as_dict()
    for comparison in comparisons[1:]:
        for key, value in comparison.as_dict().items():
            if isinstance(value, list):
                merged[key] += value
    write_json(path, merged)


WRITERS: dict[str, tuple[str, Callable[[Path, Sequence[Comparison]], None]]] = {
    "html": ("report.html", _write_page),
    "json": ("comparison.json", _write_json),
    "markdown": ("comparison.md", lambda path, comparisons: write_text(path, to_markdown(_text_blocks(comparisons)))),
    "csv": ("comparison.csv", lambda path, comparisons: write_text(path, to_csv(flat_table(comparisons)))),
    "latex": ("comparison.tex", _write_latex),
}
"""Each format's usual file name, and what writes it."""


def refuse_run_file(path: Path) -> None:
    """Refuse to write a file that belongs to a run.

    It need not exist yet: a new results.json would pass an unfinished run off as finished.
    """
    if path.name in _PROTECTED_NAMES and any((path.parent / name).exists() for name in _OUTPUT_MARKERS):
        raise UserError(f"{path} is named like a file of a run, which is never overwritten. Choose another name.")


def refuse_run_folder(folder: Path) -> None:
    if any((folder / name).exists() for name in _RUN_MARKERS):
        raise UserError(f"{folder} holds a run, whose report would be replaced. Choose another folder.")


def write_comparison(folder: Path, comparisons: Sequence[Comparison]) -> Path:
    """Write every format, and return the page's path."""
    refuse_run_folder(folder)
    for name, write in WRITERS.values():
        write(folder / name, comparisons)
    return folder / "report.html"
