"""The plots of the runs' reports and of their comparison, each under the name of its files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from ...errors import UserError
from ...log import warn
from ...render.figure_files import file_stem
from ...render.figures import Drawing, Picture
from ...render.page import Block, Columns, Section
from ...results.folder import RunFolder
from ...results.robustness_file import is_robustness_run
from ...results.run import Run
from ...tasks.registry import view_of
from ..comparison import mean_image_scores
from ..comparison_figures import image_score_plots
from ..cost_plots import cost_plots
from ..robustness.comparison import compare_runs
from ..robustness.comparison_files import compared_curves
from ..robustness.report import robustness_curves
from ..robustness.run import Robustness
from ..settings import Setting
from ..training_curves import training_sections
from .methods import Scorings


@dataclass(frozen=True)
class NamedFigure:
    stem: str
    drawing: Drawing
    caption: str


def _plots(blocks: Iterable[Block]) -> Iterator[Picture]:
    for block in blocks:
        if isinstance(block, Columns):
            yield from _plots(block.blocks)
        elif isinstance(block, Picture):
            yield block


def _report_sections(method: Setting) -> Iterator[Section]:
    run = method.runs[0]
    folder = RunFolder(run.path or Path(os.devnull))
    yield from view_of(run.results["protocol"]["task"]).page_sections(run.results, folder)
    yield from training_sections(run.results, folder)
    if is_robustness_run(folder.path):
        yield Section("Corruptions", [robustness_curves(Robustness.load(folder.path))])


def unused_stem(stem: str, taken: set[str]) -> str:
    """The stem, with a number if it is taken. It is then added to `taken`."""
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    unused = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(unused)
    return unused


def named_plots(blocks: Iterable[Block]) -> list[NamedFigure]:
    """The plots among the blocks, under their own names and captions."""
    stems: set[str] = set()
    return [
        NamedFigure(unused_stem(file_stem(plot.drawing.name) or "plot", stems), plot.drawing, plot.caption)
        for plot in _plots(blocks)
        if plot.drawing is not None
    ]


def _robustness_figures(methods: Sequence[Setting]) -> Iterator[NamedFigure]:
    """The curves of all the methods that are robustness runs, in one plot."""
    runs = [
        replace(Robustness.load(run.path), run=Run(run.results, run.path, run.records, method.name))
        for method in methods
        if (run := method.runs[0]).path and is_robustness_run(run.path)
    ]
    if len(runs) < 2:
        return
    try:
        plot = compared_curves(compare_runs(runs))
    except UserError as error:
        warn("not_written", f"The methods' curves cannot be drawn in one plot. {error}")
        return
    assert plot.drawing is not None
    yield NamedFigure("corruptions", plot.drawing, plot.caption)


def figures_of(methods: Sequence[Setting], scorings: Scorings, metric: str) -> Iterator[NamedFigure]:
    """A method with several seeds has the plots of its first. Each later method is plotted against the first.

    `metric` is the score that is plotted against cost.
    """
    prefixes: set[str] = set()
    stems: set[str] = set()
    first = methods[0]
    for method in methods:
        prefix = unused_stem(file_stem(method.name) or "method", prefixes)
        subject = method.name if len(method.runs) == 1 else f"{method.name}, first seed"
        parts = [(subject, section) for section in _report_sections(method)]
        if method is not first:
            scores = [mean_image_scores(scorings[side.name]) for side in (first, method)]
            plots = image_score_plots(first.runs[0].results, [first.name, method.name], scores)
            parts.append((f"{method.name} (the run) against {first.name} (the baseline)", Section("", plots)))
        for subject, section in parts:
            for plot in _plots(section.blocks):
                if plot.drawing is not None:
                    stem = unused_stem(f"{prefix}-{file_stem(plot.drawing.name or section.title) or 'plot'}", stems)
                    yield NamedFigure(stem, plot.drawing, f"{subject}: {plot.caption}")
    yield from _robustness_figures(methods)
    yield from named_plots(cost_plots(methods, metric))
