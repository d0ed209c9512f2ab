"""`eval_datasets`: the further datasets that a training's best checkpoint is scored on."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ...data.base import SegmentationData
from ...engine.data_hooks import prepare
from ...engine.evaluate import evaluate
from ...engine.plan import EvaluationOptions, plan_evaluation
from ...errors import UserError, did_you_mean
from ...inference.model import LoadedModel
from ...log import collect_warnings, warn
from ...results.folder import SUBFOLDERS, RunFolder
from ...tasks.view import Tuning
from ..config.bands import with_trained_bands
from ..config.compose import Config, composed_dataset, resolved_as_dataset
from ..config.datasets import build_data
from ..config.defaults import with_default_inference
from ..config.scoring import build_options
from ..launch.job import Job
from .session import Session


@dataclass(frozen=True)
class FurtherDataset:
    name: str
    config: Config
    data: SegmentationData
    options: EvaluationOptions
    session: Session
    """With warnings of its own."""

    @classmethod
    def checked(cls, name: str, dataset: Config, model: LoadedModel, session: Session) -> "FurtherDataset":
        """`dataset` is from `further_dataset_configs`. Refuses now what could not be scored after training."""
        # The main dataset's run warns of the settings that do nothing.
        session = replace(session, warnings=[], changed_settings=[])
        with _errors_about(name), collect_warnings(session.warnings):
            given = dict(session.job.config["eval"].get(name) or {})
            if "_target_" not in given:
                given.pop("dataset", None)
            config = {**session.job.config, "dataset": resolved_as_dataset(dataset, given, session.job.config)}
            config = with_trained_bands(config, model.metadata)
            data = build_data(config["dataset"], f"eval.{name}")
            prepare(data, ["test"], session.runtime)
            inference = with_default_inference(config["inference"], data, model)
            config = {**config, "inference": inference, "submission": False}
            # Tuning on this dataset's own validation split would make its score no longer zero-shot.
            options = replace(build_options({**config, "batch_size": "auto"}, data), tunes=False)
            plan_evaluation(data, model, options, session.runtime)
        return cls(name, config, data, options, session)

    def score(self, model: LoadedModel, tuning: Tuning | None = None) -> None:
        """`tuning` is what was chosen on the validation split of the training data."""
        config, session, runtime = self.config, self.session, self.session.runtime
        folder = RunFolder(session.job.folder.path / self.name)
        with collect_warnings(session.warnings), ExitStack() as claims:
            runtime.on_rank_zero(lambda: claims.enter_context(folder.claim(self.config["resume"])))
            evaluation = plan_evaluation(self.data, model, self.options, runtime)
            if tuning is not None and evaluation.keys_to_tune:
                evaluation = evaluation.with_tuning(tuning)
                config = {**config, "metrics": {**config["metrics"], **tuning["values"]}}
            session.write_report_and_print(folder, evaluate(evaluation, folder, runtime, session.run_info(config)))


def further_dataset_configs(job: Job) -> dict[str, Config]:
    """For each, the config that `dataset=NAME` gives. It is empty where `eval.NAME` has a `_target_` itself."""
    names = job.config["eval_datasets"]
    if not isinstance(names, list):
        raise UserError("eval_datasets is a list, as in eval_datasets=[m18k].")
    configs: dict[str, Config] = {}
    for name in map(str, names):
        if not re.fullmatch(r"[\w-]+", name) or name in SUBFOLDERS:
            raise UserError(f"{name} cannot name a folder of the run. Choose another name in eval_datasets.")
        given = job.config["eval"].get(name) or {}
        if "_target_" in given:
            configs[name] = {}
            continue
        with _errors_about(name):
            configs[name] = composed_dataset(str(given.get("dataset", name)), job.config_dirs)
    return configs


def warn_of_unlisted(job: Job) -> None:
    listed = list(map(str, job.config["eval_datasets"]))
    for name in job.config["eval"].keys() - listed:
        warn("no_effect", f"eval.{name} has no effect, as eval_datasets does not list it.{did_you_mean(name, listed)}")


@contextmanager
def _errors_about(name: str) -> Iterator[None]:
    """Its keys lie under `eval.NAME`, where a dataset's messages say `dataset`."""
    try:
        yield
    except UserError as error:
        message = re.sub(r"\bdataset\.(?=[a-z])", f"eval.{name}.", str(error))
        message = message.replace("There is no dataset=", f"There is no eval.{name}.dataset=")
        raise UserError(f"For {name} of eval_datasets: {message}") from error
