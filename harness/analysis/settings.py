"""Runs grouped by the setting that they share, and the runs of a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError
from ..log import warn
from ..results.folder import RunFolder
from ..results.run import Run
from ..results.sweep_jobs import LAUNCHES, listed_jobs, sweep_jobs
from ..schema import ModelCost
from ..scores.seeds import Spread


@dataclass(frozen=True)
class Setting:
    """Runs that differ only in their seed. A run on its own is a setting too."""

    name: str
    runs: Sequence[Run]

    @property
    def source(self) -> str:
        """A lone run's path as it was given, and otherwise the name."""
        return self.runs[0].name if len(self.runs) == 1 else self.name

    @property
    def costs(self) -> list[ModelCost | None]:
        """Each run's, or None for one without `metrics=cost`."""
        return [run.results.get("cost") for run in self.runs]

    def spread(self, metric: str) -> Spread:
        return Spread.of([run.metrics.get(metric) for run in self.runs])


def is_sweep(path: Path) -> bool:
    return ((path / "sweep.json").is_file() or (path / LAUNCHES).is_dir()) and not RunFolder(path).finished


def sweep_runs(path: Path) -> list[tuple[Mapping[str, str], Run]]:
    """Each finished run in the folder with its swept overrides, those of `eval_datasets` included."""
    jobs = sweep_jobs(path, listed_jobs(path))
    finished = [job for job in jobs if not job.error]
    if failed := len(jobs) - len(finished):
        warn("failed_jobs", f"{failed} of the jobs in {path} failed or did not finish, and are left out.")
    runs = [(job.overrides, Run.load(folder)) for job in finished for folder in job.run_folders]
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
