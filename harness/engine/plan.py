"""What an evaluation is to do, checked before any image is scored."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from ..data.base import SegmentationData
from ..data.loading import ListLoader, evaluation_loader
from ..data.pairing import check_labels, check_pairs
from ..data.sample import Split
from ..errors import UserError, count, format_list, require_whole
from ..files import to_json_types
from ..inference.bands import check_bands
from ..inference.model import LoadedModel
from ..inference.predictor import Predictor, SavedPredictions
from ..inference.protocol import InferenceSettings
from ..log import warn
from ..metrics.adapter import TorchMetric
from ..metrics.base import MetricCallback
from ..metrics.cost import Cost
from ..schema import MetricInfo, Record, RunProtocol
from ..scores.statistic import Scoring
from ..scores.user_metrics import score_with_summarise
from ..tasks.scoring import build_scoring
from ..tasks.task import Task, task_of
from ..tasks.view import ON_VALIDATION, Tuning, tuning_of
from ..transforms.base import Transform
from .data_hooks import set_up
from .module import SampleReader
from .prefetch import Prefetched
from .runtime import Runtime

# On a CPU, a larger batch only leaves the cache.
_AUTO_BATCH = {"cpu": 1, "cuda": 8}
# Saved predictions take so little time each that the cost of a batch shows.
_SAVED_BATCH = 4
_MODEL_SETTINGS = (
    *("inference", "compile", "seed", "model.classes", "model.allow_untrained", "dataset.check_bands"),
    *("trainer.precision", "trainer.tf32", "trainer.deterministic"),
)


@dataclass(frozen=True)
class EvaluationOptions:
    """The config's keys that say how to score."""

    split: Split | str | None = None
    """A split, or its name. None is the one that the dataset's options ask for."""
    inference: InferenceSettings = field(default_factory=InferenceSettings)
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
    tunes: bool = True
    """Whether `metrics.KEY=val` is chosen on this dataset. If not, `Evaluation.with_tuning` brings another's choice."""
    transform: Transform | None = None
    """Changes each image before the model sees it."""

    @property
    def writes_predictions(self) -> bool:
        return self.save_predictions or self.submission

    @property
    def record_metrics(self) -> list[MetricCallback]:
        """The further metrics that look at each image."""
        return [metric for metric in self.extra_metrics if not isinstance(metric, Cost)]

    @property
    def cost(self) -> Cost | None:
        return next((metric for metric in self.extra_metrics if isinstance(metric, Cost)), None)

    def for_validation(self, split: Split) -> "EvaluationOptions":
        """A pass over `split` that makes the task's own records and writes nothing.

        Its images are clean, as a threshold is chosen before the conditions change.
        """
        return replace(self, split=split, extra_metrics=(), save_predictions=False, submission=False, transform=None)


@dataclass(frozen=True)
class Evaluation:
    """A model on a split, once it has passed every check that needs no image. `plan_evaluation` makes one."""

    data: SegmentationData
    model: LoadedModel
    options: EvaluationOptions
    task: Task
    split: Split
    metrics: list[MetricCallback]
    predictor: Predictor
    read_sample: SampleReader
    protocol: RunProtocol
    validation: "Evaluation | None" = None
    """The pass over the validation split that chooses the settings given as `val`."""

    @property
    def keys_to_tune(self) -> list[str]:
        return self.task.keys_to_tune() if self.metrics else []

    @property
    def tuning(self) -> Tuning | None:
        return tuning_of(self.protocol)

    def with_tuning(self, tuning: Tuning) -> "Evaluation":
        options = replace(self.options, metric_options={**self.options.metric_options, **tuning["values"]})
        protocol = cast(RunProtocol, {**self._protocol_with(tuning["values"]), "tuning": tuning})
        return replace(self, options=options, task=task_of(self.data, options.metric_options), protocol=protocol)

    def _protocol_with(self, settings: Mapping[str, Any]) -> RunProtocol:
        return {**self.protocol, "metrics": {**self.protocol["metrics"], **settings}}

    def workers(self, runtime: Runtime) -> int:
        return runtime.workers(self.options.num_workers, self.model.is_live)

    def loader(
        self, runtime: Runtime, skip: Container[str] = (), keep_workers: bool = False
    ) -> ListLoader | Prefetched:
        """This rank's share of the samples. With `keep_workers`, they serve every pass until the loader is closed."""
        self.read_sample.digest_scenes(self.split.items)
        loader = evaluation_loader(
            [item for item in self.split.items if item.id not in skip],
            self.read_sample,
            self.predictor.batch_size,
            self.workers(runtime),
            runtime.rank,
            runtime.world_size,
            runtime.pins_memory,
            keep_workers,
        )
        loader.in_order = self.read_sample.in_order
        return Prefetched(loader, runtime.device) if runtime.pins_memory else loader

    def scoring(self, records: Sequence[Record]) -> Scoring:
        """What the task reads from the records, and the user's metrics that keep any.

        A setting that is still `val` is chosen on these very records, which is what training's validation needs.
        """
        protocol = self._protocol_with(self.task.tune(records)) if self.keys_to_tune else self.protocol
        self_summarising = [metric for metric in self.metrics if type(metric).summarise is not MetricCallback.summarise]
        scorers = [partial(score_with_summarise, metric.name, metric.summarise) for metric in self_summarising]
        declared = {
            key: info for metric in filter(_declares_info, self.metrics) for key, info in metric.metric_info.items()
        }
        return build_scoring(records, protocol, scorers, declared)

    def protocol_to_resume(self, runtime: Runtime) -> RunProtocol:
        """The protocol as it was asked for, since a run may be resumed on another kind of device."""
        return {**self.protocol, "tf32": runtime.settings.tf32} if "tf32" in self.protocol else self.protocol

    def unused_settings(self, runtime: Runtime) -> dict[str, str]:
        """The keys that do nothing in this evaluation, each with the reason."""
        unused = {**self.options.inference.unused_settings(), **self.task.unused_settings()}
        if runtime.device.type != "cuda":
            unused["trainer.tf32"] = "only NVIDIA GPUs have TF32"
        if not self.data.holds_out:
            reason = "no validation split is held out of this data"
            unused |= dict.fromkeys(["dataset.val_fraction", "dataset.split_seed"], reason)
        if not self.metrics:
            keys = ["metrics"]
            if self.options.cost:  # It needs no labels.
                keys = [f"metrics.{key}" for key in self.options.metric_options]
                keys += [f"metrics.extra.{metric.name}" for metric in self.options.record_metrics]
            unused |= dict.fromkeys([*keys, "examples"], "the split has no labels, so nothing is scored")
        if not self.model.is_live:
            unused |= dict.fromkeys(_MODEL_SETTINGS, "saved predictions are scored as they are, without a model")
        return unused


def scoring_batch_size(requested: int | str, runtime: Runtime, with_model: bool = True) -> int:
    if requested == "auto":
        return _AUTO_BATCH.get(runtime.device.type, 1) if with_model else _SAVED_BATCH
    require_whole("batch_size", requested)
    return int(requested)


def plan_evaluation(
    data: SegmentationData, model: LoadedModel, options: EvaluationOptions, runtime: Runtime
) -> Evaluation:
    require_whole("examples", options.examples, least=0)
    task = task_of(data, options.metric_options)
    split = options.split if isinstance(options.split, Split) else data.split(options.split)
    if not (task.keys_to_tune() and options.tunes and split.labelled):
        return _plan(task, model, split, options, runtime)
    # Listed first, since saved predictions may only name images that are known.
    validation_split = _validation_split(task, model, split, runtime)
    evaluation = _plan(task, model, split, options, runtime)
    only_records = options.for_validation(validation_split)
    if validation_split == split and options.transform is None:
        validation = replace(evaluation, options=only_records, metrics=task.metrics())
    else:
        validation = _plan(task, model, validation_split, only_records, runtime)
    return replace(evaluation, validation=validation)


def _validation_split(task: Task, model: LoadedModel, scored: Split, runtime: Runtime) -> Split:
    """The split that the task is tuned on. Unless it is the scored split, it must lie apart from that."""
    data = task.data
    if scored.name == "val":
        return scored
    key = f"metrics.{task.keys_to_tune()[0]}"
    try:
        set_up(data, ["validate"], runtime)
        validation = data.fitting_split("val")
    except UserError as error:
        raise UserError(
            f"{key}=val needs a validation split. Give one, or give {key} a number. Listing it failed: {error}"
        ) from error
    if not validation.labelled:
        raise UserError(f"{key}=val needs labels for the val split of {data.name}. Give them, or give {key} a number.")
    scored_files = {(item.id, str(item.image or item.truth)) for item in scored.items}
    if shared := [item.id for item in validation.items if (item.id, str(item.image or item.truth)) in scored_files]:
        raise UserError(
            f"{key}=val would be tuned on what is scored: the val split of {data.name} shares "
            f"{count(len(shared), 'image')} with its {scored.name} split ({format_list(shared, 3)}). "
            f"Give separate validation data under dataset.val, or give {key} a number."
        )
    task.check_tuning(model, validation, scored)
    return validation


def _plan(task: Task, model: LoadedModel, split: Split, options: EvaluationOptions, runtime: Runtime) -> Evaluation:
    data = task.data
    if options.transform is not None:
        _check_transform(options.transform, model, options)
    check_labels(data, split, options.writes_predictions)
    check_pairs(data, split, model.is_live)
    if options.submission:
        if data.options.class_keys and data.mapping_to_scored.moves_pixels:
            raise UserError(
                f"submission=true needs the classes of {data.name} as they are, which {data.options.class_keys[0]} "
                "changes. Leave one of the two out."
            )
        if data.options.window:
            raise UserError("A test server takes whole images, so leave out submission=true or dataset.window.")
        data.check_submission(split)

    is_scored = split.labelled or not data.has_labels
    metrics = [*task.metrics(), *options.record_metrics] if is_scored else []
    _check_metrics(metrics, options.resume)
    for metric in metrics:
        metric.check_split(data, split)
    if options.cost:
        options.cost.check_split(data, split)
    predictor = task.predictor(model, options.inference, needs_of(metrics))
    predictor.batch_size = scoring_batch_size(options.batch_size, runtime, model.is_live)
    predictor.check(split.items)
    split = replace(split, items=predictor.with_margins(split.items))
    check_bands(model, data, split)
    saved = predictor if isinstance(predictor, SavedPredictions) else None

    protocol = {
        "task": data.task,
        "dataset": data.name,
        "split": split.name,
        **data.describe_benchmark(split),
        "group": data.group,
        "reading": data.options.reading,
        **data.scoring(split),
        **task.describe(model),
        **predictor.describe(),
    }
    if options.transform is not None:
        protocol |= to_json_types(options.transform.describe())
    if model.is_live:
        protocol |= {"precision": runtime.precision, "tf32": runtime.settings.tf32 and runtime.device.type == "cuda"}
    protocol["metrics"] = _metric_settings(metrics)
    if metrics:
        protocol["metrics"] |= dict.fromkeys(task.keys_to_tune(), ON_VALIDATION)
    if ratios := {
        metric.name: to_json_types(dict(metric.ratios_of_sums)) for metric in metrics if metric.ratios_of_sums
    }:
        protocol["ratios"] = ratios
    load = SampleReader(data, saved, any(metric.reads_image for metric in metrics))
    return Evaluation(data, model, options, task, split, metrics, predictor, load, cast(RunProtocol, protocol))


def refuse_saved_predictions(model: LoadedModel, setting: str) -> None:
    """`setting` is what asks for changed images."""
    if not model.is_live:
        raise UserError(
            f"{setting} changes the images that a model sees, but saved predictions were made from the clean ones. "
            "Give the model itself, in place of model=predictions."
        )


def _check_transform(transform: Transform, model: LoadedModel, options: EvaluationOptions) -> None:
    refuse_saved_predictions(model, transform.setting)
    if options.submission:
        raise UserError(f"A test server scores clean images, so leave out submission=true or {transform.setting}.")


def needs_of(metrics: Sequence[MetricCallback]) -> frozenset[str]:
    return frozenset().union(*(metric.needs for metric in metrics))


def _declares_info(metric: MetricCallback) -> bool:
    """A metric that was written for release 0.1 may use the name `metric_info` for something of its own."""
    declared = metric.metric_info
    return isinstance(declared, Mapping) and all(isinstance(info, MetricInfo) for info in declared.values())


def _check_metrics(metrics: Sequence[MetricCallback], resume: bool) -> None:
    names = [*Record.__annotations__, *(metric.name for metric in metrics)]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UserError(f"The name {format_list(repeated)} is taken. Choose another in metrics.extra.")
    for metric in metrics:
        if not _declares_info(metric):
            name = type(metric).__name__
            warn("no_effect", f"{name}.metric_info has no effect: its values are not segharness.MetricInfo.")
    stateful = [metric.name for metric in metrics if isinstance(metric, TorchMetric)]
    if resume and stateful:
        raise UserError(
            f"resume=true cannot be used with metrics.extra.{stateful[0]}: a torchmetrics metric keeps no "
            "records to resume from. Leave one of the two out."
        )


def _metric_settings(metrics: Sequence[MetricCallback]) -> dict[str, Any]:
    """A key that an earlier metric has taken gets the later one's name in front."""
    settings: dict[str, Any] = {}
    for metric in metrics:
        for key, value in metric.settings().items():
            settings[f"{metric.name}.{key}" if key in settings else key] = value
    return settings
