"""The qualitative figure: which images it shows, where their pictures come from, and its caption."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import UserError, count, did_you_mean, format_list
from ...log import warn
from ...render.panels import PanelRow
from ...results.examples import Example
from ...results.folder import RunFolder
from ...results.run import Run
from ..settings import Setting
from ..side_by_side import RunExamples, image_score_info, panel_row, shared_ids, stored_examples
from .methods import Scorings
from .options import DEFAULT_COUNT, ExportOptions

Redraw = Callable[[Run, Sequence[str], Path], list[Example]]
"""Writes examples of a run's images into a folder, from `predictions/` and the dataset, or raises `UserError`."""


@dataclass(frozen=True)
class Qualitative:
    rows: Sequence[PanelRow]
    caption: str


@dataclass(frozen=True)
class _Chooser:
    """Chooses among whichever images can be shown."""

    options: ExportOptions
    ids: Sequence[str]
    image_scores: np.ndarray
    """(methods, images), of the runs that are shown."""
    label: str

    def __post_init__(self) -> None:
        if unknown := [image_id for image_id in self.options.images if image_id not in self.ids]:
            raise UserError(
                f"The runs have no image with the id {unknown[0]}.{did_you_mean(unknown[0], self.ids)} "
                f"Their ids, which records.jsonl lists, are {format_list(self.ids)}."
            )
        if self.options.choose == "differ" and len(self.image_scores) < 2:
            raise UserError("--choose differ needs two methods. For one, use --choose random or --images.")

    def choose(self, available: Sequence[str], pool: str) -> tuple[list[str], str]:
        """The ids, and a sentence that says how they were chosen. `pool` describes the available images."""
        options, wanted = self.options, set(available)
        if options.images:
            return list(dict.fromkeys(options.images)), "The images were chosen by hand."
        candidates = np.flatnonzero([image_id in wanted for image_id in self.ids])
        number = min(options.count or DEFAULT_COUNT, len(candidates))
        if options.choose == "random" or len(self.image_scores) < 2:
            seed = options.seed or 0
            chosen = np.random.default_rng(seed).choice(candidates, number, replace=False)
            sentence = f"A random draw (seed {seed}) of {number} from {pool}."
        else:
            scores = self.image_scores[:, candidates]
            # An image that some method has no score on counts by the others'.
            ranges = np.nan_to_num(np.fmax.reduce(scores) - np.fmin.reduce(scores))
            chosen = candidates[np.argsort(-ranges, kind="stable")[:number]]
            sentence = f"Of {pool}, the {number} on which the methods' {self.label} differs most."
        return [self.ids[index] for index in chosen], sentence


def _figure(
    methods: Sequence[Setting], examples: Sequence[RunExamples], ids: Sequence[str], remarks: Sequence[str]
) -> Qualitative | None:
    rows = [row for image_id in ids if (row := panel_row(image_id, methods, examples))]
    if not rows:
        return None
    # A dataset may lack some of its images, and the figure's columns must line up.
    columns = min(len(row.panels) for row in rows)
    rows = [PanelRow(row.id, row.panels[-columns:], row.legend) for row in rows]
    run = methods[0].runs[0]
    protocol = run.results["protocol"]
    sentences = [f"Predictions on {protocol['dataset']}, {protocol['split']} split.", *remarks]
    sentences.append(f"Each prediction shows its own {image_score_info(run).label}.")
    if any(len(method.runs) > 1 for method in methods):
        sentences.append("A method with several seeds shows its first.")
    return Qualitative(rows, " ".join(sentences))


def _from_predictions(methods: Sequence[Setting], chooser: _Chooser, redraw: Redraw) -> Qualitative | None:
    runs = [method.runs[0] for method in methods]
    if lacking := [run.name for run in runs if run.path is None or not RunFolder(run.path).predictions.is_dir()]:
        raise UserError(f"There is no predictions/ in {format_list(lacking, 3)}. Evaluate with save_predictions=true.")
    ids, how_chosen = chooser.choose(chooser.ids, f"the {count(len(chooser.ids), 'scored image')}")
    remarks = [how_chosen]
    if any("corruption" in run.results["protocol"] for run in runs):
        remarks.append("The images are shown without their corruption.")
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, str(number)) for number in range(len(runs))]
        examples = [RunExamples.of(redraw(run, ids, folder), folder) for run, folder in zip(runs, folders, strict=True)]
        return _figure(methods, examples, shared_ids(examples), remarks)


def qualitative_of(
    methods: Sequence[Setting], scorings: Scorings, options: ExportOptions, redraw: Redraw
) -> Qualitative | None:
    """From the saved predictions, or else from the examples that all runs share. None if there is nothing to show."""
    first = methods[0].runs[0]
    image_scores = np.array([scorings[method.name][0].image_scores for method in methods], np.float64)
    if not (image_scores.size or options.asks_for_images or "qualitative" in options.only):
        return None
    chooser = _Chooser(options, [record["id"] for record in first.records], image_scores, image_score_info(first).label)
    try:
        return _from_predictions(methods, chooser, redraw)
    except UserError as error:
        obstacle = str(error)

    examples = [stored_examples(method.runs[0]) for method in methods]
    shared = shared_ids(examples)
    if unavailable := [image_id for image_id in options.images if image_id not in shared]:
        raise UserError(
            f"Cannot show {format_list(unavailable)}: the examples that all runs share are "
            f"{format_list(shared, 12) or 'none'}. {obstacle}"
        )
    if not shared:
        warn("not_written", f"There is no qualitative figure, as the runs share no example. {obstacle}")
        return None
    pool = f"the {count(len(shared), 'image')} that every run kept among its worst, median and best"
    if not options.images:
        warn("few_examples", f"The qualitative figure can choose only from {pool}. {obstacle}")
    ids, how_chosen = chooser.choose(shared, pool)
    return _figure(methods, examples, ids, [how_chosen])
