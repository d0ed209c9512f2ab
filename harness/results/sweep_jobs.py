"""Which jobs a sweep's folder holds, whichever launch ran them."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import natural_key, read_json
from .folder import RunFolder
from .versioned_json import read_versioned_json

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
    """How each job of every launch ended, the oldest launch first."""
    return [outcome for workspace in sorted((root / LAUNCHES).glob("*/")) for outcome in launch_outcomes(workspace)]


def listed_jobs(root: Path) -> list[SweepJob]:
    """The jobs as sweep.json lists them. A sweep that was killed has none."""
    path = root / "sweep.json"
    if not path.is_file():
        return []
    table = read_versioned_json(path, FORMAT_VERSION)
    jobs = [SweepJob(root / row["run"], row["overrides"], row["error"]) for row in table["runs"]]
    paths = {job.path for job in jobs}
    # A row inside another's folder is one of that job's `eval_datasets`.
    return [job for job in jobs if job.path.parent not in paths]


def _earlier_jobs(root: Path, folders: Sequence[Path]) -> Iterator[SweepJob]:
    """The jobs in sweep.json, then in the launches' outcomes, then in `folders`. A job may come several times.

    The run folders come last, as they do not tell the sweep's order.
    """
    with suppress(UserError):  # A damaged table is written anew.
        yield from listed_jobs(root)
    for outcome in all_outcomes(root):
        # The stored path may be relative to another working directory.
        yield SweepJob(root / Path(outcome["folder"]).name, outcome["overrides"], outcome["error"])
    for folder in folders:
        for path in sorted(folder.glob("*/"), key=lambda path: natural_key(path.name)):
            provenance = SweepJob(path, {}).provenance()
            if provenance.get("sweep") and "rescored_from" not in provenance:
                yield SweepJob(path, provenance["sweep"])


def _as_swept(value: str) -> str:
    """Spell a value as Hydra does in a sweep: `true` as `True`, and `1e-3` as `0.001`."""
    if value.lower() in ("true", "false"):
        return value.capitalize()
    for number_type in (int, float):
        with suppress(ValueError):
            return str(number_type(value))
    return value.strip("'\"")


def _command_settings(job: SweepJob) -> dict[str, str]:
    """The overrides of the command that finished a job, whether they were swept or not."""
    provenance = job.provenance()
    words = shlex.split(provenance.get("command", ""))
    ignored = {*_NOT_A_SETTING, "trainer"}
    if "train" not in words[:2]:
        ignored.add("batch_size")
    settings = {}
    for word in words:
        if word.startswith("-") or "=" not in word:
            continue
        key, _, value = word.lstrip("+").partition("=")
        group = key.replace("/", ".").partition(".")[0]
        if key not in ignored and group not in _NOT_A_SETTING:
            settings[key] = _as_swept(value)
    if "seed" in provenance:
        settings["seed"] = str(provenance["seed"])
    return {**settings, **job.overrides}


def _with_differing_keys(jobs: Sequence[SweepJob]) -> list[SweepJob]:
    """Add to the overrides every key in which the jobs' commands differ, or two settings would pass for two seeds."""
    settings_by_path = {job.path: _command_settings(job) for job in jobs if not job.error}
    keys = [key for job in jobs for key in job.overrides]
    for settings in settings_by_path.values():
        for key, value in settings.items():
            if any(other.get(key) != value for other in settings_by_path.values()):
                keys.append(key)
    updated_jobs = []
    for job in jobs:
        settings = settings_by_path.get(job.path, dict(job.overrides))
        overrides = {key: settings[key] for key in dict.fromkeys(keys) if key in settings}
        updated_jobs.append(replace(job, overrides=overrides))
    return updated_jobs


def _with_current_error(job: SweepJob) -> SweepJob:
    if job.result_file:
        return replace(job, error=None)
    return replace(job, error=job.error or UNFINISHED)


def sweep_jobs(root: Path, launched: Sequence[SweepJob]) -> list[SweepJob]:
    """The jobs of one launch, and every other that left work in the folder. Only an unfinished one has an error."""
    folders = list(dict.fromkeys([root, *(job.path.parent for job in launched)]))
    earlier: dict[Path, SweepJob] = {}
    for job in _earlier_jobs(root, folders):
        if job.result_file or RunFolder(job.path).has_work:
            earlier.setdefault(job.path.resolve(), job)
    latest = {job.path.resolve(): job for job in launched}
    launch_has_every_job = latest.keys() >= earlier.keys()
    # The order chooses the baseline, so only a launch that names every job changes it.
    jobs_by_path = latest if launch_has_every_job else earlier | latest
    jobs = [_with_current_error(job) for job in jobs_by_path.values()]
    # A launch has checked that each run has its job's settings, unless it was refused a finished run's folder.
    was_refused = any(job.error and job.result_file for job in launched)
    if launch_has_every_job and not was_refused:
        return jobs
    return _with_differing_keys(jobs)
