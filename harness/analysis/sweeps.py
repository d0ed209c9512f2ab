"""The table of a sweep: each job's overrides and scores."""

import csv
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files import write_json, write_text
from ..render.formatting import csv_text, metric_name, percent
from ..render.terminal import make_table, show
from ..results.folder import RunFolder

FORMAT_VERSION = 1
_SHOWN = ("miou", "pixel_accuracy", "miou_tail", "f1", "precision", "recall", "ap")


def _rows(root: Path, outcome: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A job's own run, and those of its `eval_datasets`."""
    path = Path(outcome["folder"])
    row = {
        "overrides": outcome["overrides"],
        "run": os.path.relpath(path, root),
        "error": outcome["error"] or None,
    }
    if outcome["error"]:
        yield {**row, "dataset": None, "split": None, "metrics": {}, "warnings": []}
        return
    for folder in [path, *sorted(file.parent for file in path.glob("*/results.json"))]:
        results = RunFolder(folder).results()
        scored = {key: results["protocol"][key] for key in ("dataset", "split")}
        scored |= {key: results[key] for key in ("num_samples", "partial", "warnings")}
        yield {**row, "run": os.path.relpath(folder, root), **scored, "metrics": results["metrics"]}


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


def conclude_sweep(root: Path, outcomes: Sequence[Mapping[str, Any]]) -> None:
    """Write sweep.json and sweep.csv, and print the table."""
    rows = [row for outcome in outcomes for row in _rows(root, outcome)]
    keys = list(dict.fromkeys(key for row in rows for key in row["overrides"]))
    metrics = list(dict.fromkeys(name for row in rows for name in row["metrics"]))
    write_json(root / "sweep.json", {"format_version": FORMAT_VERSION, "runs": rows})
    write_text(root / "sweep.csv", _csv(rows, keys, metrics))
    shown = [name for name in _SHOWN if name in metrics]
    cells = [
        [
            *(row["overrides"].get(key, "") for key in keys),
            "FAILED" if row["error"] else f"{row['dataset']} {row['split']}{' (partial)' * row['partial']}",
            len(row["warnings"]) or "",
            *(percent(row["metrics"].get(name), 2) for name in shown),
        ]
        for row in rows
    ]
    header = [*keys, "scored on", "warnings", *map(metric_name, shown)]
    show([make_table(header, cells, left=len(keys) + 1), f"Table, with the warnings: {root / 'sweep.csv'}"])
