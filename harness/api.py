"""segharness in a notebook: score arrays or a model, load a run, compare runs. Only `evaluate` needs torch."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from .analysis.comparison import Comparison, compare_all
from .analysis.comparison_files import write_comparison
from .analysis.report import write_report
from .errors import UserError, count, format_list
from .files import as_path, digest, plain
from .labels import MAX_VALUE, LabelSpace
from .log import collect_warnings, warn, warn_of_unused
from .results.assembly import assemble_results
from .results.folder import RunFolder
from .results.run import Run
from .schema import Provenance, Record, RunProtocol, with_metric_part
from .scores.matching import Rules
from .tasks.scoring import summarise
from .tasks.semantic.view import SemanticView

if TYPE_CHECKING:
    from torch import nn

    from .data.base import SegmentationData
    from .metrics.base import MetricCallback

PathLike = str | os.PathLike[str]


def load(path: PathLike) -> Run:
    """Read a finished run from its folder."""
    return Run.load(as_path(path))


def compare(*runs: Run | PathLike, metric: str | None = None, output_dir: PathLike | None = None) -> Comparison:
    """Set runs, or sweeps, against the first. With `output_dir`, also write the report and the tables."""
    if wrong := [run for run in runs if not isinstance(run, Run | str | os.PathLike)]:
        raise UserError(f"A {type(wrong[0]).__name__} is not a run or its folder. Write compare(baseline, run, ...).")
    found = compare_all([run if isinstance(run, Run) else as_path(run) for run in runs], metric)
    if len(found) > 1:
        raise UserError(f"{runs[0]} was scored on {len(found)} sets of samples. Name runs, or use segharness compare.")
    if output_dir is not None:
        write_comparison(as_path(output_dir), found)
    return found[0]


def _label_space(classes: Sequence[str], ignore: int | Sequence[int] | None) -> LabelSpace:
    if isinstance(classes, str | int):
        raise UserError(f"classes={classes!r} is not a list. Name the classes in the order of their mask values.")
    ignored = np.ravel([255] * (len(classes) <= 255) if ignore is None else ignore)
    if ignored.size and (ignored.dtype.kind not in "iu" or np.abs(ignored).max() > MAX_VALUE):
        raise UserError(f"ignore={ignore!r} must hold whole numbers from {-MAX_VALUE} to {MAX_VALUE}.")
    return LabelSpace.of(classes, ignore=ignored.tolist())


def _indices(mask: Any, labels: LabelSpace, what: str) -> np.ndarray:
    values = np.asarray(mask.detach().cpu() if hasattr(mask, "detach") else mask)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biu":
        raise UserError(
            f"{what} is {values.dtype} of shape {values.shape}. Give a list of masks, each (height, width) whole "
            "numbers; take the argmax of logits first."
        )
    return labels.encode(values, what)


def _record(name: str, truth: Any, prediction: Any, labels: LabelSpace) -> Record:
    if truth is None or prediction is None:
        raise UserError(f"Sample {name} has no {'truth' if truth is None else 'prediction'}. Give as many of each.")
    truth = _indices(truth, labels, f"The truth of sample {name}")
    prediction = _indices(prediction, labels, f"The prediction of sample {name}")
    if truth.shape != prediction.shape:
        raise UserError(
            f"Sample {name} has a truth of {truth.shape} but a prediction of {prediction.shape}. Resize it."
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
    labels = classes if isinstance(classes, LabelSpace) else _label_space(classes, ignore)
    columns = {kind: list(map(str, values)) for kind, values in (slices or {}).items()}
    names = [] if ids is None else list(map(str, ids))
    if twice := [key for key, times in Counter(names).items() if times > 1]:
        raise UserError(f"The ids {format_list(twice)} repeat. Give each sample its own.")
    if group is not None and group not in columns:
        raise UserError(f"group={group!r} is not among the slices. Add slices={{{group!r}: [...]}}.")
    records = [
        _record(names[number] if number < len(names) else str(number), truth, prediction, labels)
        for number, (truth, prediction) in enumerate(zip_longest(truths, predictions))
    ]
    if not records:
        raise UserError("There are no masks to score. Give at least one truth and its prediction.")
    for key, values in [*columns.items(), ("ids", names or records)]:
        if len(values) != len(records):
            raise UserError(f"There are {count(len(records), 'sample')}, but {key} has {len(values):,}. Give one each.")
    for number, record in enumerate(records):
        record["tags"] = {kind: values[number] for kind, values in columns.items()}
    protocol = {"task": SemanticView.name, "dataset": "arrays", "split": "test", "benchmark": False, "group": group}
    return _summarised(records, plain({**protocol, "labels": labels.describe()}), name, output_dir)


def _summarised(records: list[Record], protocol: RunProtocol, name: str, output_dir: PathLike | None) -> Run:
    summary = summarise(records, protocol)
    for warning in summary.warnings:
        warn(warning.code, warning.text)
    provenance: Provenance = {"model": name or "predictions"}
    results = assemble_results(records, summary.scores, protocol, provenance, summary.warnings, {"partial": False})
    if output_dir is None:
        return Run(plain(results), records=records, name=name)
    folder = RunFolder(as_path(output_dir))
    with folder.claim(resume=False):
        folder.bind("evaluation", {"protocol": protocol})
        folder.finish(records, results)
    write_report(folder)
    return Run(folder.results(), folder.path, records, name)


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
) -> Run:
    """Score a model in this process, with the code of `segharness evaluate`.

    `inference`, `matching` and `trainer` hold the command's `inference.*`, `metrics.*` and `trainer.*` keys, and
    `metrics` are further callbacks. Without `output_dir`, nothing stays on disk.
    """
    from torch import nn

    from .data.base import SegmentationData
    from .engine.borrowing import borrowed, global_state_kept
    from .engine.evaluate import RunInfo, evaluate
    from .engine.evaluation import EvaluationOptions, plan_evaluation, prepare
    from .engine.runtime import Runtime
    from .inference.model import LoadedModel
    from .inference.protocol import Inference
    from .tasks.task import task_of

    if not isinstance(model, nn.Module):
        raise UserError(f"The model is a {type(model).__name__}, not an nn.Module. Score masks with segharness.score.")
    if not isinstance(data, SegmentationData):
        raise UserError(f"The data is a {type(data).__name__}, not a SegmentationData such as segharness.FolderData.")
    for key, given, known in [("inference", inference, vars(Inference())), ("matching", matching, vars(Rules()))]:
        if unknown := set(given or ()) - set(known):
            raise UserError(f"{key} has no key {format_list(sorted(unknown))}. Its keys are {format_list(known, 10)}.")
    groups = {"inference": (inference, vars(Inference())), "metrics": (matching, vars(Rules()))}
    groups["trainer"] = (trainer, {"tf32": False})
    changed = [
        f"{group}.{key}"
        for group, (given, defaults) in groups.items()
        for key, value in (given or {}).items()
        if value != defaults.get(key)
    ]
    with ExitStack() as stack:
        stack.enter_context(global_state_kept())
        runtime = Runtime(trainer)
        if runtime.world_size > 1:
            raise UserError("segharness.evaluate runs in one process. For several devices, use the command line.")
        options = EvaluationOptions(
            split,
            Inference(**(inference or {})),
            {**vars(Rules()), **(matching or {})},
            metrics,
            batch_size,
            num_workers,
            examples=0 if output_dir is None else EvaluationOptions.examples,
        )
        path = stack.enter_context(tempfile.TemporaryDirectory()) if output_dir is None else output_dir
        folder = RunFolder(as_path(path))
        with collect_warnings() as warnings, runtime.started(), folder.claim(resume=False):
            warn_of_unused(changed, runtime.unused_settings(training=False))
            if split is None:
                prepare(data, "test", runtime)
            else:
                # `setup` would list, and perhaps download, the default split.
                data.prepare_data()
            module = stack.enter_context(borrowed(model, task_of(data, options.metric_options), runtime.precision))
            evaluation = plan_evaluation(data, LoadedModel(module, name or type(model).__name__), options, runtime)
            evaluate(evaluation, folder, runtime, RunInfo(warnings=warnings, changed_settings=changed))
        if output_dir is not None:
            write_report(folder)
        return Run(folder.results(), None if output_dir is None else folder.path, folder.records(), name)
