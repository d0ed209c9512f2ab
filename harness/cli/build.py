"""From a config to objects."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import yaml
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from ..data.base import DataOptions, SegmentationData
from ..engine.model import LoadedModel
from ..engine.plan import Evaluation
from ..errors import UserError, count, did_you_mean
from ..inference.protocol import Inference
from ..metrics.adapter import TorchMetric
from ..metrics.base import MetricCallback
from ..training.checkpoint import read_card
from .compose import Config
from .defaults import resolve_inference, resolve_weights

_MODEL_KEYS = ("family", "weights", "classes", "class_map", "trained_on", "allow_untrained")


def _target(config: Mapping[str, Any], key: str) -> Any:
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise UserError(f"{key} has no _target_, the dotted name of the class to build. Add one to its config.")
    try:
        return get_object(config["_target_"])
    except (ImportError, ValueError) as error:
        raise UserError(
            f"Cannot import {key}._target_={config['_target_']}: {error.__cause__ or error}. "
            "Put its module in the --config-dir folder, or install it."
        ) from error


def _takes(target: Any, name: str) -> bool:
    return name in inspect.signature(target).parameters


def build(config: Mapping[str, Any], key: str, **offered: Any) -> Any:
    """Call a config's `_target_`. What is `offered` is passed too, if it takes it and the config is silent."""
    target = _target(config, key)
    arguments = {name: value for name, value in offered.items() if _takes(target, name)}
    arguments |= {name: value for name, value in config.items() if name != "_target_"}
    signature = inspect.signature(target)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        hints = "".join(did_you_mean(name, signature.parameters) for name in arguments if not _takes(target, name))
        raise UserError(f"The keys of {key} do not fit {config['_target_']}: {error}.{hints}") from error
    try:
        for name, value in arguments.items():
            if isinstance(value, Mapping) and "_target_" in value:
                arguments[name] = instantiate(value, _convert_="all")
        return target(**arguments)
    except (ValueError, OSError, InstantiationException) as error:
        raise UserError(str(error.__cause__ if isinstance(error.__cause__, UserError) else error)) from error


def build_data(config: Config, key: str = "dataset") -> SegmentationData:
    common = [field.name for field in fields(DataOptions)]
    data = build({name: value for name, value in config.items() if name not in common}, key)
    if not isinstance(data, SegmentationData):
        raise UserError(f"{key}._target_ must be a subclass of segharness.SegmentationData.")
    data.options = DataOptions(**{name: config[name] for name in common if name in config})
    return data


def _name_outputs(module: Any, names: Any) -> None:
    outputs = len(getattr(module, "classes", None) or names)
    if names == "ordered":
        names = [None] * outputs
    if not isinstance(names, list) or len(names) != outputs:
        raise UserError(
            f"model.classes must be `ordered`, or a list that names the model's {count(outputs, 'output')}."
        )
    module.classes = names


def _class_map(given: Any) -> dict[str, str | None] | None:
    try:
        # Hydra's grammar takes no spaces or accents in a dictionary's keys, so the table arrives as text.
        table = yaml.load(given.replace(":", ": "), yaml.BaseLoader) if isinstance(given, str) else given
    except yaml.YAMLError:
        table = given
    if table is not None and not isinstance(table, dict):
        raise UserError(f"model.class_map={given} is not a table. Write it as {{theirs:ours,other:null}}.")
    return table and {str(key): None if value in (None, "null") else str(value) for key, value in table.items()}


def build_model(config: Config, name: str, dataset: str, training: bool = False) -> LoadedModel:
    """Fills the default weights into `config`."""
    resolve_weights(config, name, dataset, training)
    weights = config["weights"]
    card = read_card(weights)
    target = _target(config, "model")
    arguments = {key: value for key, value in config.items() if key not in _MODEL_KEYS}
    passed = {key: config[key] for key in ("weights", "classes") if config[key] not in (None, "ordered")}
    module = build(arguments, "model", **passed)
    trained_on = config["trained_on"]
    model = LoadedModel(
        module,
        name,
        card.get("family") or config["family"],
        weights,
        card,
        [trained_on] if isinstance(trained_on, str) else trained_on,
        _class_map(config["class_map"]),
    )
    if not model.is_live:
        if weights is not None:
            raise UserError(f"model={name} takes no model.weights. Give the predictions as model.path.")
        return model
    if not _takes(target, "weights"):
        if card and hasattr(module, "new_head"):
            module.new_head(card["classes"])
        _load_own_weights(module, weights)
    if names := config["classes"] or card.get("classes"):
        _name_outputs(module, names)
    return model


def _load_own_weights(module: Any, weights: str | None) -> None:
    """For a user's class that leaves loading to the harness."""
    if weights is not None:
        build({"_target_": "segharness.models.weights.load_weights"}, "model", module=module, weights=weights)
        module.untrained = False
    elif not hasattr(module, "untrained"):
        module.untrained = any(parameter.requires_grad for parameter in module.parameters())


def build_metrics(configs: Mapping[str, Any], data: SegmentationData) -> list[MetricCallback]:
    """`metrics.extra`: callbacks, and torchmetrics metrics, which get the adapter."""
    import torchmetrics

    metrics: list[MetricCallback] = []
    for name, config in configs.items():
        if config is None:
            continue
        key, target = f"metrics.extra.{name}", _target(config, f"metrics.extra.{name}")
        if not (inspect.isclass(target) and issubclass(target, torchmetrics.Metric)):
            metric = build(config, key, labels=getattr(data, "labels", None))
            if not isinstance(metric, MetricCallback):
                raise UserError(f"{key} is neither a segharness.MetricCallback nor a torchmetrics metric.")
            metric.name = getattr(metric, "name", name)
            metrics.append(metric)
        elif data.task != "semantic":
            raise UserError(f"{key}: torchmetrics metrics run on semantic datasets only. Leave it out.")
        else:
            spatial = target.__module__.startswith("torchmetrics.segmentation")
            inputs = config.get("inputs", "maps" if spatial else "labels")
            arguments = {k: v for k, v in config.items() if k != "inputs"}
            inner = build(arguments, key, **TorchMetric.class_arguments(data.labels, inputs))
            metrics.append(TorchMetric(name, inner, data.labels, inputs))
    return metrics


def build_evaluation(config: Config, data: SegmentationData, model: LoadedModel) -> Evaluation:
    """Fills the default protocol into `config`."""
    resolve_inference(config["inference"], data.name, model.family, model.card)
    return Evaluation(
        data,
        model,
        inference=Inference(**config["inference"]),
        metric_options={key: value for key, value in config["metrics"].items() if key != "extra"},
        extra_metrics=build_metrics(config["metrics"]["extra"] or {}, data),
        **{key: config[key] for key in ("batch_size", "num_workers", "save_predictions", "submission")},
        examples=config["examples"],
        compile=config["compile"],
        resume=config["resume"],
    )
