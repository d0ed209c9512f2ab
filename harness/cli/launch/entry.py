"""From a command line to jobs, and from a job to its processes."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ...engine.cluster import launched_as_rank
from ...errors import UserError
from ...failures import explained_failures
from ...files import as_path
from ...limits import adjusted_limits
from ...results.folder import RunFolder
from ..config.compose import code_folders, config_dirs, interpolated_keys, resolved, run_hydra
from ..config.corruption_overrides import with_corruption_keys
from ..config.overrides import (
    first_choices,
    given_values,
    is_multirun,
    quote,
    split_arguments,
    swept_keys,
    values_as_text,
)
from ..console import Stopped, console_messages, say, stop_on_sigterm
from ..help import Help, asks_for_help
from .imports import import_lightning
from .job import RUNS, Job, timestamp
from .lifeline import end_with
from .processes import local_processes, supervise
from .sweep import Sweep


@contextmanager
def job_environment(job: Job) -> Iterator[None]:
    """Make the user's code importable, apply the job's limits, and turn the machine's failures into UserErrors."""
    import_lightning()
    sys.path += [folder for folder in job.code_folders if folder not in sys.path]
    with adjusted_limits(job.config["limits"]), explained_failures(f"working in {job.config['output_dir'] or RUNS}"):
        yield


def run_here(job: Job) -> None:
    """Do this process's part of a job."""
    with job_environment(job):
        _job_function(job.command)(job)


def _job_function(command: str) -> Callable[[Job], None]:
    """The import is deferred so that --help, a mistyped key and a supervising process need no torch."""
    match command:
        case "evaluate":
            from ..jobs.evaluate import run_evaluation

            return run_evaluation
        case "robustness":
            from ..jobs.robustness import run_robustness

            return run_robustness
        case "train":
            from ..jobs.train import run_training

            return run_training
        case "predict":
            from ..jobs.predict import run_prediction

            return run_prediction
        case "distribution":
            from ..jobs.distribution import run_distribution_check

            return run_distribution_check
    raise ValueError(f"segharness {command} has no jobs.")


def _run_single(job: Job) -> None:
    """Run a job that is not part of a sweep: in this process, or in one process per device."""
    if launched_as_rank():
        return run_here(job)
    job.config["output_dir"] = job.choose_folder()
    job.folder.refuse_if_taken(job.config["resume"], job.trains)
    processes = local_processes(job)
    if processes == 1 and job.config["trainer"]["num_nodes"] == 1:
        return run_here(job)
    return supervise(job, processes)


@contextmanager
def _in_launchers_process(launcher: str, command_pid: int) -> Iterator[None]:
    """Set up messages and signals again, since a Hydra launcher may run the job in a new process."""
    if launcher == "joblib" and os.getpid() != command_pid:
        # An orphaned joblib worker would go on to the jobs in its queue. Its ranks end with it in turn.
        end_with(command_pid)
    try:
        # submitit's handler ignores SIGTERM, so that the job would work on until it is killed.
        with console_messages(), stop_on_sigterm():
            yield
    except Stopped:
        if launcher.startswith("submitit"):
            raise SystemExit(128 + signal.SIGTERM) from None
        raise


@dataclass(frozen=True)
class _HydraTask:
    """What Hydra calls for each job. Launchers pickle it, and may call it on another machine."""

    template: Job
    sweep: Sweep
    swept_on_command_line: list[str]
    command_pid: int

    def __call__(self, config: DictConfig) -> None:
        hydra = HydraConfig.get()
        choices = {group: str(name) for group, name in hydra.runtime.choices.items() if name is not None}
        job = replace(self.template, interpolated=interpolated_keys(config), config=resolved(config), choices=choices)
        job.check()
        if hydra.mode != RunMode.MULTIRUN:
            return _run_single(job)
        if launched_as_rank() and not choices["hydra/launcher"].startswith("submitit"):
            raise UserError(
                "A sweep starts its own processes. Run it without torchrun or srun, with trainer.devices=N."
            )
        if job.config["resume"] and job.config["output_dir"] is None and self.sweep.is_first_launch:
            raise UserError(f"No sweep in {RUNS}/ began with this command. Name the one to resume with output_dir=DIR.")
        values = values_as_text(list(hydra.overrides.task))
        sweeper_params = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
        swept = [*swept_keys(sweeper_params), *self.swept_on_command_line]
        job.swept = {key: values[key] for key in swept if key in values}
        with _in_launchers_process(choices["hydra/launcher"], self.command_pid):
            return self.sweep.run(job, hydra.job.num, run_here)


def _sweep_root(template: Job, given: Mapping[str, Any]) -> Path:
    """The sweep's folder, should the command turn out to be one. `given` holds the overrides that are not swept."""
    if given.get("output_dir") is not None:
        return as_path(str(given["output_dir"]))
    try:
        return template.default_folder("sweep", resume=given.get("resume") is True)
    except UserError:
        # It may be a single run. If not, its jobs find no earlier launch, and say so.
        return template.default_folder("sweep", resume=False)


def launch(help_text: Help, arguments: Sequence[str]) -> int:
    """Compose the command's config, and run its job or its sweep. Returns the exit status."""
    if not arguments or asks_for_help(arguments):
        print(help_text)
        return 0
    command = help_text.command
    flags, overrides = split_arguments(arguments)
    overrides = with_corruption_keys(command, flags, overrides)
    template = Job(
        command,
        config={},
        choices={},
        arguments=list(arguments),
        code_folders=code_folders(flags),
        config_dirs=config_dirs(flags),
    )
    swept = swept_keys(overrides)
    given = {key: value for key, value in given_values(overrides).items() if key not in swept}
    root = _sweep_root(template, given)
    if is_multirun(flags) and RunFolder(root).has_work:
        content = "a finished run" if RunFolder(root).finished else "a run"
        raise UserError(f"{root} holds {content}, not a sweep. Choose another output_dir.")
    sweep = Sweep(root, timestamp())
    task = _HydraTask(template, sweep, swept, os.getpid())
    try:
        workspace = f"hydra.sweep.dir={quote(str(sweep.workspace))}"
        with sweep.table_if_stopped():
            run_hydra(command, [*flags, *first_choices(overrides), *overrides, workspace], task)
    except Exception as error:
        if not sweep.outcomes():
            raise
        # A scheduler has killed a job, and the launcher gives up. The others' results are still worth a table.
        say(f"The launcher stopped early, so jobs may be missing or still running: {error}")
        return sweep.conclude(error)
    return sweep.conclude()
