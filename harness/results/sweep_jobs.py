"""Which jobs a sweep's folder holds, whichever launch ran them."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import check_version, natural_key, read_json
from .folder import RunFolder

FORMAT_VERSION = 1
"""Of sweep.json."""
LAUNCHES = ".launches"
UNFINISHED = "did not finish"
_RESULT_FILES = ("results.json", "distribution.json")
# Keys and groups that two launches may set differently for the same setting.
_NOT_A_SETTING = (
    *("resume", "output_dir", "num_workers", "max_batch_size", "checkpoint_minutes", "examples", "save_predictions"),
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "limits", "logger", "study", "hydra"),
)


@dataclass(frozen=True)
class SweepJob:
    path: Path
    overrides: Mapping[str, str]
    error: str | None = None

    @property
    def result_file(self) -> Path | None:
        return next((self.path / name for name in _RESULT_FILES if (self.path / name).is_file()), None)

    @property
    def run_folders(self) -> list[Path]:
        """The job's own, and those of its `eval_datasets`."""
        return [self.path, *sorted(file.parent for file in self.path.glob("*/results.json"))]

    def provenance(self) -> Mapping[str, Any]:
        with suppress(UserError, OSError, KeyError, TypeError):  # If it is a job, reading its scores names the fault.
            if self.result_file:
                return read_json(self.result_file)["provenance"]
        return {}


def launch_outcomes(workspace: Path) -> list[dict[str, Any]]:
    """How each job of one launch ended."""
    return [read_json(path) for path in sorted(workspace.glob("job-*.json"), key=lambda path: natural_key(path.name))]


def all_outcomes(root: Path) -> list[dict[str, Any]]:
    """Of every launch, the oldest first."""
    return [outcome for workspace in sorted((root / LAUNCHES).glob("*/")) for outcome in launch_outcomes(workspace)]


def tabled_jobs(root: Path) -> list[SweepJob]:
    """The jobs as sweep.json lists them. A sweep that was killed has none."""
    path = root / "sweep.json"
    if not path.is_file():
        return []
    table = read_json(path)
    check_version(table.get("format_version") if isinstance(table, dict) else None, FORMAT_VERSION, path)
    jobs = [SweepJob(root / row["run"], row["overrides"], row["error"]) for row in table["runs"]]
    paths = {job.path for job in jobs}
    return [job for job in jobs if job.path.parent not in paths]


def _earlier_jobs(root: Path, folders: Sequence[Path]) -> Iterator[SweepJob]:
    """A job may come several times. The runs themselves come last, as they do not tell the sweep's order."""
    with suppress(UserError):  # A damaged table is written anew.
        yield from tabled_jobs(root)
    for outcome in all_outcomes(root):
        # The stored path may be relative to another working directory.
        yield SweepJob(root / Path(outcome["folder"]).name, outcome["overrides"], outcome["error"])
    for folder in folders:
        for path in sorted(folder.glob("*/"), key=lambda path: natural_key(path.name)):
            provenance = SweepJob(path, {}).provenance()
            if provenance.get("sweep") and "rescored_from" not in provenance:
                yield SweepJob(path, provenance["sweep"])


def _as_swept(value: str) -> str:
    """As Hydra spells a swept value: `true` as `True`, and `1e-3` as `0.001`."""
    if value.lower() in ("true", "false"):
        return value.capitalize()
    for number in (int, float):
        with suppress(ValueError):
            return str(number(value))
    return value.strip("'\"")


def _typed_settings(job: SweepJob) -> dict[str, str]:
    """The overrides of the command that finished a job, whether they were swept or not."""
    provenance = job.provenance()
    words = shlex.split(provenance.get("command", ""))
    ignored = {*_NOT_A_SETTING, "trainer"} if "train" in words[:2] else {*_NOT_A_SETTING, "trainer", "batch_size"}
    settings = {}
    for key, equals, value in (word.lstrip("+").partition("=") for word in words if not word.startswith("-")):
        group = key.replace("/", ".").partition(".")[0]
        if equals and key not in ignored and group not in _NOT_A_SETTING:
            settings[key] = _as_swept(value)
    if "seed" in provenance:
        settings["seed"] = str(provenance["seed"])
    return {**settings, **job.overrides}


def _told_apart(jobs: Sequence[SweepJob]) -> list[SweepJob]:
    """Give the jobs every key in which their commands differ, or two settings would pass for seeds of one."""
    settings = {job.path: _typed_settings(job) for job in jobs if not job.error}
    keys = [key for job in jobs for key in job.overrides]
    for typed in settings.values():
        keys += [key for key in typed if any(other.get(key) != typed[key] for other in settings.values())]
    told_apart = []
    for job in jobs:
        typed = settings.get(job.path, dict(job.overrides))
        told_apart.append(replace(job, overrides={key: typed[key] for key in dict.fromkeys(keys) if key in typed}))
    return told_apart


def sweep_jobs(root: Path, launched: Sequence[SweepJob]) -> list[SweepJob]:
    """The jobs of one launch, and every other that left work in the folder. Only an unfinished one has an error."""
    jobs: dict[Path, SweepJob] = {}
    for job in _earlier_jobs(root, list(dict.fromkeys([root, *(job.path.parent for job in launched)]))):
        if job.result_file or RunFolder(job.path).has_work:
            jobs.setdefault(job.path.resolve(), job)
    latest = {job.path.resolve(): job for job in launched}
    names_all = latest.keys() >= jobs.keys()
    # The order chooses the baseline, so only a launch that names every job changes it.
    jobs = latest if names_all else jobs | latest
    current = [replace(job, error=None if job.result_file else job.error or UNFINISHED) for job in jobs.values()]
    # A launch has checked that a run has its settings, unless it was refused the run's folder.
    if names_all and not any(job.error and job.result_file for job in launched):
        return current
    return _told_apart(current)
