"""What every rank does around its work: join the others, claim the folder, and show the outcome."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ...analysis.report import write_report
from ...analysis.run_summary import print_results
from ...engine.evaluate import RunInfo
from ...engine.runtime import Runtime
from ...log import collect_warnings, note, warn_of_unused
from ...render.terminal import show
from ...results.folder import RunFolder
from ...schema import Results, RunWarning
from ..config.changed_settings import changed_settings, unknown_settings
from ..config.compose import Config, as_yaml
from ..console import mute
from ..launch.job import Job


@dataclass(frozen=True)
class Session:
    """A job that has begun."""

    job: Job
    runtime: Runtime
    warnings: list[RunWarning]
    """It gains each warning while the job lasts."""
    changed_settings: list[str]

    def warn_of_unused(self, unused: Mapping[str, str]) -> None:
        """`unused` has keys that do nothing, each with the reason. Only those that the user changed are warned of."""
        warn_of_unused(self.changed_settings, unused)

    def run_info(self, config: Config) -> RunInfo:
        """`config` is the one to save, with its defaults filled in."""
        provenance = {
            "command": shlex.join(["segharness", self.job.command, *self.job.arguments]),
            "seed": config["seed"],
            "sweep": self.job.swept,
        }
        return RunInfo(as_yaml(config), provenance, self.warnings, self.changed_settings)

    def write_report_and_print(self, folder: RunFolder, results: Results | None) -> None:
        """Write the report and print the scores. Only rank 0 has results, and a sweep has its own table."""
        if results is None:
            return
        # A finished run that is resumed stays as it is.
        if not folder.report_file.is_file():
            write_report(folder)
        folder.records_in_memory.clear()
        if not self.job.swept:
            print_results(results)
            show([f"Run folder: {folder.path}\nReport: {folder.report_file}"])


@contextmanager
def open_session(job: Job, trainer: Mapping[str, Any]) -> Iterator[Session]:
    """`trainer` holds the `trainer.*` keys that go to Lightning."""
    runtime = Runtime(trainer)
    with collect_warnings() as warnings, runtime.started(), ExitStack() as claims:
        if not runtime.is_rank_zero:
            mute()
        note(f"Device: {runtime}")
        session = Session(job, runtime, warnings, changed_settings(job))
        session.warn_of_unused(runtime.settings.unused(job.trains) | unknown_settings(job))
        # Under torchrun or srun, each rank has read the clock for itself.
        job.config["output_dir"] = runtime.on_rank_zero(job.choose_folder)
        runtime.on_rank_zero(lambda: claims.enter_context(job.folder.claim(job.config["resume"], job.trains)))
        torch.manual_seed(job.config["seed"])
        yield session
