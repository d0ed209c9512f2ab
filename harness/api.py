"""segharness in a notebook: score arrays or a model, load a run, compare runs. Only models need torch."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .analysis.arrays import PathLike, array_protocol, label_space, run_from_records
from .analysis.comparison import Comparison, compare_all
from .analysis.comparison_files import write_comparison
from .analysis.export.options import ExportOptions
from .analysis.report import write_report
from .analysis.robustness.comparison import RobustnessComparison, compare_runs
from .analysis.robustness.comparison_files import write_robustness_comparison
from .analysis.robustness.report import write_robustness_report
from .analysis.robustness.run import Robustness
from .errors import UserError, count, format_list
from .files import as_path, digest
from .labels import LabelSpace
from .log import collect_warnings, warn, warn_of_unused
from .results.examples import Example
from .results.folder import RunFolder
from .results.run import Run
from .schema import CheckpointMetadata, Record, with_metric_part
from .scores.matching import MatchSettings
from .tasks.semantic.view import SemanticView
from .workflows.export import export_runs

if TYPE_CHECKING:
    from torch import nn

    from .data.base import SegmentationData
    from .engine.evaluate import RunInfo
    from .engine.plan import Evaluation
    from .engine.runtime import Runtime
    from .metrics.base import MetricCallback
    from .transforms.corruption import Corruption, CorruptionSource

HISTORY_ATTRIBUTE = "_segharness_history"
"""Where `load_model` leaves what a checkpoint says of its training data, for `evaluate`."""


def load(path: PathLike) -> Run:
    """Read a finished run from its folder."""
    return Run.load(as_path(path))


def load_robustness(path: PathLike) -> Robustness:
    """Read a finished robustness run from its folder."""
    return Robustness.load(as_path(path))


def load_model(checkpoint: PathLike) -> nn.Module:
    """Rebuild a built-in model from a checkpoint of `segharness train`, or from the `best.ckpt` of its run folder.

    The model is on the CPU and in eval mode, and has `mean`, `std` and `classes`. No code in the file is run.
    """
    from .training.checkpoint import read_metadata

    if not isinstance(checkpoint, str | os.PathLike):
        raise UserError(f"A {type(checkpoint).__name__} is not a path. Give a checkpoint, or its run's folder.")
    path = as_path(checkpoint)
    if path.is_dir():
        path = RunFolder(path).checkpoints / "best.ckpt"
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give a checkpoint of segharness train, or its run's folder.")
    metadata = read_metadata(str(path))
    if not metadata:
        raise UserError(
            f"{path} is damaged, or is not a checkpoint of segharness train, so it does not describe a model. "
            "For other weights, build the model yourself and call its load_state_dict."
        )
    if metadata.get("model") is None:
        raise UserError(
            f"{path} holds a model that is not built in, and for safety, code named in a checkpoint is never imported. "
            "Build the model yourself, and call segharness.models.weights.load_weights(model, file). If it was "
            'trained with model=module, call load_weights(model, file, weights_prefix="net.").'
        )
    try:
        # As from a config, the models are reached by name.
        model = import_module("segharness.models.checkpoint").load_checkpoint(path)
    except (ValueError, OSError) as error:
        raise UserError(str(error)) from error
    known: CheckpointMetadata = {
        "train_pixels": metadata.get("train_pixels"),
        "inference": metadata.get("inference", {}),
    }
    if bands := metadata.get("bands"):
        known["bands"] = bands
    if history := metadata.get("history"):
        # The caller may train the model further, on data of which nothing is known.
        known["history"] = {**history, "complete": False}
    setattr(model, HISTORY_ATTRIBUTE, known)
    return model


def compare_robustness(
    *runs: Robustness | PathLike, metric: str | None = None, output_dir: PathLike | None = None
) -> RobustnessComparison:
    """Test which of some robustness runs hold up better than the first. With `output_dir`, also write the report."""
    for run in runs:
        if not isinstance(run, Robustness | str | os.PathLike):
            raise UserError(f"A {type(run).__name__} is not a robustness run or its folder.")
    loaded = [run if isinstance(run, Robustness) else load_robustness(run) for run in runs]
    comparison = compare_runs(loaded, metric)
    if output_dir is not None:
        write_robustness_comparison(as_path(output_dir), comparison)
    return comparison


def compare(*runs: Run | PathLike, metric: str | None = None, output_dir: PathLike | None = None) -> Comparison:
    """Compare runs, or sweeps, with the first. With `output_dir`, also write the report and the tables."""
    for run in runs:
        if isinstance(run, Robustness):
            raise UserError("For robustness runs, call compare_robustness. For the clean scores, give each .run.")
        if not isinstance(run, Run | str | os.PathLike):
            raise UserError(f"A {type(run).__name__} is not a run or its folder. Write compare(baseline, run, ...).")
    comparisons = compare_all([run if isinstance(run, Run) else as_path(run) for run in runs], metric)
    if len(comparisons) > 1:
        raise UserError(
            f"{runs[0]} was scored on {len(comparisons)} sets of samples. Name runs, or use segharness compare."
        )
    if output_dir is not None:
        write_comparison(as_path(output_dir), comparisons)
    return comparisons[0]


def export(
    *runs: Run | PathLike,
    output_dir: PathLike,
    names: Sequence[str] = (),
    scores: Sequence[str] = (),
    classes: Sequence[str] = (),
    class_score: str | None = None,
    uncertainty: str = "auto",
    over: str = "images",
    images: Sequence[str] = (),
    choose: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    only: Sequence[str] = (),
    data: SegmentationData | None = None,
) -> list[Path]:
    """Write a paper's table and figures, as `segharness export` does with the options of these names.

    With `data`, the runs' dataset, the qualitative figure can show any image of runs that have `predictions/`.
    Returns the files.
    """
    if not runs or not all(isinstance(run, Run | str | os.PathLike) for run in runs):
        raise UserError("Give runs or their folders, one by one, as in export(baseline, run, output_dir=DIR).")

    def texts(given: Sequence[object]) -> list[str]:
        return [given] if isinstance(given, str) else list(map(str, given))

    def redraw(run: Run, ids: Sequence[str], folder: Path) -> list[Example]:
        if data is None:
            raise UserError("To show the predictions that save_predictions=true wrote, give the dataset as data=.")
        from .workflows.saved_examples import examples_from_predictions

        return examples_from_predictions(data, run, ids, folder)

    options = ExportOptions(
        names=texts(names),
        scores=texts(scores),
        classes=texts(classes),
        class_score=class_score,
        uncertainty=uncertainty,
        over=over,
        images=texts(images),
        choose=choose,
        count=count,
        seed=seed,
        only=texts(only),
    )
    given = [run if isinstance(run, Run) else as_path(run) for run in runs]
    return [file for written in export_runs(given, as_path(output_dir), options, redraw) for file in written.files]


def _class_indices(mask: Any, labels: LabelSpace, what: str) -> np.ndarray:
    """An array or tensor of mask values, as class indices. `what` names it in errors."""
    values = np.asarray(mask.detach().cpu() if hasattr(mask, "detach") else mask)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biu":
        raise UserError(
            f"{what} is {values.dtype} of shape {values.shape}. Give a list of masks, each (height, width) whole "
            "numbers; take the argmax of logits first."
        )
    return labels.encode(values, what)


def _confusion_record(name: str, truth: Any, prediction: Any, labels: LabelSpace) -> Record:
    """A sample's record, with its confusion matrix as sparse rows of (truth, prediction, pixels)."""
    if truth is None or prediction is None:
        raise UserError(f"Sample {name} has no {'truth' if truth is None else 'prediction'}. Give as many of each.")
    truth = _class_indices(truth, labels, f"The truth of sample {name}")
    prediction = _class_indices(prediction, labels, f"The prediction of sample {name}")
    if truth.shape != prediction.shape:
        raise UserError(
            f"Sample {name} has a ground truth of shape {truth.shape} but a prediction of shape {prediction.shape}. "
            "Resize it."
        )
    size = labels.void + 1
    counts = np.bincount((truth.astype(np.intp) * size + prediction).ravel())
    cells = np.flatnonzero(counts)
    truth_digest = digest(str(truth.shape), np.ascontiguousarray(truth).data)
    confusion = np.stack([*np.divmod(cells, size), counts[cells]], axis=1).tolist()
    return with_metric_part(Record(id=name, tags={}, digests={"truth": truth_digest}), "confusion", confusion)


def score(
    truths: Iterable[Any],
    predictions: Iterable[Any],
    classes: Sequence[str] | LabelSpace,
    *,
    ignore: int | Sequence[int] | None = None,
    ids: Sequence[object] | None = None,
    slices: Mapping[str, Sequence[object]] | None = None,
    group: str | None = None,
    name: str = "",
    output_dir: PathLike | None = None,
) -> Run:
    """Score semantic masks, one pair at a time. A mask's value is an index into `classes`, or an ignored value.

    `ignore` is 255 by default, unless a class has that value. `slices` has a value for each sample under each kind, and
    `group` names the kind whose samples belong together.
    """
    labels = classes if isinstance(classes, LabelSpace) else label_space(classes, ignore)
    if ignore is not None and labels is classes:
        warn("no_effect", "ignore has no effect: a LabelSpace states its ignored values itself.")
    columns = {kind: list(map(str, values)) for kind, values in (slices or {}).items()}
    given_ids = [] if ids is None else list(map(str, ids))
    repeated = [sample_id for sample_id, times in Counter(given_ids).items() if times > 1]
    if repeated:
        raise UserError(f"The ids {format_list(repeated)} repeat. Give each sample its own.")
    if group is not None and group not in columns:
        raise UserError(f"group={group!r} is not among the slices. Add slices={{{group!r}: [...]}}.")
    records = []
    for number, (truth, prediction) in enumerate(zip_longest(truths, predictions)):
        sample_id = given_ids[number] if number < len(given_ids) else str(number)
        records.append(_confusion_record(sample_id, truth, prediction, labels))
    if not records:
        raise UserError("There are no masks to score. Give at least one truth and its prediction.")
    per_sample = list(columns.items())
    if given_ids:
        per_sample.append(("ids", given_ids))
    for key, values in per_sample:
        if len(values) != len(records):
            raise UserError(f"There are {count(len(records), 'sample')}, but {key} has {len(values):,}. Give one each.")
    for number, record in enumerate(records):
        record["tags"] = {kind: values[number] for kind, values in columns.items()}
    return run_from_records(records, array_protocol(SemanticView.name, labels, group=group), name, output_dir)


def refuse_unknown_keys(argument: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := set(given) - set(known):
        raise UserError(f"{argument} has no key {format_list(sorted(unknown))}. Its keys are {format_list(known, 10)}.")


def _changed_keys(group: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """The dotted config keys of the values that differ from their defaults."""
    return [f"{group}.{key}" for key, value in given.items() if value != defaults.get(key)]


def evaluate(
    model: nn.Module,
    data: SegmentationData,
    *,
    split: str | None = None,
    inference: Mapping[str, Any] | None = None,
    metrics: Sequence[MetricCallback] = (),
    matching: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    batch_size: int | str = "auto",
    num_workers: int | str = 0,
    name: str = "",
    output_dir: PathLike | None = None,
    corruption: Corruption | None = None,
) -> Run:
    """Score a model in this process, with the code of `segharness evaluate`.

    `inference`, `matching` and `trainer` hold the command's `inference.*`, `metrics.*` and `trainer.*` keys, and
    `metrics` are further callbacks. Without `output_dir`, nothing stays on disk.
    """
    from .engine.evaluate import evaluate

    settings = _Settings(split, inference, metrics, matching, trainer, batch_size, num_workers, name, output_dir)
    with _planned(model, data, settings, corruption) as (evaluation, folder, runtime, run_info):
        evaluate(evaluation, folder, runtime, run_info)
        if output_dir is None:
            return Run(folder.results(), None, folder.records(), name)
        write_report(folder)
        return Run(folder.results(), folder.path, folder.records(), name)


def robustness(
    model: nn.Module,
    data: SegmentationData,
    *,
    corruptions: Sequence[CorruptionSource] | Mapping[str, CorruptionSource] | str | None = None,
    severities: Sequence[int] = (1, 2, 3, 4, 5),
    seed: int = 0,
    metric: str | None = None,
    split: str | None = None,
    inference: Mapping[str, Any] | None = None,
    metrics: Sequence[MetricCallback] = (),
    matching: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    batch_size: int | str = "auto",
    num_workers: int | str = 0,
    name: str = "",
    output_dir: PathLike | None = None,
) -> Robustness:
    """Score a model under each corruption at each severity, with the code of `segharness robustness`.

    `corruptions` are names, families or functions of the image, which a dict also names. The default suits the
    dataset. `metric` takes the headline's place, and the other arguments are those of `evaluate`.
    """
    from .workflows.robustness.cells import score_robustness
    from .workflows.robustness.grid import corruption_grid, named_sources

    settings = _Settings(split, inference, metrics, matching, trainer, batch_size, num_workers, name, output_dir)
    with _planned(model, data, settings, examples=1) as (evaluation, folder, runtime, run_info):
        sources = named_sources(data.default_corruptions if corruptions is None else corruptions)
        score_robustness(evaluation, corruption_grid(sources, severities, seed), metric, folder, runtime, run_info)
        scored = Robustness.load(folder.path)
        if output_dir is None:
            scored = scored.in_memory()
        else:
            write_robustness_report(folder)
        scored.run.name = name or scored.run.name
        return scored


@dataclass(frozen=True)
class _Settings:
    """The arguments that `evaluate` and `robustness` share."""

    split: str | None
    inference: Mapping[str, Any] | None
    metrics: Sequence[MetricCallback]
    matching: Mapping[str, Any] | None
    trainer: Mapping[str, Any] | None
    batch_size: int | str
    num_workers: int | str
    name: str
    output_dir: PathLike | None


@contextmanager
def _planned(
    model: nn.Module,
    data: SegmentationData,
    settings: _Settings,
    transform: Corruption | None = None,
    examples: int = 3,
) -> Iterator[tuple[Evaluation, RunFolder, Runtime, RunInfo]]:
    """An evaluation that is ready to run, with the model borrowed and the folder claimed."""
    from torch import nn

    from .data.base import SegmentationData
    from .engine.borrowing import borrowed, global_state_kept
    from .engine.data_hooks import prepare
    from .engine.evaluate import RunInfo
    from .engine.plan import EvaluationOptions, plan_evaluation
    from .engine.runtime import Runtime
    from .inference.model import LoadedModel
    from .inference.protocol import InferenceSettings
    from .tasks.task import task_of
    from .transforms.corruption import Corruption

    if not isinstance(model, nn.Module):
        raise UserError(f"The model is a {type(model).__name__}, not an nn.Module. Score masks with segharness.score.")
    if not isinstance(data, SegmentationData):
        raise UserError(f"The data is a {type(data).__name__}, not a SegmentationData such as segharness.FolderData.")
    if not isinstance(transform, Corruption | None):
        raise UserError(f"corruption={transform!r} is not a Corruption. Write segharness.Corruption(NAME, severity).")
    inference, matching, trainer = settings.inference, settings.matching, settings.trainer
    output_dir = settings.output_dir
    if inference is None:
        # A model from `load_model` keeps the protocol that it was chosen under.
        inference = getattr(model, HISTORY_ATTRIBUTE, {}).get("inference")
    refuse_unknown_keys("inference", inference or {}, vars(InferenceSettings()))
    refuse_unknown_keys("matching", matching or {}, vars(MatchSettings()))
    changed = [
        *_changed_keys("inference", inference or {}, vars(InferenceSettings())),
        *_changed_keys("metrics", matching or {}, vars(MatchSettings())),
        *_changed_keys("trainer", trainer or {}, {"tf32": False}),
    ]
    with ExitStack() as stack:
        stack.enter_context(global_state_kept())
        runtime = Runtime(trainer)
        if runtime.world_size > 1:
            raise UserError("A call from Python runs in one process. For several devices, use the command line.")
        options = EvaluationOptions(
            split=settings.split,
            inference=InferenceSettings(**(inference or {})),
            metric_options={**vars(MatchSettings()), **(matching or {})},
            extra_metrics=settings.metrics,
            batch_size=settings.batch_size,
            num_workers=settings.num_workers,
            examples=0 if output_dir is None else examples,
            transform=transform,
        )
        path = stack.enter_context(tempfile.TemporaryDirectory()) if output_dir is None else output_dir
        folder = RunFolder(as_path(path))
        with collect_warnings() as warnings, runtime.started(), folder.claim(resume=False):
            warn_of_unused(changed, runtime.settings.unused(training=False))
            # With a split of its own, the stage would list, and perhaps download, the default one.
            prepare(data, ["test"] if settings.split is None else [], runtime)
            module = stack.enter_context(borrowed(model, task_of(data, options.metric_options), runtime.precision))
            metadata = getattr(model, HISTORY_ATTRIBUTE, CheckpointMetadata())
            loaded = LoadedModel(module, settings.name or type(model).__name__, metadata=metadata)
            evaluation = plan_evaluation(data, loaded, options, runtime)
            yield evaluation, folder, runtime, RunInfo(warnings=warnings, changed_settings=changed)
