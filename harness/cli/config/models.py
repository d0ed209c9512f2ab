"""From a `model` config to a model with its weights."""

from typing import Any

import yaml

from ...contract import name_outputs, output_names
from ...errors import UserError, count
from ...inference.model import LoadedModel
from ...tasks.task import Task
from ...training.checkpoint import read_metadata
from .compose import Config
from .instantiate import build, takes_argument, target_of
from .typed_arguments import as_number

_MODEL_KEYS = ("family", "weights", "classes", "class_map", "trained_on", "allow_untrained")
"""Every model's config has these. Its other keys are arguments of its `_target_`."""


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


def build_model(config: Config, name: str) -> LoadedModel:
    weights = config["weights"]
    metadata = read_metadata(weights)
    target = target_of(config, "model")
    settings = {key: config[key] for key in _MODEL_KEYS} | {"classes": as_number(config["classes"])}
    arguments = {key: value for key, value in config.items() if key not in _MODEL_KEYS}
    for key in _MODEL_KEYS:
        if takes_argument(target, key) and settings[key] not in (None, False, "ordered"):
            arguments[key] = settings[key]
    # A class that takes one of these names says what it means.
    settings |= {key: None for key in ("family", "class_map", "trained_on") if key in arguments}
    module = build(arguments, "model")
    trained_on = settings["trained_on"]
    model = LoadedModel(
        module,
        name,
        metadata.get("family") or settings["family"],
        weights,
        metadata,
        [trained_on] if isinstance(trained_on, str) else trained_on,
        _class_map(settings["class_map"]),
        {key: value for key, value in arguments.items() if key != "_target_"},
    )
    if not model.is_live:
        if weights is not None:
            raise UserError(f"model={name} takes no model.weights. Give the predictions as model.path.")
        return model
    if not takes_argument(target, "weights"):
        if metadata and hasattr(module, "new_head"):
            module.new_head(metadata["classes"])
        _load_own_weights(module, weights)
    names = settings["classes"]
    if "classes" in arguments and isinstance(names, int):
        # The class was told how many outputs to have, which names none of them.
        names = None
        if not hasattr(module, "classes"):
            module.classes = [None] * settings["classes"]
    if names := names or metadata.get("classes"):
        _apply_class_names(module, names)
    return model


def give_random_head(model: LoadedModel, task: Task) -> None:
    """To score an untrained model, its head must fit the dataset."""
    if model.untrained and hasattr(model.module, "new_head"):
        model.module.new_head(task.head_classes())


def _load_own_weights(module: Any, weights: str | None) -> None:
    """For a user's class that leaves loading to the harness."""
    if weights is not None:
        build({"_target_": "segharness.models.weights.load_weights"}, "model", module=module, weights=weights)
        module.untrained = False
    elif not hasattr(module, "untrained"):
        module.untrained = any(parameter.requires_grad for parameter in module.parameters())
