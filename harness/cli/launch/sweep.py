"""A sweep: a folder with one run for each job, and one table at the end."""

import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...analysis.sweeps import conclude_sweep
from ...engine.cluster import launched_as_rank
from ...errors import UserError, count
from ...files import as_path, digest, natural_key, read_json, write_json
from ...log import note
from ..console import Crashed, say
from .gpus import own_gpus
from .job import Job, slug
from .processes import local_processes, supervise

_UNFINISHED = "did not finish"


def job_name(swept: dict[str, str]) -> str:
    """A name that rests on the job's own values, so that it stays when a swept key gets more values."""
    swept = dict(sorted(swept.items()))
    name = "_".join(f"{slug(key)}-{slug(value)[-40:].lstrip('-.')}" for key, value in swept.items()) or "job"
    exact = all(slug(value) == value and len(value) <= 40 for value in swept.values()) and len(name) <= 150
    return name if exact else f"{name[:150]}-{digest(repr(swept))[:6]}"


@dataclass(frozen=True)
class Sweep:
    root: Path
    began: str

    @property
    def workspace(self) -> Path:
        """For this launch's own files, and Hydra's."""
        return self.root / ".launches" / self.began

    @property
    def is_first_launch(self) -> bool:
        return all(launch == self.workspace for launch in self.workspace.parent.glob("*"))

    def outcomes(self) -> list[dict[str, Any]]:
        paths = sorted(self.workspace.glob("job-*.json"), key=lambda path: natural_key(path.name))
        return [read_json(path) for path in paths]

    def run(self, job: Job, number: int, run_here: Callable[[Job], None]) -> None:
        """Run one job and note how it ended. It does not raise, since Hydra would drop the table."""
        name = job_name(job.swept)
        given = job.config["output_dir"]
        job.config["output_dir"] = str((self.root if given is None else as_path(given)) / name)
        outcome = {"overrides": job.swept, "folder": job.config["output_dir"], "error": _UNFINISHED}
        outcome |= {"experiment": job.choices.get("experiment"), "job": asdict(job)}
        path = self.workspace / f"job-{number}.json"
        write_json(path, outcome)
        note(f"\nJob {number + 1}: {' '.join(f'{key}={value}' for key, value in job.swept.items())}")
        try:
            if "study" in job.config:
                from ..study import check_study

                check_study(job.config)
            job.folder.refuse_if_taken(job.config["resume"], job.trains)
            run_here(job) if launched_as_rank() else self._in_own_processes(job)
        except Exception as error:
            cause = str(error) if isinstance(error, UserError | Crashed) else traceback.format_exc()
            say(f"Job {name} failed: {cause}")
            # Under srun each rank is here, and the later ones fail only because the first is gone.
            if read_json(path)["error"] == _UNFINISHED:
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

    def conclude(self) -> int:
        """Print and save the table, if there was a sweep. Returns the exit status."""
        if not (outcomes := self.outcomes()):
            return 0
        conclude_sweep(self.root, outcomes)
        finished = [Job(**outcome["job"]) for outcome in outcomes if not outcome["error"]]
        if arms := [job for job in finished if "study" in job.config]:
            from ..study import conclude_study

            conclude_study(self.root, arms)
        failed = [outcome for outcome in outcomes if outcome["error"]]
        if failed:
            say(f"{len(failed)} of {count(len(outcomes), 'job')} failed. resume=true runs only what is unfinished.")
        return 0 if not failed else 2 if all(outcome.get("kind") == "user" for outcome in failed) else 1
