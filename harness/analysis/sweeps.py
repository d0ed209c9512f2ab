"""The table of a sweep: each job's overrides and scores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import write_json, write_text
from ..log import warn
from ..render.table import Cell, Score, Table, to_csv
from ..results.distribution_file import read_distribution
from ..results.folder import RunFolder
from ..results.sweep_jobs import FORMAT_VERSION, UNFINISHED, SweepJob
from ..schema import MetricInfo, info_of
from ..scores import image_sets
from ..tasks.scoring import upgraded
from ..tasks.tables import scores_at_least

_CSV_FACTS = ("dataset", "split", "num_samples", "partial", "run", "error", "warnings")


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
    shown: Mapping[str, MetricInfo] = field(default_factory=dict)
    """The scores that get a column on the terminal."""

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "shown"}

    @property
    def scored_on(self) -> str:
        if self.error:
            return "UNFINISHED" if self.error == UNFINISHED else "FAILED"
        return f"{self.dataset} {self.split}{' (partial)' if self.partial else ''}"


def _evaluation_row(job: SweepJob, folder: Path, root: Path) -> _Row:
    results = upgraded(RunFolder(folder).results())
    primary = [] if results["headline"] is None else scores_at_least(results, "primary")
    return _Row(
        job.overrides,
        os.path.relpath(folder, root),
        dataset=results["protocol"]["dataset"],
        split=results["protocol"]["split"],
        num_samples=results["num_samples"],
        partial=results["partial"],
        warnings=results["warnings"],
        metrics=results["metrics"],
        shown={key: info_of(results, key) for key in primary},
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
        shown=image_sets.metric_info(check["protocol"]["extractor"]["name"]),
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
    metrics = list(dict.fromkeys(name for row in rows for name in row.metrics))
    header = [*swept_keys, *metrics, *(f"scored_{fact}" if fact in swept_keys else fact for fact in _CSV_FACTS)]
    lines: list[list[Cell]] = []
    for row in rows:
        facts = {**row.describe(), "warnings": " ".join(row.warnings)}
        lines.append(
            [
                *(row.overrides.get(key, "") for key in swept_keys),
                *(row.metrics.get(name) for name in metrics),
                *("" if facts[fact] is None else str(facts[fact]) for fact in _CSV_FACTS),
            ]
        )
    return Table(header, lines)


def _brief_table(rows: Sequence[_Row], swept_keys: Sequence[str]) -> Table:
    # Scores of one key and two labels, such as FID and FD-DINOv2, do not share a column.
    columns = list(dict.fromkeys(column for row in rows for column in row.shown.items()))
    lines: list[list[Cell]] = [
        [
            *(row.overrides.get(key, "") for key in swept_keys),
            row.scored_on,
            len(row.warnings) or "",
            *(
                Score(row.metrics[key], info=info, digits=2) if row.shown.get(key) == info else None
                for key, info in columns
            ),
        ]
        for row in rows
    ]
    header = [*swept_keys, "scored on", "warnings", *(info.label for _, info in columns)]
    return Table(header, lines, left=len(swept_keys) + 1)


def write_sweep(root: Path, jobs: Sequence[SweepJob]) -> list[Table | str]:
    """Write sweep.json and sweep.csv. Returns the table, for `show`."""
    rows = [row for job in jobs for row in _rows(job, root)]
    swept_keys = list(dict.fromkeys(key for row in rows for key in row.overrides))
    write_json(root / "sweep.json", {"format_version": FORMAT_VERSION, "runs": [row.describe() for row in rows]})
    write_text(root / "sweep.csv", to_csv(_full_table(rows, swept_keys)))
    return [_brief_table(rows, swept_keys), f"Table, with the warnings: {root / 'sweep.csv'}"]
