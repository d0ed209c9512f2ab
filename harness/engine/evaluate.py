"""One evaluation, from a dataset and a model to a finished run folder."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from ..data.remarks import remark_warnings
from ..data.scenes import warn_of_windows
from ..errors import UserError, count, require_choice
from ..files import digest, write_text
from ..garbage_collection import collector_paused
from ..inference.fingerprint import Fingerprint
from ..log import note, warn, warn_of_unused
from ..metrics.adapter import TorchMetric
from ..results.assembly import assemble_results, joint_digest
from ..results.folder import RunFolder
from ..results.journal import open_journal
from ..schema import MetricInfo, Provenance, Record, Results, RunFacts, RunWarning
from ..scores.summary import Summary, describe_metrics, summarise_scoring
from .callbacks import Companion, ImageProgress, PredictionWriter, progress_bar
from .cost import measure_cost
from .devices import one_thread
from .examples import PredictionKeeper, save_examples
from .leakage import assess_leakage, describe_seen, history_of
from .loop import predict_all
from .module import starvation_advice
from .plan import Evaluation
from .provenance import versions_and_time
from .recording import recorded_in_loader
from .resuming import bind_to_model, refuse_changed_files
from .runtime import Runtime
from .tuning import tune


@dataclass(frozen=True)
class RunInfo:
    """What the caller knows of the run."""

    config: str | None = None
    """The text of config.yaml."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[RunWarning] = ()
    """The list that `collect_warnings` fills while the run lasts."""
    changed_settings: Sequence[str] = ()
    """The dotted keys that the user gave another value than the default."""


@dataclass(frozen=True)
class _RankOutput:
    """What one rank brings to the gather."""

    records: list[Record]
    torchmetrics_states: dict[str, Any]
    seconds: dict[str, float]
    warnings: list[RunWarning]


def evaluate(
    evaluation: Evaluation, folder: RunFolder, runtime: Runtime, run_info: RunInfo, companion: Companion | None = None
) -> Results | None:
    """Every rank calls this, with the folder claimed. Rank 0 gets the results."""
    companion = companion or Companion()
    _warn_before(evaluation, runtime)
    warn_of_unused(run_info.changed_settings, evaluation.unused_settings(runtime))
    fingerprint = evaluation.model.fingerprint() if evaluation.model.is_live and runtime.is_rank_zero else None
    records_by_id: dict[str, Record] = {}

    def begin() -> tuple[set[str], bool]:
        _bind_folder(evaluation, folder, runtime, fingerprint, companion)
        records_by_id.update(_earlier_records(evaluation, folder))
        if run_info.config is not None and not folder.finished:
            write_text(folder.config_file, run_info.config)
        return (set(), True) if folder.finished else (companion.begin(set(records_by_id)), False)

    scored_ids, finished = runtime.on_rank_zero(begin)
    cost_settings = evaluation.options.cost if evaluation.model.is_live else None
    if finished:
        if cost_settings and runtime.is_rank_zero and "cost" not in folder.results():
            warn("no_effect", "metrics=cost has no effect: the run is finished. Evaluate into another output_dir.")
        return folder.results() if runtime.is_rank_zero else None
    rank_outputs = runtime.gather(_make_records(evaluation, folder, runtime, scored_ids, run_info, companion))
    companion.gather()
    records_by_id |= {record["id"]: record for output in rank_outputs for record in output.records}
    # Only now: the journal's records make the folder an unfinished run, which no other job takes over.
    evaluation = tune(evaluation, folder, runtime, records_by_id)
    if not runtime.is_rank_zero:
        return None

    records = companion.records_of(evaluation.split.items, records_by_id)
    summary = _summarise(evaluation, records, rank_outputs)
    facts = _run_facts(evaluation, records, summary)
    other_ranks_warnings = [warning for output in rank_outputs[1:] for warning in output.warnings]
    of_files = remark_warnings(remark for record in records for remark in record.get("file_remarks", ()))
    for warning in [*other_ranks_warnings, *of_files, *summary.warnings]:
        if warning not in run_info.warnings:
            warn(warning.code, warning.text)
    _finish_predictions(evaluation, folder, records)
    save_examples(evaluation, folder, runtime, records, summary)
    if cost_settings:
        facts["cost"] = measure_cost(evaluation, cost_settings, runtime)
    provenance = _provenance(evaluation, runtime, records, fingerprint, run_info, rank_outputs[0].seconds)
    results = assemble_results(records, summary.scores, evaluation.protocol, provenance, run_info.warnings, facts)
    companion.finish(evaluation, results)
    folder.finish(records, results)
    folder.records_in_memory[:] = records
    return folder.results()


def _warn_before(evaluation: Evaluation, runtime: Runtime) -> None:
    data, split = evaluation.data, evaluation.split
    data.warn_of_departures(split)
    if data.holds_out and split.name != "test":
        warn(
            "held_out_validation",
            f"The data has no validation split, so its {split.name} split is {split.full_size:,} of its images, "
            f"chosen by dataset.val_fraction={data.options.val_fraction} and "
            f"dataset.split_seed={data.options.split_seed}.",
        )
    if data.options.window and evaluation.metrics:
        warn_of_windows(split, data.options.window)
    if split.partial:
        warn(
            "partial",
            f"This is a partial result: dataset.limit keeps {len(split.items):,} of {split.full_size:,} images.",
        )
    for warning in evaluation.options.transform.warnings() if evaluation.options.transform else ():
        warn(warning.code, warning.text)
    if evaluation.model.is_live:
        runtime.warn_of_slow_precision()
    elif evaluation.options.cost:
        warn("no_effect", "metrics=cost has no effect: saved predictions have no model to measure.")
    if evaluation.model.untrained:
        warn("untrained", "The model's head is untrained: its weights are random, so these scores measure chance.")


def _bind_folder(
    evaluation: Evaluation, folder: RunFolder, runtime: Runtime, fingerprint: Fingerprint | None, companion: Companion
) -> None:
    """Record the model, samples and protocol in the folder, and refuse to resume work that used different ones."""
    identity = {
        "weights": fingerprint.weights if fingerprint else None,
        "samples": digest(*(f"{item.id}{sorted(item.tags.items())}" for item in evaluation.split.items)),
        "protocol": evaluation.protocol_to_resume(runtime),
        "records": [metric.name for metric in evaluation.metrics],
        "save_predictions": evaluation.options.save_predictions,
        "submission": evaluation.options.submission,
        "further_work": companion.identity(),
    }
    if evaluation.validation is not None:
        identity["validation_samples"] = digest(*(item.id for item in evaluation.validation.split.items))
    bind_to_model(folder, "evaluation", identity, fingerprint)


def _earlier_records(evaluation: Evaluation, folder: RunFolder) -> dict[str, Record]:
    """The records that the folder holds, by id. Refuses them if a file behind one has changed."""
    items, records = evaluation.split.items, folder.stored_records()
    refuse_changed_files(folder, items, records, evaluation.read_sample)
    if folder.finished:
        note(f"{folder.path} is already finished.")
    elif records:
        note(f"Resuming: {len(records):,} of {count(len(items), 'image')} are already scored.")
    return records


def _compile(module: torch.nn.Module, backend: bool | str) -> None:
    if backend is not True:
        require_choice("compile", backend, ["true", "false", *torch.compiler.list_backends(exclude_tags=())])
    module.compile(backend="inductor" if backend is True else backend)


def _make_records(
    evaluation: Evaluation,
    folder: RunFolder,
    runtime: Runtime,
    scored_ids: set[str],
    run_info: RunInfo,
    companion: Companion,
) -> _RankOutput:
    """Predict this rank's samples. The metrics reduce each to a record, which goes into the journal."""
    model, options = evaluation.model, evaluation.options
    of_pass = recorded_in_loader(evaluation)
    loader = companion.batches(of_pass.loader(runtime, skip=scored_ids))
    if options.compile and model.is_live:
        _compile(model.module, options.compile)
    with (
        open_journal(folder.journal, runtime.rank) as journal,
        progress_bar(
            len(evaluation.split.items), len(scored_ids), companion.activity, "image", runtime.is_rank_zero
        ) as bar,
        nullcontext() if model.is_live else one_thread(),
    ):
        writer = PredictionWriter(journal, evaluation.task, folder.predictions if options.writes_predictions else None)
        keeper = PredictionKeeper(evaluation, folder, runtime.world_size)
        callbacks = [*of_pass.metrics, companion, keeper, writer, ImageProgress(bar)]
        shrink = options.batch_size == "auto"
        seconds = predict_all(evaluation.predictor, loader, callbacks, runtime, shrink, options.transform)
    if model.is_live:
        advice = starvation_advice(seconds, evaluation.workers(runtime))
        if advice:
            note(advice)
    states = {metric.name: metric.state() for metric in evaluation.metrics if isinstance(metric, TorchMetric)}
    return _RankOutput(journal.records(), states, seconds, list(run_info.warnings))


@collector_paused()
def _summarise(evaluation: Evaluation, records: list[Record], rank_outputs: Sequence[_RankOutput]) -> Summary:
    if not evaluation.metrics:
        return Summary({"headline": None, "metrics": {}, "per_class": {}, "slices": {}, "intervals": {}}, [], ())
    summary = summarise_scoring(evaluation.scoring(records), records, evaluation.protocol)
    scores = summary.scores
    for metric in evaluation.metrics:
        if not isinstance(metric, TorchMetric):
            continue
        states = [output.torchmetrics_states[metric.name] for output in rank_outputs]
        for name, value in metric.result(states).items():
            if name in scores["metrics"]:
                raise UserError(f"metrics.extra.{name} has the name of a built-in score. Rename it.")
            scores.setdefault("torchmetrics", {})[name] = value
            if not isinstance(value, list):
                scores["metrics"][name] = value
    declared = {key: MetricInfo(**info) for key, info in scores["metric_info"].items()}
    scores["metric_info"] = describe_metrics(scores, declared)
    return summary


def _run_facts(evaluation: Evaluation, records: list[Record], summary: Summary) -> RunFacts:
    data, model, split = evaluation.data, evaluation.model, evaluation.split
    history = history_of(model)
    if evaluation.validation is not None:
        history["seen"].append(describe_seen(data, evaluation.validation.split, "tuning", model.is_live))
    leakage = assess_leakage(history, data, split, records, summary.scores["slices"])
    facts: RunFacts = {"partial": split.partial, "exposure": leakage}
    if "training" in model.metadata:
        facts["training"] = model.metadata["training"]
    if evaluation.protocol["benchmark"] and (paper := data.published_facts().papers.get(split.name)):
        facts["published"] = paper.describe()
    return facts


def _finish_predictions(evaluation: Evaluation, folder: RunFolder, records: list[Record]) -> None:
    if evaluation.options.writes_predictions:
        evaluation.task.collect_predictions(folder.predictions, records)
        predicted = {record["id"] for record in records}
        if windows := [item.window for item in evaluation.split.items if item.window and item.id in predicted]:
            evaluation.task.join_windows(folder.predictions, windows)
    if evaluation.options.submission:
        evaluation.data.write_submission(evaluation.split, folder.predictions, folder.path / "submission.zip")


def _provenance(
    evaluation: Evaluation,
    runtime: Runtime,
    records: list[Record],
    fingerprint: Fingerprint | None,
    run_info: RunInfo,
    seconds: dict[str, float],
) -> Provenance:
    model = evaluation.model
    provenance = {
        **run_info.provenance,
        **versions_and_time(),
        "devices": runtime.describe(),
        "batch_size": evaluation.predictor.batch_size,
        "num_workers": evaluation.workers(runtime),
        "compile": evaluation.options.compile if model.is_live else False,
        "seconds": seconds,
        "model": model.name,
        "weights": model.weights if model.is_live else model.module.path,
        "weights_revision": getattr(model.module, "revision", None),
        "weights_hash": fingerprint.weights if fingerprint else joint_digest(records, "prediction"),
        "model_fingerprint": fingerprint.digest if fingerprint else None,
        "model_arguments": model.arguments,
        "dataset_root": evaluation.data.root,
        "dataset_revision": evaluation.data.revision,
    }
    return cast(Provenance, provenance)
