"""The files that a comparison writes: its page, Markdown, CSV, LaTeX and JSON."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..files import write_json, write_text
from ..render.figures import BLUE, GREY, plot, shorten_label
from ..render.page import Block, Card, Columns, Page, Section, write_page
from ..render.table import Score, Table, to_csv, to_latex, to_markdown
from ..schema import info_of
from .comparison import Comparison, Contrast
from .comparison_tables import comparison_blocks, contrast_notes, contrast_tables, flat_table, method_notes, overview
from .verdict import delta_cell

_MAX_SCATTER_POINTS = 1000
_MAX_CONTRAST_SECTIONS = 12
"""Further contrasts appear only in the page's first table."""
_RUN_MARKERS = ("results.json", "run.json", "study.json", "distribution.json")
"""A folder with one of these has a report.html of its own."""
_OUTPUT_MARKERS = (*_RUN_MARKERS, "sweep.json", "audit.json")
_PROTECTED_NAMES = (*_OUTPUT_MARKERS, "sweep.csv", "records.jsonl", "config.yaml", "report.html", "audit.html")


def _draw_pairs(scores: np.ndarray, names: Sequence[str], axes: Any) -> None:
    low, high = scores.min() - 2, scores.max() + 2
    axes.plot([low, high], [low, high], color=GREY, lw=1)
    step = math.ceil(scores.shape[1] / _MAX_SCATTER_POINTS)
    axes.plot(*scores[:, ::step], "o", color=BLUE, alpha=0.55, ms=4.5, mew=0)
    axes.set(xlim=(low, high), ylim=(low, high), xlabel=shorten_label(names[0], 50), ylabel=shorten_label(names[1], 40))


def _draw_gains(gains: np.ndarray, axes: Any) -> None:
    limit = max(np.abs(gains).max(), 0.1)
    axes.stairs(*np.histogram(gains, 31, (-limit, limit)), fill=True, color=BLUE, alpha=0.8)
    axes.axvline(0, color=GREY, lw=1)
    axes.locator_params("y", integer=True)
    axes.set(xlabel="run minus baseline, points", ylabel="images")


def _image_figures(comparison: Comparison, contrast: Contrast) -> Iterator[Block]:
    """A scatter plot of the two sides' scores per image, and a histogram of their differences."""
    headline = info_of(comparison.results, str(comparison.results["headline"]))
    scores = np.array(contrast.image_scores)
    if headline.is_percent:
        scores = 100 * scores
    scores = scores[:, ~np.isnan(scores).any(axis=0)]
    if not scores.size:
        return
    gains = scores[1] - scores[0]
    side, leads = ("Below", -gains) if headline.lower_is_better else ("Above", gains)
    unit = f", in {headline.unit}" if headline.unit else ""
    pairs_caption = f"Each image's own {headline.label}{unit}. {side} the line, the run is ahead."
    if len(gains) > _MAX_SCATTER_POINTS:
        pairs_caption += " A sample of the images is shown."
    gains_caption = f"The run is ahead on {(leads > 0).sum():,} of the images, and behind on {(leads < 0).sum():,}."
    names = [comparison.baseline.name, contrast.setting.name]
    scatter = plot(partial(_draw_pairs, scores, names), pairs_caption)
    histogram = plot(partial(_draw_gains, gains), gains_caption)
    yield Columns([scatter, histogram])


def _sections(comparisons: Sequence[Comparison]) -> Iterator[Section]:
    yield Section("Scores", [table for comparison in comparisons for table in overview(comparison)])
    pairs = [(comparison, contrast) for comparison in comparisons for contrast in comparison.contrasts]
    for comparison, contrast in pairs[:_MAX_CONTRAST_SECTIONS]:
        title = f"{contrast.setting.name} against {comparison.baseline.name}"
        if len(comparisons) > 1:
            title += f", on {comparison.results['protocol']['dataset']}"
        blocks: list[Block] = [*contrast_notes(comparison, contrast), *_image_figures(comparison, contrast)]
        blocks += contrast_tables(comparison, contrast)
        yield Section(title, blocks)


def _cards(comparison: Comparison) -> Iterator[Card]:
    """The difference and both scores, if there are just two settings."""
    if len(comparison.contrasts) != 1:
        return
    metric, info = comparison.metric, comparison.info
    yield Card(f"difference in {info.label}", delta_cell(comparison.contrasts[0].rows[0], info))
    for setting in comparison.settings:
        seeds = len(setting.runs)
        if seeds == 1:
            yield Card(setting.name, Score.of(setting.runs[0].results, metric))
        else:
            yield Card(setting.name, Score(setting.spread(metric).mean, info=info), f"mean of {seeds} seeds")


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


def _text_blocks(comparisons: Sequence[Comparison]) -> list[Table | str]:
    """The content of the Markdown and LaTeX files."""
    blocks = [block for comparison in comparisons for block in comparison_blocks(comparison)]
    warnings = [f"Warning: {warning}" for warning in warnings_of(comparisons)]
    return [*blocks, *warnings, *verdicts(comparisons)]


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
    "latex": ("comparison.tex", lambda path, comparisons: write_text(path, to_latex(_text_blocks(comparisons)))),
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
