"""Finished runs, alone or grouped by the setting that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import UserError, count
from ..notices import warn
from ..scores.seeds import Spread
from ..scores.statistic import Record
from .folder import RunFolder
from .sweep_jobs import LAUNCHES, sweep_jobs, tabled_jobs


class Run:
    """The scores of one evaluation. `results` is the content of results.json, and `path` its folder, if it has one."""

    def __init__(
        self, results: dict[str, Any], path: Path | None = None, records: list[Record] | None = None, name: str = ""
    ) -> None:
        self.results, self.path, self._records = results, path, records
        self.name = name or str(path or "")

    @classmethod
    def load(cls, path: Path) -> "Run":
        path = path.parent if path.name == "results.json" else path
        return cls(RunFolder(path).results(), path)

    @cached_property
    def records(self) -> list[Record]:
        """One for each image."""
        return RunFolder(self.path).records() if self._records is None and self.path else self._records or []

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.results["metrics"]

    @property
    def intervals(self) -> dict[str, dict[str, Any]]:
        return self.results["intervals"]

    @property
    def per_class(self) -> dict[str, dict[str, Any]]:
        return self.results["per_class"]

    @property
    def slices(self) -> dict[str, dict[str, Any]]:
        return self.results["slices"]

    def __repr__(self) -> str:
        from .sheet import Score

        headline = self.results["headline"]
        score = f"{headline} {Score.of(self.results, headline)}" if headline else "no scores"
        return f"<Run {self.name or 'in memory'}: {score}, {count(self.results['num_samples'], 'image')}>"


@dataclass(frozen=True)
class Setting:
    """Runs that differ only in their seed. A run on its own is a setting too."""

    name: str
    runs: Sequence[Run]

    @property
    def source(self) -> str:
        """A lone run's path as it was given, and otherwise the name."""
        return self.runs[0].name if len(self.runs) == 1 else self.name

    def spread(self, metric: str) -> Spread:
        return Spread.of([run.metrics.get(metric) for run in self.runs])


def is_sweep(path: Path) -> bool:
    return ((path / "sweep.json").is_file() or (path / LAUNCHES).is_dir()) and not RunFolder(path).finished


def sweep_runs(path: Path) -> list[tuple[Mapping[str, str], Run]]:
    """Each finished run in the folder with its swept overrides, those of `eval_datasets` included."""
    jobs = sweep_jobs(path, tabled_jobs(path))
    if failed := sum(bool(job.error) for job in jobs):
        warn(f"{failed} of the jobs in {path} failed or did not finish, and are left out.")
    runs = [(job.overrides, Run.load(folder)) for job in jobs if not job.error for folder in job.run_folders]
    if not runs:
        raise UserError(f"No job of the sweep in {path} finished. Run it again with resume=true.")
    return runs


def group_seeds(runs: Sequence[tuple[Mapping[str, str], Run]]) -> list[Setting]:
    """One setting for each set of overrides, apart from the seed, in the order of their first runs."""
    grouped: dict[str, list[Run]] = {}
    for overrides, run in runs:
        name = " ".join(f"{key}={value}" for key, value in overrides.items() if key != "seed")
        grouped.setdefault(name or "all seeds", []).append(run)
    return [Setting(name, members) for name, members in grouped.items()]
