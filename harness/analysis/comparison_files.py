"""The files that a comparison writes: its page, Markdown, CSV, LaTeX and JSON."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..files import write_json, write_text
from ..render.figures import BLUE, GREY, plot, short
from ..render.page import Block, Card, Columns, Page, Section, write_page
from ..render.table import Score, Table, to_csv, to_latex, to_markdown
from ..schema import info_of
from .comparison import Comparison, Contrast
from .comparison_tables import contrast_notes, contrast_tables, document, flat_table, method_notes, overview
from .verdict import delta_cell

_MOST_POINTS = 1000
_MOST_CONTRASTS = 12
"""That get a section of the page. All are in its first table."""
_RUN_MARKS = ("results.json", "run.json", "study.json", "distribution.json")
"""A folder with one of these has a report.html of its own."""
_MARKS = (*_RUN_MARKS, "sweep.json", "audit.json")
_OWNED = (*_MARKS, "sweep.csv", "records.jsonl", "config.yaml", "report.html", "audit.html")


def _draw_pairs(scores: np.ndarray, names: Sequence[str], axes: Any) -> None:
    low, high = scores.min() - 2, scores.max() + 2
    axes.plot([low, high], [low, high], color=GREY, lw=1)
    axes.plot(*scores[:, :: -(-scores.shape[1] // _MOST_POINTS)], "o", color=BLUE, alpha=0.55, ms=4.5, mew=0)
    axes.set(xlim=(low, high), ylim=(low, high), xlabel=short(names[0], 50), ylabel=short(names[1], 40))


def _draw_gains(gains: np.ndarray, axes: Any) -> None:
    reach = max(np.abs(gains).max(), 0.1)
    axes.stairs(*np.histogram(gains, 31, (-reach, reach)), fill=True, color=BLUE, alpha=0.8)
    axes.axvline(0, color=GREY, lw=1)
    axes.locator_params("y", integer=True)
    axes.set(xlabel="run minus baseline, points", ylabel="images")


def _image_figures(comparison: Comparison, contrast: Contrast) -> Iterator[Block]:
    headline = info_of(comparison.results, str(comparison.results["headline"]))
    scores = (100 if headline.is_percent else 1) * np.array(contrast.image_scores)
    if (scores := scores[:, ~np.isnan(scores).any(axis=0)]).size:
        name, gains = headline.label, scores[1] - scores[0]
        names = [comparison.baseline.name, contrast.setting.name]
        thinned = " A sample of the images is shown." * (len(gains) > _MOST_POINTS)
        unit = f", in {headline.unit}" if headline.unit else ""
        side, leads = ("Below", -gains) if headline.lower_is_better else ("Above", gains)
        pairs = f"Each image's own {name}{unit}. {side} the line, the run is ahead.{thinned}"
        counts = f"The run is ahead on {(leads > 0).sum():,} of the images, and behind on {(leads < 0).sum():,}."
        yield Columns([plot(partial(_draw_pairs, scores, names), pairs), plot(partial(_draw_gains, gains), counts)])


def _sections(comparisons: Sequence[Comparison]) -> Iterator[Section]:
    yield Section("Scores", [table for comparison in comparisons for table in overview(comparison)])
    pairs = [(comparison, contrast) for comparison in comparisons for contrast in comparison.contrasts]
    for comparison, contrast in pairs[:_MOST_CONTRASTS]:
        where = f", on {comparison.results['protocol']['dataset']}" * (len(comparisons) > 1)
        blocks: list[Block] = [*contrast_notes(comparison, contrast), *_image_figures(comparison, contrast)]
        blocks += contrast_tables(comparison, contrast)
        yield Section(f"{contrast.setting.name} against {comparison.baseline.name}{where}", blocks)


def _cards(comparison: Comparison) -> Iterator[Card]:
    metric = comparison.metric
    if len(comparison.contrasts) == 1:
        yield Card(
            f"difference in {comparison.info.label}", delta_cell(comparison.contrasts[0].rows[0], comparison.info)
        )
        for setting in comparison.settings:
            seeds = len(setting.runs)
            score = (
                Score.of(setting.runs[0].results, metric)
                if seeds == 1
                else Score(setting.spread(metric).mean, info=comparison.info)
            )
            yield Card(setting.name, score, f"mean of {seeds} seeds" * (seeds > 1))


def verdicts(comparisons: Sequence[Comparison]) -> list[str]:
    """Where a sweep was scored on several datasets, each sentence says on which."""
    return [
        f"On {one.results['protocol']['dataset']}: " * (len(comparisons) > 1) + sentence
        for one in comparisons
        for sentence in one.verdict.splitlines()
    ]


def warnings_of(comparisons: Sequence[Comparison]) -> list[str]:
    return list(dict.fromkeys(warning for comparison in comparisons for warning in comparison.warnings))


def _write_page(path: Path, comparisons: Sequence[Comparison]) -> None:
    first = comparisons[0]
    names = first.contrasts[0].setting.name if len(first.contrasts) == 1 else f"{len(first.contrasts)} runs"
    page = Page(
        f"{names} against {first.baseline.name}" if first.contrasts else "The spread over seeds",
        list(_sections(comparisons)),
        cards=list(_cards(first)) if len(comparisons) == 1 else [],
        lead=verdicts(comparisons),
        notes=[" ".join(method_notes(first))],
        warnings=warnings_of(comparisons),
        kind="comparison",
    )
    write_page(path, page)


def _parts(comparisons: Sequence[Comparison]) -> list[Table | str]:
    warnings = [f"Warning: {warning}" for warning in warnings_of(comparisons)]
    return [*(part for one in comparisons for part in document(one)), *warnings, *verdicts(comparisons)]


def _write_json(path: Path, comparisons: Sequence[Comparison]) -> None:
    whole, *others = (comparison.as_dict() for comparison in comparisons)
    for other in others:
        whole |= {key: whole[key] + value for key, value in other.items() if isinstance(value, list)}
    write_json(path, whole)


WRITERS: dict[str, tuple[str, Callable[[Path, Sequence[Comparison]], None]]] = {
    "html": ("report.html", _write_page),
    "json": ("comparison.json", _write_json),
    "markdown": ("comparison.md", lambda path, found: write_text(path, to_markdown(_parts(found)))),
    "csv": ("comparison.csv", lambda path, found: write_text(path, to_csv(flat_table(found)))),
    "latex": ("comparison.tex", lambda path, found: write_text(path, to_latex(_parts(found)))),
}
"""Each format's usual file name, and what writes it."""


def refuse_run_file(path: Path) -> None:
    """Also one that is yet to be written: a results.json would pass an unfinished run off as finished."""
    if path.name in _OWNED and any((path.parent / name).exists() for name in _MARKS):
        raise UserError(f"{path} is named like a file of a run, which is never overwritten. Choose another name.")


def refuse_run_folder(folder: Path) -> None:
    if any((folder / name).exists() for name in _RUN_MARKS):
        raise UserError(f"{folder} holds a run, whose report would be replaced. Choose another folder.")


def write_comparison(folder: Path, comparisons: Sequence[Comparison]) -> Path:
    """Write every format, and return the page's path."""
    refuse_run_folder(folder)
    for name, write in WRITERS.values():
        write(folder / name, comparisons)
    return folder / "report.html"
