"""What an evaluation is to do, checked before any image is scored."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from ..data.base import SegmentationData, Split
from ..data.loading import evaluation_loader
from ..data.pairing import check_labels, check_pairs
from ..errors import UserError, format_list, require_whole
from ..files import plain
from ..inference.model import LoadedModel
from ..inference.predictor import Predictor
from ..inference.protocol import Inference
from ..metrics.adapter import TorchMetric
from ..metrics.base import MetricCallback
from ..schema import Record, RunProtocol
from ..scores.summary import Summary
from ..scores.user_metrics import score_by_code
from ..tasks.scoring import summarise
from ..tasks.task import Task, task_of
from .module import SampleLoader
from .prefetch import Prefetched
from .runtime import Runtime

# On a CPU, a larger batch only leaves the cache.
_AUTO_BATCH = {"cpu": 1, "cuda": 8}
# Saved predictions take so little time each that the cost of a batch shows.
_SAVED_BATCH = 4
_MODEL_SETTINGS = (
    *("inference", "compile", "seed", "model.classes", "model.allow_untrained"),
    *("trainer.precision", "trainer.tf32", "trainer.deterministic"),
)


@dataclass(frozen=True)
class Evaluation:
    """What to score, and how."""

    data: SegmentationData
    model: LoadedModel
    split: Split | str | None = None
    """A split, or its name. None is the one that the dataset's options ask for."""
    inference: Inference = field(default_factory=Inference)
    metric_options: Mapping[str, Any] = field(default_factory=dict)
    extra_metrics: Sequence[MetricCallback] = ()
    batch_size: int | str = "auto"
    num_workers: int | str = "auto"
    save_predictions: bool = False
    submission: bool = False
    examples: int = 3
    compile: bool | str = False
    """Whether to run the model through `torch.compile`, or the name of its backend."""
    resume: bool = False

    @property
    def chosen_split(self) -> Split:
        return self.split if isinstance(self.split, Split) else self.data.split(self.split)


@dataclass(frozen=True)
class Plan:
    """An evaluation that has passed every check that needs no image."""

    job: Evaluation
    task: Task
    split: Split
    metrics: list[MetricCallback]
    predictor: Predictor
    load: SampleLoader
    protocol: RunProtocol

    def loader(self, runtime: Runtime, skip: Container[str] = ()) -> Any:
        """This rank's share of the samples."""
        items = [item for item in self.split.items if item.id not in skip]
        sizes = (self.predictor.batch_size, runtime.workers(self.job.num_workers, self.job.model.is_live))
        loader = evaluation_loader(items, self.load, *sizes, runtime.rank, runtime.world_size, runtime.pins_memory)
        return Prefetched(loader, runtime.device) if runtime.pins_memory else loader

    def summarise(self, records: Sequence[Record], with_intervals: bool = True) -> Summary:
        """The scores of the task and of the user's metrics that keep records."""
        by_code = [metric for metric in self.metrics if type(metric).summarise is not MetricCallback.summarise]
        scorers = [partial(score_by_code, metric.name, metric.summarise) for metric in by_code]
        info = {key: facts for metric in self.metrics for key, facts in metric.metric_info.items()}
        return summarise(records, self.protocol, scorers, info, with_intervals)

    def protocol_to_resume(self, runtime: Runtime) -> RunProtocol:
        """The protocol as it was asked for, since a run may go on on another kind of device."""
        return {**self.protocol, "tf32": runtime.tf32} if "tf32" in self.protocol else self.protocol

    def unused_settings(self, runtime: Runtime) -> dict[str, str]:
        """The keys that do nothing in this evaluation, each with the reason."""
        unused = {**self.job.inference.unused_settings(), **self.task.unused_settings()}
        if runtime.device.type != "cuda":
            unused["trainer.tf32"] = "only NVIDIA GPUs have TF32"
        if not self.job.data.holds_out:
            reason = "no validation split is held out of this data"
            unused |= dict.fromkeys(["dataset.val_fraction", "dataset.split_seed"], reason)
        if not self.metrics:
            unused |= dict.fromkeys(["metrics", "examples"], "the split has no labels, so nothing is scored")
        if not self.job.model.is_live:
            unused |= dict.fromkeys(_MODEL_SETTINGS, "saved predictions are scored as they are, without a model")
        return unused


def scoring_batch_size(asked: int | str, runtime: Runtime, with_model: bool = True) -> int:
    if asked == "auto":
        return _AUTO_BATCH.get(runtime.device.type, 1) if with_model else _SAVED_BATCH
    require_whole("batch_size", asked)
    return int(asked)


def _metric_settings(metrics: Sequence[MetricCallback]) -> dict[str, Any]:
    """A key that an earlier metric has taken gets the later one's name in front."""
    settings: dict[str, Any] = {}
    for metric in metrics:
        for key, value in metric.settings().items():
            settings[f"{metric.name}.{key}" if key in settings else key] = value
    return settings


def make_plan(job: Evaluation, runtime: Runtime) -> Plan:
    data, model = job.data, job.model
    require_whole("examples", job.examples, least=0)
    task, split = task_of(data, job.metric_options), job.chosen_split
    check_labels(data, split, job.save_predictions or job.submission)
    check_pairs(data, split, model.is_live)
    if job.submission:
        data.check_submission(split)
    metrics = [*task.metrics(), *job.extra_metrics] if split.labelled or not data.has_labels else []
    names = ["id", "tags", "digests", *(metric.name for metric in metrics)]
    if twice := {name for name in names if names.count(name) > 1}:
        raise UserError(f"The name {format_list(twice)} is taken. Choose another in metrics.extra.")
    if job.resume and (stateful := [metric.name for metric in metrics if isinstance(metric, TorchMetric)]):
        raise UserError(
            f"resume=true cannot be used with metrics.extra.{stateful[0]}: a torchmetrics metric keeps no "
            "records to resume from. Leave one of the two out."
        )
    predictor = task.predictor(model, job.inference, frozenset().union(*(metric.needs for metric in metrics)))
    predictor.batch_size = scoring_batch_size(job.batch_size, runtime, model.is_live)
    if saved := predictor.saved_predictions():
        saved.check(split.items)
    protocol = {
        "task": data.task,
        "dataset": data.name,
        "split": split.name,
        "benchmark": data.is_benchmark(split),
        "group": data.group,
        "reading": {"white_level": data.options.white_level, "palette": data.options.palette},
        **data.scoring(split),
        **task.describe(model),
        **predictor.describe(),
        **(
            {"precision": runtime.precision, "tf32": runtime.tf32 and runtime.device.type == "cuda"}
            if model.is_live
            else {}
        ),
        "metrics": _metric_settings(metrics),
    }
    if ratios := {metric.name: plain(dict(metric.ratios)) for metric in metrics if metric.ratios}:
        protocol["ratios"] = ratios
    return Plan(
        job, task, split, metrics, predictor, SampleLoader(data, saved, model.is_live), cast(RunProtocol, protocol)
    )
