"""What every rank does around its work: join the others, claim the folder, and show the outcome."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..analysis.report import write_report
from ..analysis.run_summary import print_results
from ..engine.evaluation import RunInfo
from ..engine.runtime import Runtime
from ..log import collect_warnings, note, warn_of_unused
from ..render.terminal import show
from ..results.folder import RunFolder
from ..schema import Results, RunWarning
from .config.changed_settings import changed_settings
from .config.compose import as_yaml
from .console import mute
from .launch.job import Job


@contextmanager
def running(job: Job, trainer: Mapping[str, Any]) -> Iterator[tuple[Runtime, list[RunWarning]]]:
    """Yield the runtime, and the list that gathers the run's warnings."""
    job.changed = changed_settings(job)
    runtime = Runtime(trainer)
    with collect_warnings() as warnings, runtime.started(), ExitStack() as claims:
        if not runtime.is_rank_zero:
            mute()
        note(f"Device: {runtime}")
        warn_of_unused(job.changed, runtime.unused_settings(job.trains))
        # Under torchrun or srun, each rank has read the clock for itself.
        job.config["output_dir"] = runtime.on_rank_zero(job.choose_folder)
        runtime.on_rank_zero(lambda: claims.enter_context(job.folder.claim(job.config["resume"], job.trains)))
        torch.manual_seed(job.config["seed"])
        yield runtime, warnings


def run_info_of(job: Job, warnings: list[RunWarning], config: Mapping[str, Any] | None = None) -> RunInfo:
    """`config` is that of a further dataset, to which the job's `dataset.*` keys do not apply."""
    changed = [key for key in job.changed if config is None or not key.startswith("dataset.")]
    provenance = {
        "command": shlex.join(["segharness", job.command, *job.arguments]),
        "seed": job.config["seed"],
        "sweep": job.swept,
    }
    return RunInfo(as_yaml(dict(config or job.config)), provenance, warnings, changed)


def present(job: Job, folder: RunFolder, results: Results | None) -> None:
    """Write the report and print the scores. Only the first rank has results, and a sweep has its own table."""
    if results is None:
        return
    report = folder.path / "report.html"
    # A finished run that is resumed stays as it is.
    if not report.is_file():
        write_report(folder)
    if not job.swept:
        print_results(results)
        show([f"Run folder: {folder.path}\nReport: {report}"])
