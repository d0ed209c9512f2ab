"""From a config to objects."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import yaml
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from ...contract import name_outputs, output_names
from ...data.base import DataOptions, SegmentationData
from ...data.splits import split_name
from ...engine.plan import Evaluation
from ...errors import UserError, count, did_you_mean
from ...inference.model import LoadedModel
from ...inference.protocol import Inference
from ...log import warn
from ...metrics.adapter import TorchMetric
from ...metrics.base import MetricCallback
from ...tasks.task import task_of
from ...training.checkpoint import read_card
from .compose import Config
from .defaults import resolve_inference, resolve_weights
from .typed_arguments import as_number, as_parameter_takes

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


def is_built_in(config: Mapping[str, Any]) -> bool:
    return str(config["_target_"]).startswith("segharness.")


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
            elif name in signature.parameters:
                parameter = signature.parameters[name]
                arguments[name] = as_parameter_takes(f"{key}.{name}", value, parameter, strict=is_built_in(config))
        return target(**arguments)
    except (ValueError, OSError, InstantiationException) as error:
        raise UserError(str(error.__cause__ if isinstance(error.__cause__, UserError) else error)) from error


def _split_common_keys(config: Config, key: str) -> tuple[Config, Config]:
    """The constructor's keys, and those of `DataOptions`. A class gets one of those too, if it can only be its own."""
    parameters = inspect.signature(_target(config, key)).parameters
    common = {field.name: config[field.name] for field in fields(DataOptions) if field.name in config}
    arguments = {name: value for name, value in config.items() if name not in common}
    for name in [name for name in common if name in parameters]:
        required = parameters[name].default is inspect.Parameter.empty
        if required or not _is_valid_option(name, common[name]):
            arguments[name] = common.pop(name)
        elif common[name] not in (None, getattr(DataOptions, name)) and name != "synthetic":
            warn(
                "no_effect",
                f"{key}.{name} is a setting of every dataset, which segharness applies itself. It does not reach the "
                f"argument `{name}` of {config['_target_']}: rename that argument to set it.",
            )
    if "split" in arguments and _is_valid_option("split", arguments["split"]):
        common["split"] = arguments["split"]
    return arguments, common


def _is_valid_option(name: str, value: Any) -> bool:
    try:
        DataOptions(**{name: value})
        if name == "split" and value is not None:
            split_name(value)
    except UserError:
        return False
    return True


def build_data(config: Config, key: str = "dataset") -> SegmentationData:
    arguments, common = _split_common_keys(config, key)
    data = build(arguments, key)
    if not isinstance(data, SegmentationData):
        raise UserError(f"{key}._target_ must be a subclass of segharness.SegmentationData.")
    data.options = DataOptions(**common)
    return data


def _apply_class_names(module: Any, names: Any) -> None:
    if getattr(module, "classes", None):
        outputs = len(output_names(module))
    elif isinstance(names, list):
        outputs = len(names)
    else:
        raise UserError(f"{type(module).__name__} has no `classes`. Name its outputs with model.classes=[...].")
    if names == "ordered":
        names = [None] * outputs
    if not isinstance(names, list) or len(names) != outputs:
        raise UserError(
            f"model.classes must be `ordered`, or a list that names the model's {count(outputs, 'output')}."
        )
    name_outputs(module, names)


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
    settings = {key: config[key] for key in _MODEL_KEYS} | {"classes": as_number(config["classes"])}
    arguments = {key: value for key, value in config.items() if key not in _MODEL_KEYS}
    for key in _MODEL_KEYS:
        if _takes(target, key) and settings[key] not in (None, False, "ordered"):
            arguments[key] = settings[key]
    # A class that takes one of these names says what it means.
    settings |= {key: None for key in ("family", "class_map", "trained_on") if key in arguments}
    module = build(arguments, "model")
    trained_on = settings["trained_on"]
    model = LoadedModel(
        module,
        name,
        card.get("family") or settings["family"],
        weights,
        card,
        [trained_on] if isinstance(trained_on, str) else trained_on,
        _class_map(settings["class_map"]),
        {key: value for key, value in arguments.items() if key != "_target_"},
    )
    if not model.is_live:
        if weights is not None:
            raise UserError(f"model={name} takes no model.weights. Give the predictions as model.path.")
        return model
    if not _takes(target, "weights"):
        if card and hasattr(module, "new_head"):
            module.new_head(card["classes"])
        _load_own_weights(module, weights)
    names = settings["classes"]
    if "classes" in arguments and isinstance(names, int):
        # The class was told how many outputs to have, which names none of them.
        names = None
        if not hasattr(module, "classes"):
            module.classes = [None] * settings["classes"]
    if names := names or card.get("classes"):
        _apply_class_names(module, names)
    return model


def give_random_head(model: LoadedModel, data: SegmentationData, metric_options: Mapping[str, Any]) -> None:
    """To score an untrained model, its head must fit the dataset."""
    if model.untrained and hasattr(model.module, "new_head"):
        model.module.new_head(task_of(data, metric_options).head_classes())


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
    known = [field.name for field in fields(Inference)]
    if unknown := [key for key in config["inference"] if key not in known]:
        raise UserError(f"There is no setting inference.{unknown[0]}.{did_you_mean(unknown[0], known)}")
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
