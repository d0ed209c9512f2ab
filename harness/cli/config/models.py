"""From a `model` config to a model with its weights."""

import inspect
from typing import Any

from ...class_maps import load_class_map
from ...contract import name_outputs, output_names
from ...data.band_statistics import Statistics
from ...data.base import SegmentationData
from ...data.formats.bands import BandLayout
from ...errors import UserError, count
from ...inference.bands import input_bands
from ...inference.model import LoadedModel
from ...log import note, warn
from ...schema import CheckpointMetadata
from ...tasks.task import Task
from ...training.checkpoint import read_metadata
from .compose import Config
from .instantiate import build, is_built_in, takes_argument, target_of
from .typed_arguments import as_number

_MODEL_KEYS = ("family", "weights", "classes", "class_map", "trained_on", "allow_untrained")
"""Every model's config has these. Its other keys are arguments of its `_target_`."""
_SELECTION_KEYS = ("weights_key", "weights_prefix")
"""Which part of `weights` to load. They go to whoever loads it: the `_target_`, or else the harness."""


def _apply_class_names(module: Any, names: Any) -> None:
    """Name the module's outputs. `names` is a list, or `ordered` to leave them unnamed."""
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


def _split_selection(config: Config, target: Any) -> tuple[Config, Config]:
    """The `_SELECTION_KEYS` that the target takes, and those that the harness applies as it loads the weights."""
    parameters = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    has_weights, built_in = config["weights"] is not None, is_built_in(config)
    for_target: Config = {}
    for_harness: Config = {}
    for key in _SELECTION_KEYS:
        value = config.get(key)
        if value is None:
            if key in parameters and parameters[key].default is inspect.Parameter.empty:
                for_target[key] = None
        elif key in parameters and not built_in:
            for_target[key] = value
        elif has_weights and "weights" not in parameters:
            for_harness[key] = str(value)
        elif takes_any and not built_in:
            for_target[key] = value
        elif not has_weights:
            warn("no_effect", f"model.{key} has no effect: model.weights is not set.")
        elif key in parameters:
            for_target[key] = str(value)
        else:
            raise UserError(f"{config['_target_']} loads model.weights itself, and takes no model.{key}. Leave it out.")
    return for_target, for_harness


def adapt_to_bands(model: LoadedModel, layout: BandLayout) -> None:
    if hasattr(model.module, "adapt_input") and input_bands(model) != len(layout.numbers):
        note(f"The model's first layer is adapted to {count(len(layout.numbers), 'band')}.")
        model.module.adapt_input(len(layout.numbers), layout.rgb_view)


def _band_arguments(
    config: Config, layout: BandLayout | None, metadata: CheckpointMetadata, measured: Statistics | None
) -> Config:
    """What a built-in model is told of the bands: their number, and their normalisation, as measured now or before."""
    if layout is None or not is_built_in(config) or not takes_argument(target_of(config, "model"), "bands"):
        return {}
    arguments: Config = {"bands": len(layout.numbers)}
    if measured:
        arguments["mean"], arguments["std"] = measured
    elif metadata.get("bands") and config.get("mean") is None and config.get("std") is None:
        arguments |= {"mean": metadata["normalisation"]["mean"], "std": metadata["normalisation"]["std"]}
    return arguments


def build_model(
    config: Config,
    name: str,
    data: SegmentationData | None = None,
    split: str | None = None,
    measured: Statistics | None = None,
) -> LoadedModel:
    """Call the config's `_target_`, load the weights, and name the outputs.

    The `split` of `data` tells the bands that the model will get, and `measured` is a normalisation to train them with.
    """
    weights = config["weights"]
    metadata = read_metadata(weights)
    target = target_of(config, "model")
    settings = {key: config[key] for key in _MODEL_KEYS} | {"classes": as_number(config["classes"])}
    arguments = {key: value for key, value in config.items() if key not in _MODEL_KEYS + _SELECTION_KEYS}
    if config["family"] == "smp" and not is_built_in(config):
        # A user's config may extend a shipped one with a `_target_` that takes the keys of release 0.1.
        for key in ("mean", "std"):
            if arguments.get(key) is None and not takes_argument(target, key):
                arguments.pop(key, None)
    selection_for_target, selection = _split_selection(config, target)
    sample = data.first_image(data.split(split)) if data and takes_argument(target, "bands") else None
    layout = sample.bands if sample else None
    arguments |= selection_for_target | _band_arguments(config, layout, metadata, measured)
    for key in _MODEL_KEYS:
        if takes_argument(target, key) and settings[key] not in (None, False, "ordered"):
            arguments[key] = settings[key]
    # If the class takes one of these as an argument, the harness does not interpret it as well.
    settings |= {key: None for key in ("family", "class_map", "trained_on") if key in arguments}
    module = build(arguments, "model")
    trained_on = settings["trained_on"]
    if isinstance(trained_on, str):
        trained_on = [trained_on]
    model = LoadedModel(
        module,
        name=name,
        family=metadata.get("family") or settings["family"],
        weights=weights,
        metadata=metadata,
        trained_on=trained_on,
        class_map=load_class_map("model.class_map", settings["class_map"]) or None,
        arguments={key: value for key, value in arguments.items() if key != "_target_"},
    )
    if not model.is_live:
        if weights is not None:
            raise UserError(f"model={name} takes no model.weights. Give the predictions as model.path.")
        return model
    if not takes_argument(target, "weights"):
        if metadata and hasattr(module, "new_head"):
            module.new_head(metadata["classes"])
        _load_weights_into(module, weights, selection)
    names = settings["classes"]
    if "classes" in arguments and isinstance(names, int):
        # The class was told how many outputs to have, which names none of them.
        names = None
        if not hasattr(module, "classes"):
            module.classes = [None] * settings["classes"]
    if not names:
        names = metadata.get("classes")
    if names:
        _apply_class_names(module, names)
    if hasattr(module, "mean") and hasattr(module, "std") and not measured:
        model.warn_of_other_normalisation()
    if layout is not None and model.untrained:
        adapt_to_bands(model, layout)
    return model


def give_random_head(model: LoadedModel, task: Task) -> None:
    """To score an untrained model, its head must fit the dataset."""
    if model.untrained and hasattr(model.module, "new_head"):
        model.module.new_head(task.head_classes())


def _load_weights_into(module: Any, weights: str | None, selection: Config) -> None:
    """For a user's class that leaves loading to the harness."""
    if weights is not None:
        build(
            {"_target_": "segharness.models.weights.load_weights", **selection}, "model", module=module, weights=weights
        )
        module.untrained = False
    elif not hasattr(module, "untrained"):
        module.untrained = any(parameter.requires_grad for parameter in module.parameters())
