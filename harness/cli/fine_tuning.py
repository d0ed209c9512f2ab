"""A job of `segharness train`: check what will be scored, fit, and score the best checkpoint."""

import copy
import re
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..data.base import SegmentationData
from ..data.splits import split_name
from ..engine.evaluation import evaluate
from ..engine.plan import Evaluation, make_plan
from ..engine.runtime import Runtime
from ..errors import UserError, did_you_mean, require_choice
from ..inference.model import LoadedModel
from ..log import collect_warnings, silenced, warn, warn_of_unused
from ..results.folder import RunFolder
from ..schema import RunWarning
from ..tasks.task import task_of
from ..training.adapt import fit_head
from ..training.fit import fit
from .config.build import build_data, build_evaluation, build_model
from .config.changed_settings import changed_settings, unknown_settings
from .config.compose import Config, as_yaml, shipped, shipped_config
from .config.recipes import TRAINING_KEYS, build_training, unused_in_training
from .launch.job import Job
from .session import present, run_info_of, running

_OWN_FOLDERS = ("checkpoints", "examples", "journal", "logs", "predictions")


def _further_configs(config: Config) -> dict[str, Config]:
    """The config for each of `eval_datasets`: that dataset's own, with the keys given under `eval.NAME`."""
    names = config["eval_datasets"]
    if not isinstance(names, list):
        raise UserError("eval_datasets is a list, as in eval_datasets=[m18k].")
    configs = {}
    for name in map(str, names):
        if not re.fullmatch(r"[\w-]+", name) or name in _OWN_FOLDERS:
            raise UserError(f"{name} cannot name a folder of the run. Choose another name in eval_datasets.")
        given = dict(config["eval"].get(name) or {})
        if "_target_" not in given:
            kind = given.pop("dataset", name)
            require_choice(f"eval.{name}.dataset", kind, shipped("dataset"))
            given = {**shipped_config("dataset", kind), **given}
        plain = {"save_predictions": config["save_predictions"], "submission": False}
        configs[name] = {**copy.deepcopy(config), "dataset": given, **plain}
    for name in config["eval"].keys() - configs.keys():
        warn("no_effect", f"eval.{name} has no effect, as eval_datasets does not list it.{did_you_mean(name, configs)}")
    return configs


@dataclass
class _Further:
    """One of `eval_datasets`, which keeps its warnings to itself."""

    name: str
    config: Config
    warnings: list[RunWarning] = field(default_factory=list)

    def check(self, model: LoadedModel, runtime: Runtime) -> Evaluation:
        try:
            with collect_warnings(self.warnings):
                data = build_data(self.config["dataset"], f"eval.{self.name}")
                evaluation = build_evaluation({**self.config, "batch_size": "auto"}, data, model)
                make_plan(evaluation, runtime)
        except UserError as error:
            message = re.sub(r"\bdataset\.(?=[a-z])", f"eval.{self.name}.", str(error))
            raise UserError(f"For {self.name} of eval_datasets: {message}") from error
        return evaluation

    def score(self, job: Job, evaluation: Evaluation, runtime: Runtime) -> None:
        folder = RunFolder(job.folder.path / self.name)
        with collect_warnings(self.warnings), ExitStack() as claims:
            runtime.on_rank_zero(lambda: claims.enter_context(folder.claim(self.config["resume"])))
            present(job, folder, evaluate(evaluation, folder, runtime, run_info_of(job, self.warnings, self.config)))


def _final_split(config: Config, data: SegmentationData) -> str:
    if asked := config["eval_split"] or config["dataset"]["split"]:
        return split_name(asked, "eval_split")
    return data.default_split if data.default_split in data.own_splits - {"train"} else "val"


def _best_model(config: Config, started: LoadedModel, dataset: str, best: Path) -> LoadedModel:
    """Built from the job's own model config, as `evaluate.py` builds it from the same overrides."""
    model_config = {**config["model"], "weights": str(best), "trained_on": None}
    if not isinstance(started.arguments.get("classes"), int | list):
        model_config["classes"] = None
    # The options were warned of for the starting weights. Now the checkpoint rightly overrules them.
    with silenced("segharness.models"):
        return build_model(model_config, started.name, dataset)


def train_and_evaluate(job: Job) -> None:
    config, changed = job.config, changed_settings(job)
    options = {key: value for key, value in config["trainer"].items() if key not in TRAINING_KEYS}
    with running(job, options) as (runtime, warnings):
        warn_of_unused(changed, unknown_settings(job))
        data = build_data(config["dataset"])
        further = [_Further(name, own) for name, own in _further_configs(config).items()]
        if not data.has_labels:
            raise UserError(f"dataset={job.choices.get('dataset')} has no labels to train on. Use evaluate.py.")
        if config["eval_split"]:
            warn_of_unused(changed, {"dataset.split": "eval_split chooses the split that is scored"})
        config["eval_split"] = _final_split(config, data)
        model = build_model(config["model"], job.choices.get("model", "model"), data.name, training=True)
        if not model.is_live:
            raise UserError(f"model={model.name} has no weights to train. Choose a model such as unet or maskrcnn.")

        # Evaluation finds its own batch size: a training batch is of crops.
        config_of_scoring = {**config, "batch_size": "auto"}
        final = replace(build_evaluation(config_of_scoring, data, model), split=config["eval_split"])
        fit_head(model, task_of(data, final.metric_options))
        # The protocol that the checkpoint will carry is the default for the further datasets too.
        future = replace(model, card={"dataset": data.name, "inference": final.inference.describe()})
        unused = make_plan(final, runtime).unused_settings(runtime)
        others = [own.check(future, runtime) for own in further]
        warn_of_unused(changed, unused | unused_in_training(config, data, model, runtime.world_size))

        training = build_training(config, final, runtime.world_size, str(job.folder.path / "logs"))
        best = _best_model(config, model, data.name, fit(training, job.folder, runtime, as_yaml(config)))
        model.module.cpu()
        # The run's own results.json comes last, since it marks the folder as finished.
        for own, evaluation in zip(further, others, strict=True):
            own.score(job, replace(evaluation, model=best), runtime)
        present(job, job.folder, evaluate(replace(final, model=best), job.folder, runtime, run_info_of(job, warnings)))
