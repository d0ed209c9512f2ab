"""A job of `segharness train`: check what will be scored, fit, and score the best checkpoint."""

from dataclasses import replace
from pathlib import Path

from ...contract import output_names
from ...data.base import SegmentationData
from ...data.splits import split_name
from ...engine.data_hooks import prepare
from ...engine.evaluate import evaluate
from ...engine.plan import plan_evaluation
from ...engine.tuning import tune
from ...errors import UserError
from ...inference.bands import describe_trained_bands
from ...inference.model import LoadedModel
from ...log import silenced
from ...results.folder import RunFolder
from ...tasks.task import task_of
from ...training.adapt import fit_head
from ...training.fit import fit
from ...training.logs import log_final_scores
from ..config.bands import build_for_training, with_trained_bands
from ..config.compose import Config, as_yaml, interpolated_keys
from ..config.datasets import build_jobs_data
from ..config.defaults import with_default_inference, with_default_weights
from ..config.models import build_model
from ..config.recipes import TRAINING_KEYS, build_training, unused_in_training, with_training_defaults
from ..config.scoring import build_options
from ..config.stored_draw import with_stored_draw
from ..config.users_keys import without_users_keys
from ..launch.job import Job
from .further_datasets import FurtherDataset, further_dataset_configs, warn_of_unlisted
from .session import open_session


def run_training(job: Job) -> None:
    further_configs = further_dataset_configs(job)
    job = replace(job, interpolated=[*job.interpolated, *interpolated_keys(further_configs)])
    for_lightning = {key: value for key, value in job.config["trainer"].items() if key not in TRAINING_KEYS}
    with open_session(job, for_lightning) as session:
        config, runtime = with_stored_draw(job.config, job.folder.path), session.runtime
        config = with_trained_bands(config)
        data = build_jobs_data(config["dataset"], job)
        warn_of_unlisted(job)
        if not data.has_labels:
            raise UserError(f"dataset={job.choices.get('dataset')} has no labels to train on. Use segharness evaluate.")
        if config["eval_split"]:
            session.warn_of_unused({"dataset.split": "eval_split chooses the split that is scored"})
        config = {**config, "eval_split": _final_split(config, data)}
        prepare(data, ["fit", "test"] if config["eval_split"] == "test" else ["fit"], runtime)
        config["model"] = with_default_weights(config["model"], job.model_name, data, training=True)
        model = build_for_training(config["model"], job.model_name, data, runtime)
        if reason := getattr(model.module, "training_refusal", None):
            raise UserError(f"model={model.name} cannot be trained. {reason}")
        if not model.is_live or next(model.module.parameters(), None) is None:
            raise UserError(f"model={model.name} has no weights to train. Choose a model such as unet or maskrcnn.")

        config["inference"] = with_default_inference(config["inference"], data, model)
        # Evaluation finds its own batch size: a training batch is of crops.
        options = replace(build_options(config, data), split=config["eval_split"], batch_size="auto")
        fit_head(model, task_of(data, options.metric_options))
        unused = plan_evaluation(data, model, options, runtime).unused_settings(runtime)
        # The protocol that the checkpoint will carry is the default for the further datasets too.
        as_trained = replace(model, metadata={"dataset": data.name, "inference": options.inference.describe()})
        if bands := describe_trained_bands(data):
            as_trained.metadata["bands"] = bands
        further_datasets = [
            FurtherDataset.checked(name, dataset, as_trained, session) for name, dataset in further_configs.items()
        ]
        session.warn_of_unused(unused | unused_in_training(config, data, model, runtime.world_size))

        config = with_training_defaults(config, data, model, runtime.world_size)
        for_training = without_users_keys(config, job)
        training = build_training(for_training, data, model, options, runtime.world_size, str(job.folder.logs))
        best = _best_model(config["model"], model, data, fit(training, job.folder, runtime, as_yaml(config)))
        model.module.cpu()
        evaluation = tune(plan_evaluation(data, best, options, runtime), job.folder, runtime)
        # The run's own results.json comes last, since it marks the folder as finished.
        for further in further_datasets:
            further.score(best, evaluation.tuning)
        # The unused settings were warned of before training.
        run_info = replace(session.run_info(config), changed_settings=())
        was_finished = job.folder.finished
        results = evaluate(evaluation, job.folder, runtime, run_info)
        session.write_report_and_print(job.folder, results)
        if results is not None and not was_finished:
            further_results = {name: RunFolder(job.folder.path / name).results() for name in further_configs}
            log_final_scores(training.loggers, results, further_results)


def _final_split(config: Config, data: SegmentationData) -> str:
    """The split that the best checkpoint is scored on."""
    requested = config["eval_split"] or config["dataset"]["split"]
    if requested:
        return split_name(requested, "eval_split")
    return data.default_split if data.default_split in data.own_splits - {"train"} else "val"


def _best_model(config: Config, started: LoadedModel, data: SegmentationData, best: Path) -> LoadedModel:
    """Built from the job's own model config, as `evaluate.py` builds it from the same overrides."""
    config = {**config, "weights": str(best), "trained_on": None}
    given_classes = started.arguments.get("classes")
    if isinstance(given_classes, list):
        # The constructor takes the names, and training may have given the model a head for others.
        config["classes"] = output_names(started.module)
    elif not isinstance(given_classes, int):
        config["classes"] = None
    # The options were warned of for the starting weights. Here the checkpoint rightly overrules them.
    with silenced("segharness.models"):
        return build_model(config, started.name, data, "train")
