"""A job of `segharness evaluate`."""

from contextlib import nullcontext
from dataclasses import replace

from ...data.pairing import check_labels
from ...engine.data_hooks import prepare
from ...engine.evaluate import evaluate
from ...engine.plan import Evaluation, plan_evaluation
from ...engine.recording import loader_can_record
from ...garbage_collection import collector_paused
from ...tasks.task import task_of
from ...transforms.base import Transform
from ..config.bands import with_trained_bands
from ..config.compose import Config
from ..config.corruptions import build_corruption
from ..config.datasets import build_jobs_data
from ..config.defaults import with_default_inference, with_default_weights
from ..config.models import build_model, give_random_head
from ..config.scoring import build_options, metric_options
from ..launch.job import Job
from .session import Session, open_session


def run_evaluation(job: Job) -> None:
    with open_session(job, job.config["trainer"]) as session:
        evaluation, config = plan_job(session, build_corruption(job))
        # The records of a large file are millions of objects without a cycle, which the collector would search often.
        with collector_paused() if loader_can_record(evaluation) else nullcontext():
            folder = job.folder
            results = evaluate(evaluation, folder, session.runtime, session.run_info(config))
            session.write_report_and_print(folder, results)


def plan_job(session: Session, transform: Transform | None = None) -> tuple[Evaluation, Config]:
    """Build the dataset and the model. Also returns the config with its defaults filled in."""
    job, runtime = session.job, session.runtime
    config = job.config
    session.warn_of_unused({"dataset.synthetic": "synthetic pairs are used only for training"})
    config = with_trained_bands(config)
    data = build_jobs_data(config["dataset"], job)
    prepare(data, ["test"], runtime)
    # Before any weights are fetched.
    check_labels(data, data.split(), config["save_predictions"] or config["submission"])
    task = task_of(data, metric_options(config))
    if data.holds_out and data.split().name == "test" and not task.keys_to_tune():
        reason = "it divides the training split, and the test split is scored"
        session.warn_of_unused(dict.fromkeys(["dataset.val_fraction", "dataset.split_seed"], reason))

    task.check_model_family(config["model"]["family"])
    config = {**config, "model": with_default_weights(config["model"], job.model_name, data)}
    model = build_model(config["model"], job.model_name, data)
    give_random_head(model, task)

    config = {**config, "inference": with_default_inference(config["inference"], data, model)}
    options = replace(build_options(config, data), transform=transform)
    return plan_evaluation(data, model, options, runtime), config
