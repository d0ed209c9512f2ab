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
from ..console import Crashed, Stopped, say
from .gpus import own_gpus
from .job import Job, slug
from .processes import local_processes, supervise


def job_name(swept: dict[str, str]) -> str:
    """A name that rests on the job's own values, so that it stays when a swept key gets more values."""
    swept = dict(sorted(swept.items()))
    name = "_".join(f"{slug(key)}-{slug(value)[-40:].lstrip('-.')}" for key, value in swept.items()) or "job"
    exact = all(slug(value) == value and len(value) <= 40 for value in swept.values()) and len(name) <= 150
    return name if exact else f"{name[:150]}-{digest(repr(swept))[:6]}"


def _is_study_arm(job: Job) -> bool:
    """A `study` key that names none of our arms is a user's own."""
    study, arms = job.config.get("study"), shipped("arm")
    return isinstance(study, dict) and (study.get("arm") in arms or job.choices.get("arm") in arms)


@dataclass(frozen=True)
class Sweep:
    root: Path
    began: str

    @property
    def workspace(self) -> Path:
        """For this launch's own files, and Hydra's."""
        return self.root / LAUNCHES / self.began

    @property
    def is_first_launch(self) -> bool:
        return all(launch == self.workspace for launch in self.workspace.parent.glob("*"))

    def outcomes(self) -> list[dict[str, Any]]:
        return launch_outcomes(self.workspace)

    def run(self, job: Job, number: int, run_here: Callable[[Job], None]) -> None:
        """Run one job and note how it ended. It does not raise, since Hydra would drop the table."""
        name = job_name(job.swept)
        given = job.config["output_dir"]
        job.config["output_dir"] = str((self.root if given is None else as_path(given)) / name)
        if _is_study_arm(job):
            job.config = with_stored_draw(job.config, job.folder.path.parent)
        outcome = {"overrides": job.swept, "folder": job.config["output_dir"], "error": UNFINISHED}
        outcome |= {"experiment": job.choices.get("experiment"), "job": asdict(job)}
        path = self.workspace / f"job-{number}.json"
        write_json(path, outcome)
        note(f"\nJob {number + 1}: {' '.join(f'{key}={value}' for key, value in job.swept.items())}")
        try:
            with explained_failures(f"working in {job.folder.path}"):
                if _is_study_arm(job):
                    from ..study import check_study

                    check_study(job.config)
                job.folder.refuse_if_taken(job.config["resume"], job.trains)
                run_here(job) if launched_as_rank() else self._in_own_processes(job)
        except Exception as error:
            cause = str(error) if isinstance(error, UserError | Crashed) else traceback.format_exc()
            say(f"Job {name} failed: {cause}")
            # Under srun each rank is here, and the later ones fail only because the first is gone.
            if read_json(path)["error"] == UNFINISHED:
                write_json(
                    path, {**outcome, "error": cause, "kind": "user" if isinstance(error, UserError) else "crash"}
                )
            if launched_as_rank():
                # Only a failed task makes Slurm end the other ranks.
                raise SystemExit(1) from error
        else:
            write_json(path, {**outcome, "error": ""})

    def _in_own_processes(self, job: Job) -> None:
        """Even on one device, so that a crash or a leak stays with its job."""
        trainer, processes = job.config["trainer"], local_processes(job)
        shares = job.choices.get("hydra/launcher") == "joblib" and type(trainer["devices"]) is int
        shares = shares and trainer["accelerator"] in ("auto", "gpu", "cuda")
        if not shares:
            return supervise(job, processes)
        with own_gpus(self.workspace, processes) as environment:
            supervise(job, processes, environment)

    def _jobs(self) -> list[SweepJob]:
        """Every job in the folder, of this launch or an earlier one."""
        launched = [SweepJob(Path(one["folder"]), one["overrides"], one["error"]) for one in self.outcomes()]
        return sweep_jobs(self.root, launched)

    def _conclude_study(self, jobs: Sequence[SweepJob]) -> list[Table | str]:
        succeeded = {Path(one["folder"]).name: one["job"] for one in all_outcomes(self.root) if not one["error"]}
        arms: dict[str, Job] = {}
        for entry in jobs:
            if not entry.error and entry.path.name in succeeded:
                job = Job(**succeeded[entry.path.name])
                job = replace(job, config={**job.config, "output_dir": str(entry.path)}, swept=dict(entry.overrides))
                if _is_study_arm(job):
                    # A seed that two launches ran under different names counts once.
                    arms.setdefault(str(job.swept), job)
        if not arms:
            return []
        from ..study import conclude_study

        return conclude_study(self.root, list(arms.values()))

    @contextmanager
    def table_if_stopped(self) -> Iterator[None]:
        """A study's report waits for the resumed sweep, since it may start a distribution check."""
        try:
            yield
        except (KeyboardInterrupt, Stopped):
            if self.outcomes():
                show(write_sweep(self.root, self._jobs()))
            raise

    def conclude(self, launcher_error: Exception | None = None) -> int:
        """Save and print the table, if there was a sweep. Returns the exit status."""
        if not (outcomes := self.outcomes()):
            return 0
        jobs = self._jobs()
        table = write_sweep(self.root, jobs)
        try:
            study = self._conclude_study(jobs)
        finally:
            show(table)
        show(study)
        failed = [outcome for outcome in outcomes if outcome["error"]]
        kept = sum(SweepJob(Path(outcome["folder"]), {}).result_file is not None for outcome in failed)
        total = count(len(outcomes), "job")
        if len(failed) > kept:
            say(f"{len(failed) - kept} of {total} failed. resume=true runs only what is unfinished.")
        if kept:
            say(
                f"For {kept} of {total}, the table shows the finished run that the folder holds, despite the error. "
                "resume=true skips a finished job; other settings need another output_dir."
            )
        if launcher_error is not None:
            crashed = any(outcome.get("kind") == "crash" for outcome in failed)
            return 2 if isinstance(launcher_error, UserError | OSError) and not crashed else 1
        return 0 if not failed else 2 if all(outcome.get("kind") == "user" for outcome in failed) else 1
