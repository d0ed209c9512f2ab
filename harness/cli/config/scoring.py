"""From the `inference` and `metrics` keys of a config to the options of an evaluation."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ...data.base import SegmentationData
from ...engine.plan import EvaluationOptions
from ...errors import UserError, did_you_mean
from ...inference.protocol import InferenceSettings
from ...metrics.adapter import TorchMetric
from ...metrics.base import MetricCallback
from .compose import Config
from .instantiate import build, target_of


def build_metrics(configs: Mapping[str, Any], data: SegmentationData) -> list[MetricCallback]:
    """`metrics.extra`: callbacks, and torchmetrics metrics, which get the adapter."""
    import torchmetrics

    metrics: list[MetricCallback] = []
    for name, config in configs.items():
        if config is None:
            continue
        key, target = f"metrics.extra.{name}", target_of(config, f"metrics.extra.{name}")
        if not (inspect.isclass(target) and issubclass(target, torchmetrics.Metric)):
            metric = build(config, key, labels=getattr(data, "scored_labels", None))
            if not isinstance(metric, MetricCallback):
                raise UserError(f"{key} is neither a segharness.MetricCallback nor a torchmetrics metric.")
            metric.name = getattr(metric, "name", name)
            metrics.append(metric)
        elif not data.has_class_masks:
            raise UserError(f"{key}: torchmetrics metrics run on semantic datasets only. Leave it out.")
        else:
            spatial = target.__module__.startswith("torchmetrics.segmentation")
            inputs = config.get("inputs", "maps" if spatial else "labels")
            arguments = {argument: value for argument, value in config.items() if argument != "inputs"}
            inner = build(arguments, key, **TorchMetric.class_arguments(data.scored_labels, inputs))
            metrics.append(TorchMetric(name, inner, data.scored_labels, inputs))
    return metrics


def metric_options(config: Config) -> Config:
    """The `metrics.*` keys that a task reads."""
    return {key: value for key, value in config["metrics"].items() if key != "extra"}


def build_inference(config: Config) -> InferenceSettings:
    known = [field.name for field in fields(InferenceSettings)]
    if unknown := [key for key in config if key not in known]:
        raise UserError(f"There is no setting inference.{unknown[0]}.{did_you_mean(unknown[0], known)}")
    return InferenceSettings(**config)


def build_options(config: Config, data: SegmentationData) -> EvaluationOptions:
    return EvaluationOptions(
        inference=build_inference(config["inference"]),
        metric_options=metric_options(config),
        extra_metrics=build_metrics(config["metrics"]["extra"] or {}, data),
        batch_size=config["batch_size"],
        num_workers=config["num_workers"],
        save_predictions=config["save_predictions"],
        submission=config["submission"],
        examples=config["examples"],
        compile=config["compile"],
        resume=config["resume"],
    )
