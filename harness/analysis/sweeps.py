"""The table of a sweep: each job's overrides and scores."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import write_json, write_text
from ..labels import LabelSpace
from ..log import warn
from ..render.table import Cell, Score, Table, to_csv
from ..results.distribution_file import read_distribution
from ..results.folder import RunFolder
from ..results.robustness_file import is_robustness_run, read_robustness
from ..results.sweep_jobs import FORMAT_VERSION, UNFINISHED, SweepJob
from ..schema import MetricInfo, ModelCost, RunProtocol, info_of
from ..scores import image_sets
from ..tasks.scoring import upgrade_results
from ..tasks.tables import scores_at_least
from .cost_tables import cost_columns, cost_note, device_phrase

_CSV_FACTS = ("dataset", "split", "num_samples", "partial", "run", "error", "warnings")
_OTHER_CLASSES = (
    "Runs on one split differ in their classes, dataset.class_map or dataset.exclude_from_mean, so their scores are "
    "not comparable."
)


@dataclass(frozen=True)
class _Row:
    """One run, or a job that left none."""

    overrides: Mapping[str, str]
    run: str
    """The folder, relative to the sweep's."""
    error: str | None = None
    dataset: str | None = None
    split: str | None = None
    num_samples: int | None = None
    partial: bool | None = None
    warnings: Sequence[str] = ()
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    terminal_scores: Mapping[str, MetricInfo] = field(default_factory=dict)
    """The scores that get a column on the terminal."""
    cost: ModelCost | None = None
    scored_classes: Hashable = None
    """Differs between runs whose means are over different classes."""

    def describe(self) -> dict[str, Any]:
        left_out = ["terminal_scores", "scored_classes", *([] if self.cost else ["cost"])]
        return {key: value for key, value in vars(self).items() if key not in left_out}

    @property
    def scored_on(self) -> str:
        if self.error == UNFINISHED:
            return "UNFINISHED"
        if self.error:
            return "FAILED"
        return f"{self.dataset} {self.split}{' (partial)' if self.partial else ''}"


def _scored_classes(protocol: RunProtocol) -> Hashable:
    if "labels" not in protocol:
        return None
    labels = LabelSpace.from_description(protocol["labels"])
    return frozenset(labels.names), frozenset(labels.class_map), frozenset(labels.exclude_from_mean)


def _warned_of_other_classes(rows: Sequence[_Row]) -> list[_Row]:
    """Rows on one split seem to compare. Those that do not get a warning."""
    classes: dict[str, set[Hashable]] = {}
    for row in rows:
        classes.setdefault(row.scored_on, set()).add(row.scored_classes)
    return [
        replace(row, warnings=[*row.warnings, _OTHER_CLASSES]) if len(classes[row.scored_on]) > 1 else row
        for row in rows
    ]


def _evaluation_row(job: SweepJob, folder: Path, root: Path) -> _Row:
    results = upgrade_results(RunFolder(folder).results())
    primary = [] if results["headline"] is None else scores_at_least(results, "primary")
    metrics, shown = results["metrics"], {key: info_of(results, key) for key in primary}
    if is_robustness_run(folder):
        summary = read_robustness(folder)
        info = info_of(results, summary["metric"])
        metrics = {"mpc": summary["mpc"], "rpc": summary["rpc"], **metrics}
        shown = {summary["metric"]: replace(info, label=f"clean {info.label}"), "mpc": replace(info, label="mPC")}
        shown["rpc"] = MetricInfo("rPC")
    return _Row(
        job.overrides,
        os.path.relpath(folder, root),
        dataset=results["protocol"]["dataset"],
        split=results["protocol"]["split"],
        num_samples=results["num_samples"],
        partial=results["partial"],
        warnings=results["warnings"],
        metrics=metrics,
        terminal_scores=shown,
        cost=results.get("cost"),
        scored_classes=_scored_classes(results["protocol"]),
    )


def _distribution_row(job: SweepJob, folder: Path, root: Path) -> _Row:
    check = read_distribution(folder)
    return _Row(
        job.overrides,
        os.path.relpath(folder, root),
        dataset=check["protocol"]["dataset"],
        split="synthetic",
        num_samples=check["all"]["num_synthetic"],
        warnings=check["warnings"],
        metrics=check["all"]["images"]["metrics"],
        terminal_scores=image_sets.metric_info(check["protocol"]["extractor"]["name"]),
    )


def _rows(job: SweepJob, root: Path) -> list[_Row]:
    """A job's own run, and those of its `eval_datasets`."""
    if job.error:
        return [_Row(job.overrides, os.path.relpath(job.path, root), job.error)]
    read_row = _evaluation_row if RunFolder(job.path).finished else _distribution_row
    try:
        return [read_row(job, folder, root) for folder in job.run_folders]
    except UserError as error:
        warn("failed_jobs", str(error))
        return [_Row(job.overrides, os.path.relpath(job.path, root), str(error))]


def _full_table(rows: Sequence[_Row], swept_keys: Sequence[str]) -> Table:
    """Every score and fact, for sweep.csv."""
    metrics = list(dict.fromkeys(name for row in rows for name in row.metrics))
    # A name such as `dataset` can be both a swept key and a fact.
    fact_headings = [f"scored_{fact}" if fact in swept_keys else fact for fact in _CSV_FACTS]
    costs = cost_columns([row.cost for row in rows])
    cost_headings = [*(f"cost.{column.key}" for column in costs), "cost.device"] if costs else []
    header = [*swept_keys, *metrics, *cost_headings, *fact_headings]
    cell_rows: list[list[Cell]] = []
    for row in rows:
        facts = {**row.describe(), "warnings": " ".join(row.warnings)}
        cost_cells: list[Cell] = [column.stored([row.cost]) for column in costs]
        if costs:
            cost_cells.append(device_phrase(row.cost) if row.cost else "")
        cell_rows.append(
            [
                *(row.overrides.get(key, "") for key in swept_keys),
                *(row.metrics.get(name) for name in metrics),
                *cost_cells,
                *("" if facts[fact] is None else str(facts[fact]) for fact in _CSV_FACTS),
            ]
        )
    return Table(header, cell_rows)


def _brief_table(rows: Sequence[_Row], swept_keys: Sequence[str]) -> Table:
    """The primary scores, for the terminal."""
    # Scores of one key and two labels, such as FID and FD-DINOv2, do not share a column.
    columns = list(dict.fromkeys(column for row in rows for column in row.terminal_scores.items()))
    costs = cost_columns([row.cost for row in rows])
    cell_rows = []
    for row in rows:
        cells: list[Cell] = [row.overrides.get(key, "") for key in swept_keys]
        cells += [row.scored_on, len(row.warnings) if row.warnings else ""]
        for key, info in columns:
            has_score = row.terminal_scores.get(key) == info
            cells.append(Score(row.metrics[key], info=info, digits=2) if has_score else None)
        cell_rows.append([*cells, *(column.cell([row.cost]) for column in costs)])
    header = [*swept_keys, "scored on", "warnings", *(info.label for _, info in columns)]
    header += [column.heading for column in costs]
    note = cost_note([(row.run, row.cost) for row in rows])
    if any(_OTHER_CLASSES in row.warnings for row in rows):
        note = f"{_OTHER_CLASSES} {note}".strip()
    return Table(header, cell_rows, note=note, left=len(swept_keys) + 1)


def write_sweep(root: Path, jobs: Sequence[SweepJob]) -> list[Table | str]:
    """Write sweep.json and sweep.csv. Returns the table, for `show`."""
    rows = _warned_of_other_classes([row for job in jobs for row in _rows(job, root)])
    swept_keys = list(dict.fromkeys(key for row in rows for key in row.overrides))
    write_json(root / "sweep.json", {"format_version": FORMAT_VERSION, "runs": [row.describe() for row in rows]})
    write_text(root / "sweep.csv", to_csv(_full_table(rows, swept_keys)))
    return [_brief_table(rows, swept_keys), f"Table, with the warnings: {root / 'sweep.csv'}"]
