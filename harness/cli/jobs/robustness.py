"""A job of `segharness robustness`."""

from ...analysis.robustness.report import print_robustness, write_robustness_report
from ...analysis.robustness.run import Robustness
from ...errors import UserError
from ...render.terminal import show
from ...workflows.robustness.cells import score_robustness
from ...workflows.robustness.grid import NamedSource, as_list, corruption_grid
from ..config.corruptions import asks_for_corruption, corruption_section, corruption_source
from ..launch.job import Job
from .evaluate import plan_job
from .session import open_session


def run_robustness(job: Job) -> None:
    if asks_for_corruption(job):
        raise UserError("segharness robustness takes lists: write corruptions=[NAME] severities=[1,3].")
    with open_session(job, job.config["trainer"]) as session:
        asked, severities, seed = (job.config[key] for key in ("corruptions", "severities", "seed"))
        # A mistake in what was asked for shows before the model is built.
        grid = None if asked is None else corruption_grid(_sources(asked, job), severities, seed)
        evaluation, config = plan_job(session)
        if grid is None:
            asked = list(evaluation.data.default_corruptions)
            grid = corruption_grid(_sources(asked, job), severities, seed)
        folder, run_info = job.folder, session.run_info({**config, "corruptions": asked})
        metric = None if config["metric"] is None else str(config["metric"])
        if score_robustness(evaluation, grid, metric, folder, session.runtime, run_info) is None:
            return
        if not folder.report_file.is_file():
            write_robustness_report(folder)
        if not job.swept:
            print_robustness(Robustness.load(folder.path))
            show([f"Run folder: {folder.path}\nReport: {folder.report_file}"])


def _sources(asked: object, job: Job) -> list[NamedSource]:
    sources = []
    for entry in as_list("corruptions", asked):
        if isinstance(entry, dict) and "severity" in entry:
            raise UserError(
                "An entry of corruptions takes no severity. Set it for all of them, as in severities=[1,3]."
            )
        section = corruption_section(entry, job)
        sources.append((section.get("name"), corruption_source(section)))
    return sources
