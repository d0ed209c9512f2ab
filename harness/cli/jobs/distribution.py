"""A job of `segharness distribution`."""

from ...data.base import SegmentationData
from ...engine.data_hooks import prepare
from ...errors import UserError
from ...inference.model import LoadedModel
from ...log import note
from ...results.distribution_file import FILE
from ...training.checkpoint import read_metadata
from ...workflows.synthetic.distribution import DistributionCheck, list_survey_items, run_check
from ...workflows.synthetic.distribution_report import print_distribution
from ..config.bands import with_trained_bands
from ..config.compose import Config
from ..config.datasets import build_jobs_data
from ..config.defaults import with_default_inference, with_default_weights
from ..config.models import build_model
from ..config.scoring import build_inference
from ..launch.job import Job
from .session import open_session


def run_distribution_check(job: Job) -> None:
    if job.config["model"]["family"] != "features":
        raise UserError("Here `model` is inception or dinov2_features. Give a trained model as judge.weights=FILE.")
    with open_session(job, job.config["trainer"]) as session:
        config, runtime, folder = job.config, session.runtime, job.folder
        is_finished = (folder.path / FILE).exists()
        if folder.has_work or (is_finished and not config["resume"]):
            raise UserError(f"{folder.path} holds a run, which is never overwritten. Choose another output_dir.")
        if is_finished:
            note(f"{folder.path} is already finished, and stays as it is. Other settings need another output_dir.")
            return
        config = with_trained_bands(config, read_metadata(config["judge"]["weights"]))
        data = build_jobs_data(config["dataset"], job)
        # No stage is set up, since the check makes do without a validation or test split.
        prepare(data, [], runtime)
        if runtime.world_size > 1:
            # Rank 0 also fetches the synthetic pairs and the searched splits.
            runtime.on_rank_zero(lambda: len(list_survey_items(data, config["copies"]["splits"])))
        extractor = build_model(config["model"], job.model_name)
        judge_config, judge = _judge(job, data)
        session.warn_of_unused(_unused_settings(config, judge is not None))
        inference = with_default_inference(config["inference"], data, judge)
        check = DistributionCheck(
            data,
            extractor,
            judge,
            build_inference(inference),
            copy_splits=config["copies"]["splits"],
            copy_similarity=config["copies"]["similarity"],
            feature_cache=config["metrics"]["feature_cache"],
            batch_size=config["batch_size"],
            num_workers=config["num_workers"],
            examples=config["examples"],
        )
        run_info = session.run_info({**config, "judge": judge_config, "inference": inference})
        outcome = run_check(check, folder, runtime, run_info)
        if outcome is not None and not job.swept:
            print_distribution(outcome, folder.path)


def _judge(job: Job, data: SegmentationData) -> tuple[Config, LoadedModel | None]:
    """The judge's config with its default weights, and its model if one is asked for."""
    config, name = job.config["judge"], job.choices.get("model@judge", "checkpoint")
    if name == "checkpoint" and config["weights"] is None:
        return config, None
    try:
        config = with_default_weights(config, name, data)
        return config, build_model(config, name, data, "train")
    except UserError as error:
        raise UserError("For the model in judge.weights: " + str(error).replace(" model.", " judge.")) from error


def _unused_settings(config: Config, has_judge: bool) -> dict[str, str]:
    scoring = [f"metrics.{key}" for key in config["metrics"] if key != "feature_cache"]
    scoring += ["save_predictions", "submission", "compile", "dataset.split"]
    unused = dict.fromkeys(scoring, "a distribution check scores no split")
    unused |= dict.fromkeys(["model.classes", "model.class_map", "model.trained_on"], "features have no classes")
    if not has_judge:
        unused |= dict.fromkeys(["inference", "judge"], "without judge.weights, no model segments the images")
    return unused
