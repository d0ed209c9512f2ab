"""A sweep: a folder with one run for each job, and one table at the end."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...analysis.sweeps import write_sweep
from ...engine.cluster import launched_as_rank
from ...errors import UserError, count
from ...failures import explained_failures
from ...files import as_path, digest, read_json, write_json
from ...log import note
from ...render.table import Table
from ...render.terminal import show
from ...results.sweep_jobs import LAUNCHES, UNFINISHED, SweepJob, all_outcomes, launch_outcomes, sweep_jobs
from ..config.compose import shipped
from ..config.stored_draw import with_stored_draw
from ..console import SAID_WARNINGS, Crashed, Stopped, said_marker, say
from .gpus import reserve_gpus
from .job import Job, slug
from .processes import local_processes, supervise

_MAX_VALUE_LENGTH = 40
_MAX_NAME_LENGTH = 150


def job_name(swept: dict[str, str]) -> str:
    """The name of a job's folder. It depends only on the job's values, so it stays when the sweep gets more."""
    swept = dict(sorted(swept.items()))
    settings = [f"{slug(key)}-{slug(value)[-_MAX_VALUE_LENGTH:].lstrip('-.')}" for key, value in swept.items()]
    name = "_".join(settings) or "job"
    values_are_intact = all(slug(value) == value and len(value) <= _MAX_VALUE_LENGTH for value in swept.values())
    if values_are_intact and len(name) <= _MAX_NAME_LENGTH:
        return name
    # The digest tells apart the jobs whose shortened names are equal.
    return f"{name[:_MAX_NAME_LENGTH]}-{digest(repr(swept))[:6]}"


def _is_study_arm(job: Job) -> bool:
    """Whether the job is an arm of the built-in study. A user's config may have an unrelated `study` key."""
    study, arms = job.config.get("study"), shipped("arm")
    return isinstance(study, dict) and (study.get("arm") in arms or job.choices.get("arm") in arms)


@dataclass(frozen=True)
class Sweep:
    """One launch of a sweep. A resumed sweep is a later launch with the same `root`."""

    root: Path
    began: str
    """The launch's timestamp."""

    @property
    def workspace(self) -> Path:
        """The folder for this launch's job outcomes, its GPU locks, the warnings said and Hydra's files."""
        return self.root / LAUNCHES / self.began

    @property
    def is_first_launch(self) -> bool:
        return all(launch == self.workspace for launch in self.workspace.parent.glob("*"))

    def outcomes(self) -> list[dict[str, Any]]:
        return launch_outcomes(self.workspace)

    def run(self, job: Job, number: int, run_here: Callable[[Job], None]) -> None:
        """Run one job and note how it ended. It does not raise, since Hydra would drop the table."""
        name = job_name(job.swept)
        output_dir = job.config["output_dir"]
        parent = self.root if output_dir is None else as_path(output_dir)
        job.config["output_dir"] = str(parent / name)
        if _is_study_arm(job):
            job.config = with_stored_draw(job.config, job.folder.path.parent)
        outcome = {
            "overrides": job.swept,
            "folder": job.config["output_dir"],
            "error": UNFINISHED,
            "experiment": job.choices.get("experiment"),
            "job": asdict(job),
        }
        path = self.workspace / f"job-{number}.json"
        write_json(path, outcome)
        note(f"\nJob {number + 1}: {' '.join(f'{key}={value}' for key, value in job.swept.items())}")
        try:
            with explained_failures(f"working in {job.folder.path}"):
                if _is_study_arm(job):
                    from ..study import check_study

                    check_study(job.config)
                job.folder.refuse_if_taken(job.config["resume"], job.trains)
                if launched_as_rank():
                    run_here(job)
                else:
                    self._in_own_processes(job)
        except Exception as error:
            cause = str(error) if isinstance(error, UserError | Crashed) else traceback.format_exc()
            say(f"Job {name} failed: {cause}")
            # Under srun each rank is here, and the later ones fail only because the first is gone.
            if read_json(path)["error"] == UNFINISHED:
                kind = "user" if isinstance(error, UserError) else "crash"
                write_json(path, {**outcome, "error": cause, "kind": kind})
            if launched_as_rank():
                # Only a failed task makes Slurm end the other ranks.
                raise SystemExit(1) from error
        else:
            write_json(path, {**outcome, "error": ""})

    def _in_own_processes(self, job: Job) -> None:
        """Run the job in new processes, even on one device, so that a crash or a leak stays with its job."""
        trainer, processes = job.config["trainer"], local_processes(job)
        competes_for_gpus = (
            job.choices.get("hydra/launcher") == "joblib"
            and type(trainer["devices"]) is int
            and trainer["accelerator"] in ("auto", "gpu", "cuda")
        )
        shared = {SAID_WARNINGS: str(self.workspace.absolute())}
        if not competes_for_gpus:
            return supervise(job, processes, shared)
        with reserve_gpus(self.workspace, processes) as environment:
            supervise(job, processes, {**shared, **environment})

    def _jobs(self) -> list[SweepJob]:
        """Every job in the folder, of this launch or an earlier one."""
        launched = [
            SweepJob(Path(outcome["folder"]), outcome["overrides"], outcome["error"]) for outcome in self.outcomes()
        ]
        return sweep_jobs(self.root, launched)

    def _conclude_study(self, jobs: Sequence[SweepJob]) -> list[Table | str]:
        """Write the study's report, if the sweep is one. Returns what to print."""
        stored_jobs = {
            Path(outcome["folder"]).name: outcome["job"] for outcome in all_outcomes(self.root) if not outcome["error"]
        }
        arms: dict[str, Job] = {}
        for sweep_job in jobs:
            if sweep_job.error or sweep_job.path.name not in stored_jobs:
                continue
            job = Job(**stored_jobs[sweep_job.path.name])
            config = {**job.config, "output_dir": str(sweep_job.path)}
            job = replace(job, config=config, swept=dict(sweep_job.overrides))
            if _is_study_arm(job):
                # A seed that two launches ran under different names counts once.
                arms.setdefault(str(job.swept), job)
        if not arms:
            return []
        from ..study import conclude_study

        blocks = map(self._without_said_warnings, conclude_study(self.root, list(arms.values())))
        return [block for block in blocks if block]

    def _without_said_warnings(self, block: Table | str) -> Table | str:
        """A study ends with its warnings, of which the jobs have said some."""
        if isinstance(block, Table):
            return block
        markers = {line: said_marker(self.workspace, line.removeprefix("Warning: ")) for line in block.splitlines()}
        return "\n".join(line for line, marker in markers.items() if not marker.exists())

    @contextmanager
    def table_if_stopped(self) -> Iterator[None]:
        """Save and print the table on Ctrl-C or SIGTERM. A study's report is left out, as it may start a long check."""
        try:
            yield
        except (KeyboardInterrupt, Stopped):
            if self.outcomes():
                show(write_sweep(self.root, self._jobs()))
            raise

    def conclude(self, launcher_error: Exception | None = None) -> int:
        """Save and print the table, if there was a sweep. Returns the exit status."""
        outcomes = self.outcomes()
        if not outcomes:
            return 0
        jobs = self._jobs()
        table = write_sweep(self.root, jobs)
        try:
            study = self._conclude_study(jobs)
        finally:
            show(table)
        show(study)
        failed = [outcome for outcome in outcomes if outcome["error"]]
        _report_failures(failed, len(outcomes))
        return _exit_status(failed, launcher_error)


def _report_failures(failed: Sequence[dict[str, Any]], jobs: int) -> None:
    with_results = sum(SweepJob(Path(outcome["folder"]), {}).result_file is not None for outcome in failed)
    without_results = len(failed) - with_results
    total = count(jobs, "job")
    if without_results:
        say(f"{without_results} of {total} failed. resume=true runs only what is unfinished.")
    if with_results:
        say(
            f"For {with_results} of {total}, the job failed, but its folder holds a finished run, which the table "
            "shows. resume=true skips a finished job; other settings need another output_dir."
        )


def _exit_status(failed: Sequence[dict[str, Any]], launcher_error: Exception | None) -> int:
    """0 if nothing failed, 2 if the user can mend the failures, and otherwise 1."""
    kinds = {outcome.get("kind") for outcome in failed}
    if launcher_error is not None:
        return 2 if isinstance(launcher_error, UserError | OSError) and "crash" not in kinds else 1
    if not failed:
        return 0
    return 2 if kinds == {"user"} else 1
