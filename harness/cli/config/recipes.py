"""From the training keys of a config, and its recipe, to the settings of a training run."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ...data.base import SegmentationData
from ...engine.plan import Evaluation
from ...errors import UserError
from ...inference.model import LoadedModel
from ...log import warn
from ...training import settings
from ...training.budget import plan_batching, plan_budget
from ...training.fit import Training
from ...training.unused import unused_settings
from .build import build, is_built_in
from .changed_settings import flattened
from .compose import Config, shipped_config
from .defaults import default_recipe, fill_nulls

TRAINING_KEYS = (
    "max_steps",
    "max_epochs",
    "val_check_interval",
    "check_val_every_n_epoch",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "log_every_n_steps",
    "sync_batchnorm",
)
"""The `trainer.*` keys that the harness reads itself, in place of handing them to Lightning."""
_EITHER_OR = (("max_steps", "max_epochs"), ("val_check_interval", "check_val_every_n_epoch"))
_SECTIONS = {
    "optimizer": settings.Optimizer,
    "schedule": settings.Schedule,
    "loss": settings.Loss,
    "augment": settings.Augment,
    "sampling": settings.Sampling,
    "lora": settings.Lora,
}


def _section(kind: type, config: Config, key: str) -> Any:
    """Build one group of settings, and write its defaults back so that the saved config holds them."""
    try:
        section = kind(**{name: value for name, value in config[key].items() if value is not None})
    except TypeError as error:
        raise UserError(f"The keys of {key} do not fit: {error}.") from error
    config[key] |= vars(section)
    return section


def _apply_recipe(config: Config, recipe: Mapping[str, Any]) -> None:
    defaults = {key: value for key, value in recipe.items() if key not in ("name", "global_batch_size")}
    if unknown := defaults.keys() - config.keys():
        raise UserError(f"The recipe {recipe.get('name')} sets {', '.join(unknown)}, which train.py does not have.")
    # A length or an interval that the user gave replaces the recipe's, whichever unit each is in.
    replaced = {key for pair in _EITHER_OR for key in pair if any(config["trainer"][k] is not None for k in pair)}
    defaults["trainer"] = {key: value for key, value in recipe.get("trainer", {}).items() if key not in replaced}
    fill_nulls(config, defaults)
    fill_nulls(config["augment"], {"resize": config["inference"]["size"]})


def _chosen_recipe(config: Config, data: SegmentationData, model: LoadedModel) -> Config:
    """Keys given beside `recipe=auto`, as in `+recipe.max_batch_size=1`, change the recipe that it stands for."""
    if config["recipe"].get("name") != "auto":
        return config["recipe"]
    # A user's own model does not get the recipe of a built-in one by sharing its name.
    name = model.name if is_built_in(config["model"]) else ""
    recipe = {key: value for key, value in config["recipe"].items() if key != "name"}
    fill_nulls(recipe, shipped_config("recipe", default_recipe(data.name, data.task, name, model.family)))
    return recipe


def unused_in_training(config: Config, data: SegmentationData, model: LoadedModel, processes: int) -> dict[str, str]:
    """The training keys that the rest of the config leaves without effect, each with the reason."""
    filled, trainer = copy.deepcopy(config), config["trainer"]
    _apply_recipe(filled, _chosen_recipe(config, data, model))
    unused = unused_settings(_recipe_of(filled), model.module)
    # A saved config.yaml spells out what these were by default.
    unchanged = copy.deepcopy(config) | {key: dict.fromkeys(config[key]) for key in _SECTIONS}
    _apply_recipe(unchanged, _chosen_recipe(config, data, model))
    defaults = dict(flattened(asdict(_recipe_of(unchanged))))
    unused = {key: reason for key, reason in unused.items() if dict(flattened(config)).get(key) != defaults.get(key)}
    for winner, loser in _EITHER_OR:
        if trainer[winner] is not None:
            unused[f"trainer.{loser}"] = f"trainer.{winner} is given too"
    if config["max_batch_size"] != filled["recipe"].get("max_batch_size") and (
        config["batch_size"] not in (None, "auto") or trainer["accumulate_grad_batches"]
    ):
        unused["max_batch_size"] = "batch_size or trainer.accumulate_grad_batches sets the batch directly"
    if processes == 1:
        keys = ["trainer.sync_batchnorm", "trainer.find_unused_parameters"]
        unused |= dict.fromkeys(keys, "it concerns several processes, and this run has one")
    return unused


def _recipe_of(config: Config) -> settings.Recipe:
    return settings.Recipe(
        **{key: _section(kind, config, key) for key, kind in _SECTIONS.items()},
        **{key: config[key] for key in ("seed", "freeze_backbone", "select_by")},
        gradient_clip_val=config["trainer"]["gradient_clip_val"],
    )


def build_training(config: Config, evaluation: Evaluation, processes: int, logs: str) -> Training:
    """Fills the recipe into `config`."""
    data, model, trainer = evaluation.data, evaluation.model, config["trainer"]
    recipe = config["recipe"] = _chosen_recipe(config, data, model)
    _apply_recipe(config, recipe)
    given = {key: config[key] for key in ("batch_size", "global_batch_size")}
    given["accumulate_grad_batches"] = trainer["accumulate_grad_batches"]
    wanted = recipe.get("global_batch_size", 8)
    batching = plan_batching(given, wanted, config["max_batch_size"] or wanted, processes)
    if batching.global_size != wanted:
        warn(
            "batch_size_changed",
            f"The global batch size is {batching.global_size}, where the recipe {recipe.get('name')} has {wanted}.",
        )
    config |= {"batch_size": batching.size, "global_batch_size": batching.global_size}
    trainer["accumulate_grad_batches"] = batching.accumulation
    return Training(
        evaluation,
        _recipe_of(config),
        plan_budget(trainer, batching, len(data.fitting_split("train").items)),
        recipe.get("name", "custom"),
        trainer["sync_batchnorm"],
        trainer["log_every_n_steps"],
        config["checkpoint_minutes"],
        [
            build(own, f"logger.{name}", save_dir=logs, name=name)
            for name, own in config.get("logger", {}).items()
            if own
        ],
    )
