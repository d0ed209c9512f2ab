"""`segharness evaluate`."""

from collections.abc import Sequence

from ..log import warn_of_unused
from .config.changed_settings import NOT_IN_EVALUATION, unknown_settings
from .launch.entry import launch
from .launch.job import Job

_EXAMPLES = """\
  segharness evaluate dataset=coralscapes model=segformer
  segharness evaluate dataset=coralscapes dataset.root=DIR model=checkpoint model.weights=FILE trainer.devices=4
  segharness evaluate dataset=folder dataset.masks=DIR dataset.classes=[a,b,c] model=predictions model.path=DIR"""


def run(arguments: Sequence[str]) -> int:
    return launch("evaluate", arguments, _EXAMPLES)


def work(job: Job) -> None:
    # Imported here, so that --help, a mistyped key and a supervising process need no torch.
    from ..engine.evaluation import evaluate
    from ..engine.plan import check_labels
    from .config.build import build_data, build_evaluation, build_model, give_random_head
    from .session import present, run_info_of, running

    config = job.config
    with running(job, config["trainer"]) as (runtime, warnings):
        warn_of_unused(job.changed, unknown_settings(job) | NOT_IN_EVALUATION)
        data = build_data(config["dataset"])
        # The first rank fetches the data; the others then find it in the cache.
        runtime.on_rank_zero(
            lambda: check_labels(data, data.split(), config["save_predictions"] or config["submission"])
        )
        if data.holds_out and data.split().name == "test":
            cuts = ["dataset.val_fraction", "dataset.split_seed"]
            warn_of_unused(changed, dict.fromkeys(cuts, "it cuts the training split, and the test split is scored"))
        model = build_model(config["model"], job.choices.get("model", "model"), data.name)
        evaluation = build_evaluation(config, data, model)
        give_random_head(model, data, evaluation.metric_options)
        present(job, job.folder, evaluate(evaluation, job.folder, runtime, run_info_of(job, warnings)))
