"""`segharness distribution`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import UserError
from ..log import note, warn_of_unused
from .config.changed_settings import changed_settings, unknown_settings
from .launch.entry import launch
from .launch.job import Job

if TYPE_CHECKING:
    from ..inference.model import LoadedModel

_EXAMPLES = """\
  segharness distribution dataset=loveda dataset.root=DIR dataset.synthetic.root=DIR
  segharness distribution dataset=loveda dataset.synthetic.name=HUB_ID model=dinov2_features judge.weights=FILE

`model` extracts the features. `judge.weights` is a checkpoint trained on real data only."""


def run(arguments: Sequence[str]) -> int:
    return launch("distribution", arguments, _EXAMPLES)


def _judge(job: Job, dataset: str) -> "LoadedModel | None":
    from .config.build import build_model

    name = job.choices.get("model@judge", "checkpoint")
    if name == "checkpoint" and job.config["judge"]["weights"] is None:
        return None
    try:
        return build_model(job.config["judge"], name, dataset)
    except UserError as error:
        raise UserError("For the judge: " + str(error).replace(" model.", " judge.")) from error


def _unused_settings(job: Job, has_judge: bool) -> dict[str, str]:
    scoring = [f"metrics.{key}" for key in job.config["metrics"] if key != "feature_cache"]
    scoring += ["save_predictions", "submission", "compile", "dataset.split"]
    unused = dict.fromkeys(scoring, "a distribution check scores no split")
    unused |= dict.fromkeys(["model.classes", "model.class_map", "model.trained_on"], "features have no classes")
    if not has_judge:
        unused |= dict.fromkeys(["inference", "judge"], "without judge.weights, no model segments the images")
    return unknown_settings(job) | unused


def work(job: Job) -> None:
    # Imported here, so that --help, a mistyped key and a supervising process need no torch.
    from ..inference.protocol import Inference
    from ..workflows.synthetic.distribution import DistributionCheck, list_sets, run_check
    from ..workflows.synthetic.distribution_report import FILE, print_distribution
    from .config.build import build_data, build_model
    from .config.defaults import resolve_inference
    from .session import run_info_of, running

    config, changed = job.config, changed_settings(job)
    if config["model"]["family"] != "features":
        raise UserError("Here `model` is inception or dinov2_features. Give a trained model as judge.weights=FILE.")
    with running(job, config["trainer"]) as (runtime, warnings):
        if job.folder.has_work or ((job.folder.path / FILE).exists() and not config["resume"]):
            raise UserError(f"{job.folder.path} holds a run, which is never overwritten. Choose another output_dir.")
        if (job.folder.path / FILE).exists():
            note(f"{job.folder.path} is already finished, and stays as it is. Other settings need another output_dir.")
            return
        data = build_data(config["dataset"])
        if runtime.world_size > 1:
            # The first rank fetches the data; the others then find it in the cache.
            runtime.on_rank_zero(lambda: len(list_sets(data, config["copies"]["splits"])))
        extractor, judge = build_model(config["model"], job.choices["model"], "image_sets"), _judge(job, data.name)
        warn_of_unused(changed, _unused_settings(job, judge is not None))
        resolve_inference(config["inference"], data.name, judge.family if judge else None, judge.card if judge else {})
        check = DistributionCheck(
            data,
            extractor,
            judge,
            Inference(**config["inference"]),
            config["copies"]["splits"],
            config["copies"]["similarity"],
            config["metrics"]["feature_cache"],
            **{key: config[key] for key in ("batch_size", "num_workers", "examples")},
        )
        if (found := run_check(check, job.folder, runtime, run_info_of(job, warnings))) and not job.swept:
            print_distribution(found, job.folder.path)
