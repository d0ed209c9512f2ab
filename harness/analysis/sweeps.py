"""The table of a sweep: each job's overrides and scores."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ..errors import UserError
from ..files import write_json, write_text
from ..log import warn
from ..render.formatting import csv_text, metric_name, percent
from ..render.terminal import make_table
from ..results.folder import RunFolder
from ..results.sweep_jobs import FORMAT_VERSION, UNFINISHED, SweepJob

_UNSCORED: dict[str, Any] = {"dataset": None, "split": None, "metrics": {}, "warnings": []}
_SHOWN = ("miou", "pixel_accuracy", "miou_tail", "f1", "precision", "recall", "ap")


def _run_scores(folder: Path) -> dict[str, Any]:
    results = RunFolder(folder).results()
    scored = {key: results["protocol"][key] for key in ("dataset", "split")}
    return scored | {key: results[key] for key in ("num_samples", "partial", "warnings", "metrics")}


def _distribution_scores(folder: Path) -> dict[str, Any]:
    from ..workflows.synthetic.distribution_report import read_distribution

    check = read_distribution(folder)
    scored = {"dataset": check["protocol"]["dataset"], "split": "synthetic", "partial": None}
    scored |= {"num_samples": check["all"]["num_synthetic"], "warnings": check["warnings"]}
    return scored | {"metrics": check["all"]["images"]["metrics"]}


def _rows(root: Path, job: SweepJob) -> list[dict[str, Any]]:
    """A job's own run, and those of its `eval_datasets`."""

    def row(folder: Path, error: str | None, scored: Mapping[str, Any]) -> dict[str, Any]:
        return {"overrides": job.overrides, "run": os.path.relpath(folder, root), "error": error, **scored}

    if job.error:
        return [row(job.path, job.error, _UNSCORED)]
    read = _run_scores if RunFolder(job.path).finished else _distribution_scores
    try:
        return [row(folder, None, read(folder)) for folder in job.run_folders]
    except UserError as error:
        warn(str(error))
        return [row(job.path, str(error), _UNSCORED)]


def _scored_on(row: Mapping[str, Any]) -> str:
    if row["error"]:
        return "UNFINISHED" if row["error"] == UNFINISHED else "FAILED"
    return f"{row['dataset']} {row['split']}{' (partial)' if row['partial'] else ''}"


def _csv(rows: Sequence[Mapping[str, Any]], keys: Sequence[str], metrics: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    facts = ["dataset", "split", "num_samples", "partial", "run", "error", "warnings"]
    writer.writerow(map(csv_text, [*keys, *metrics, *(f"scored_{f}" if f in keys else f for f in facts)]))
    for row in rows:
        overrides = [csv_text(row["overrides"].get(key, "")) for key in keys]
        shown = {**row, "warnings": " ".join(row["warnings"])}
        about = (csv_text("" if shown.get(fact) is None else shown[fact]) for fact in facts)
        writer.writerow([*overrides, *map(row["metrics"].get, metrics), *about])
    return text.getvalue()


def write_sweep(root: Path, jobs: Sequence[SweepJob]) -> list[RenderableType]:
    """Write sweep.json and sweep.csv. Returns the table, for `show`."""
    rows = [row for job in jobs for row in _rows(root, job)]
    keys = list(dict.fromkeys(key for row in rows for key in row["overrides"]))
    metrics = list(dict.fromkeys(name for row in rows for name in row["metrics"]))
    write_json(root / "sweep.json", {"format_version": FORMAT_VERSION, "runs": rows})
    write_text(root / "sweep.csv", _csv(rows, keys, metrics))
    shown = [name for name in _SHOWN if name in metrics]
    cells = [
        [
            *(row["overrides"].get(key, "") for key in keys),
            _scored_on(row),
            len(row["warnings"]) or "",
            *(percent(row["metrics"].get(name), 2) for name in shown),
        ]
        for row in rows
    ]
    header = [*keys, "scored on", "warnings", *map(metric_name, shown)]
    return [make_table(header, cells, left=len(keys) + 1), f"Table, with the warnings: {root / 'sweep.csv'}"]
