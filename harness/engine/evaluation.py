"""One evaluation, from a dataset and a model to a finished run folder."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from ..errors import UserError, count, require_choice
from ..files import digest, write_text
from ..inference.fingerprint import Fingerprint
from ..log import note, warn, warn_of_unused
from ..metrics.adapter import TorchMetric
from ..metrics.base import SampleOutput
from ..results.assembly import assemble_results, joint_digest
from ..results.examples import write_examples
from ..results.folder import RunFolder
from ..results.journal import open_journal
from ..schema import MetricInfo, Provenance, Record, Results, RunWarning
from ..scores.summary import Summary, describe_metrics
from .callbacks import PredictionWriter, progress_bar
from .leakage import assess_leakage, history_of
from .module import EvaluationModule, predict_batch, starvation
from .plan import Evaluation, Plan, make_plan
from .provenance import environment
from .resuming import bind_to_model
from .runtime import Runtime, one_thread, plain_failures


@dataclass(frozen=True)
class RunInfo:
    """What the caller knows of the run."""

    config: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[RunWarning] = ()
    """The list that `collect_warnings` fills while the run lasts."""
    changed_settings: Sequence[str] = ()
    """The dotted keys that the user gave another value than the default."""


@dataclass(frozen=True)
class _Share:
    """What one rank brings to the gather."""

    records: list[Record]
    states: dict[str, Any]
    seconds: dict[str, float]
    warnings: list[RunWarning]


def evaluate(job: Evaluation, folder: RunFolder, runtime: Runtime, run_info: RunInfo) -> Results | None:
    """Every rank calls this, with the folder claimed. Rank 0 gets the results."""
    _warn_before(job, runtime)
    plan = make_plan(job, runtime)
    warn_of_unused(run_info.changed_settings, plan.unused_settings(runtime))
    fingerprint = job.model.fingerprint() if job.model.is_live and runtime.is_rank_zero else None
    stored: dict[str, Record] = {}
    done, finished = runtime.on_rank_zero(lambda: _begin(plan, folder, runtime, fingerprint, run_info, stored))
    if finished:
        return folder.results() if runtime.is_rank_zero else None
    shares = runtime.gather(_score(plan, folder, runtime, done, run_info))
    if not runtime.is_rank_zero:
        return None
    stored |= {record["id"]: record for share in shares for record in share.records}
    records = [stored[item.id] for item in plan.split.items]
    _finish(plan, folder, runtime, records, shares, fingerprint, run_info)
    return folder.results()


def _warn_before(job: Evaluation, runtime: Runtime) -> None:
    split = job.chosen_split
    job.data.warn_of_departures(split)
    if job.data.holds_out and split.name != "test":
        options = job.data.options
        warn(
            "held_out_validation",
            f"The data has no validation split, so its {split.name} split is {split.full_size:,} of its images, cut by "
            f"dataset.val_fraction={options.val_fraction} and dataset.split_seed={options.split_seed}.",
        )
    if split.partial:
        warn(
            "partial",
            f"This is a partial result: dataset.limit keeps {len(split.items):,} of {split.full_size:,} images.",
        )
    if job.model.is_live:
        runtime.warn_of_slow_precision()
    if job.model.untrained:
        warn("untrained", "The model's head is untrained: its weights are random, so these scores measure chance.")


def _begin(
    plan: Plan,
    folder: RunFolder,
    runtime: Runtime,
    fingerprint: Fingerprint | None,
    run_info: RunInfo,
    stored: dict[str, Record],
) -> tuple[set[str], bool]:
    """Fill `stored` with the earlier records that still hold. Returns their ids, and whether the run is over."""
    items = plan.split.items
    identity = {
        "weights": fingerprint and fingerprint.weights,
        "samples": digest(*(f"{item.id}{sorted(item.tags.items())}" for item in items)),
        "protocol": plan.protocol_to_resume(runtime),
        "records": [metric.name for metric in plan.metrics],
        "save_predictions": plan.job.save_predictions,
        "submission": plan.job.submission,
    }
    bind_to_model(folder, "evaluation", identity, fingerprint)
    stored |= folder.stored_records()
    for item in (item for item in items if item.id in stored):
        before = stored[item.id]["digests"]
        if changed := [kind for kind, now in plan.load.file_digests(item).items() if before.get(kind) != now]:
            raise UserError(
                f"Cannot resume {folder.path}: the {changed[0].replace('_', ' ')} of {item.id} changed after it "
                "was scored. Restore the file, or start anew in another output_dir."
            )
    if folder.finished:
        note(f"{folder.path} is already finished.")
    elif run_info.config is not None:
        write_text(folder.config_file, run_info.config)
    if stored and not folder.finished:
        note(f"Resuming: {len(stored):,} of {count(len(items), 'image')} are already scored.")
    return set(stored), folder.finished


def _compile(module: torch.nn.Module, backend: bool | str) -> None:
    if backend is not True:
        require_choice("compile", backend, ["true", "false", *torch.compiler.list_backends(exclude_tags=())])
    module.compile(backend="inductor" if backend is True else backend)


def _score(plan: Plan, folder: RunFolder, runtime: Runtime, done: set[str], run_info: RunInfo) -> _Share:
    job, items = plan.job, plan.split.items
    loader = plan.loader(runtime, skip=done)
    module = EvaluationModule(plan.predictor, shrink=job.batch_size == "auto").eval()
    if job.compile and job.model.is_live:
        _compile(job.model.module, job.compile)
    predictions = folder.predictions if job.save_predictions or job.submission else None
    with (
        open_journal(folder.journal, runtime.rank) as journal,
        progress_bar(len(items), len(done), "Scoring", "image", runtime.is_rank_zero) as bar,
        plain_failures(),
        nullcontext() if job.model.is_live else one_thread(),
    ):
        trainer = runtime.trainer([*plan.metrics, PredictionWriter(journal, plan.task, predictions, bar)])
        trainer.test(module, loader, verbose=False)
        bar.update(bar.total - bar.n)
    if job.model.is_live and (advice := starvation(module.seconds, runtime.workers(job.num_workers))):
        note(advice)
    states = {metric.name: metric.state() for metric in plan.metrics if isinstance(metric, TorchMetric)}
    return _Share(journal.records, states, module.seconds, list(run_info.warnings))


def _summarise(plan: Plan, records: list[Record], shares: Sequence[_Share]) -> Summary:
    if not plan.metrics:
        return Summary({"headline": None, "metrics": {}, "per_class": {}, "slices": {}, "intervals": {}}, [], ())
    summary = plan.summarise(records)
    for metric in plan.metrics:
        if isinstance(metric, TorchMetric):
            for name, value in metric.result([share.states[metric.name] for share in shares]).items():
                if name in summary.scores["metrics"]:
                    raise UserError(f"metrics.extra.{name} has the name of a built-in score. Rename it.")
                summary.scores.setdefault("torchmetrics", {})[name] = value
                if not isinstance(value, list):
                    summary.scores["metrics"][name] = value
    declared = {key: MetricInfo(**info) for key, info in summary.scores["metric_info"].items()}
    summary.scores["metric_info"] = describe_metrics(summary.scores, declared)
    return summary


def _save_examples(plan: Plan, folder: RunFolder, runtime: Runtime, records: list[Record], summary: Summary) -> None:
    items = {item.id: item for item in plan.split.items}
    precision = runtime.trainer([]).precision_plugin
    plan.predictor.to(runtime.device).eval()

    def again(sample_id: str) -> SampleOutput:
        item = items[sample_id]
        sample = plan.load(item)
        if sample.image is None:
            # Saved predictions are scored without images, so a missing or odd one costs only its thumbnail.
            with suppress(UserError):
                sample.image = plan.job.data.load(item).image
        with torch.inference_mode(), precision.forward_context():
            return predict_batch(plan.predictor, [sample.to(runtime.device)])[0]

    if examples := plan.task.save_examples(folder.examples, records, summary, plan.job.examples, again):
        write_examples(folder.examples, examples)


def _finish(
    plan: Plan,
    folder: RunFolder,
    runtime: Runtime,
    records: list[Record],
    shares: Sequence[_Share],
    fingerprint: Fingerprint | None,
    run_info: RunInfo,
) -> None:
    job, model = plan.job, plan.job.model
    summary = _summarise(plan, records, shares)
    exposure = assess_leakage(history_of(model), job.data, plan.split, records, summary.scores["slices"])
    for warning in [*(warning for share in shares[1:] for warning in share.warnings), *summary.warnings]:
        if warning not in run_info.warnings:
            warn(warning.code, warning.text)
    if job.save_predictions or job.submission:
        plan.task.collect_predictions(folder.predictions, records)
    if job.submission:
        job.data.write_submission(plan.split, folder.predictions, folder.path / "submission.zip")
    if job.examples and plan.metrics:
        _save_examples(plan, folder, runtime, records, summary)
    provenance = {
        **run_info.provenance,
        **environment(),
        "devices": runtime.describe(),
        "batch_size": plan.predictor.batch_size,
        "num_workers": runtime.workers(job.num_workers, model.is_live),
        "compile": job.compile if model.is_live else False,
        "seconds": shares[0].seconds,
        "model": model.name,
        "weights": model.weights if model.is_live else model.module.path,
        "weights_revision": getattr(model.module, "revision", None),
        "weights_hash": fingerprint.weights if fingerprint else joint_digest(records, "prediction"),
        "model_fingerprint": fingerprint and fingerprint.digest,
        "model_arguments": model.arguments,
        "dataset_root": job.data.root,
        "dataset_revision": job.data.revision,
    }
    about_the_run = (plan.split.partial, exposure, model.card.get("training"))
    results = assemble_results(
        records, summary.scores, plan.protocol, cast(Provenance, provenance), run_info.warnings, *about_the_run
    )
    folder.finish(records, results)
