"""From the training keys of a config, and its recipe, to the settings of a training run."""

from dataclasses import fields
from typing import Any

from ...data.augment import Augment
from ...data.base import SegmentationData
from ...data.sampling import Batching, Sampling
from ...engine.plan import EvaluationOptions
from ...errors import UserError
from ...inference.model import LoadedModel
from ...log import note, warn
from ...tasks.objective import Loss
from ...tasks.semantic.losses import IGNORED
from ...training.budget import plan_batching, plan_budget
from ...training.fit import Training
from ...training.settings import Ema, Lora, Optimizer, Recipe, Schedule
from ...training.unused import unused_settings
from .changed_settings import flattened
from .compose import Config, shipped, shipped_config
from .defaults import default_recipe, with_defaults
from .instantiate import build
from .parts import callback_parts, has_target, part_of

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
    "optimizer": Optimizer,
    "schedule": Schedule,
    "loss": Loss,
    "augment": Augment,
    "sampling": Sampling,
    "lora": Lora,
}
_TAKE_A_TARGET = ("optimizer", "schedule", "loss", "augment")
_OF_ANY_OPTIMIZER = ("lr", "weight_decay", "momentum", "backbone_lr_factor")


def _build_section(config: Config, key: str) -> Any:
    values = {name: value for name, value in config[key].items() if value is not None}
    if key in _TAKE_A_TARGET and has_target(values):
        values = _with_part(config[key], key)
    elif "part" in values:
        raise UserError(f"There is no setting {key}.part. Name a class of your own with +{key}._target_.")
    try:
        return _SECTIONS[key](**values)
    except TypeError as error:
        raise UserError(f"The keys of {key} do not fit: {error}.") from error


def _with_part(section: Config, key: str) -> Config:
    """The fields of a section that has a `_target_`. A built-in key that the target does not name keeps its meaning."""
    built_in = [field.name for field in fields(_SECTIONS[key]) if field.name != "part"]
    # The optimiser's keys mean the same for any class, and the harness passes them on itself.
    shared = (*_OF_ANY_OPTIMIZER, "options") if key == "optimizer" else ()
    part = part_of({name: value for name, value in section.items() if name not in shared}, key, built_in)
    values = {name: section[name] for name in built_in if section.get(name) is not None and name not in part.arguments}
    if key == "loss":
        # The auxiliary outputs are weighed here, whatever else the target does with the key.
        if "aux_weight" in part.arguments:
            values["aux_weight"] = part.arguments["aux_weight"]
        return {"cross_entropy": 0.0, **values, "part": part.offered(ignore_index=IGNORED)}
    return {**values, "part": part}


def _build_recipe(config: Config) -> Recipe:
    return Recipe(
        **{key: _build_section(config, key) for key in _SECTIONS},
        **{key: config[key] for key in ("seed", "freeze_backbone", "select_by")},
        gradient_clip_val=config["trainer"]["gradient_clip_val"],
        ema=Ema(config["ema"].get("decay") if isinstance(config["ema"], dict) else None),
        callbacks=callback_parts(config),
    )


def _chosen_recipe(config: Config, data: SegmentationData, model: LoadedModel) -> Config:
    """Keys given beside `recipe=auto`, as in `+recipe.max_batch_size=1`, change the recipe that it stands for."""
    if config["recipe"].get("name") != "auto":
        return config["recipe"]
    name = default_recipe(data, model.name, model.family)
    if name not in shipped("recipe"):
        raise UserError(f"There is no default recipe for {data.name}. Choose one, as in recipe=semantic.")
    changes = {key: value for key, value in config["recipe"].items() if key != "name"}
    return with_defaults(changes, shipped_config("recipe", name))


def _with_recipe(config: Config, data: SegmentationData, model: LoadedModel) -> Config:
    """The config with the recipe's values in place of its nulls, and each section's defaults spelt out."""
    recipe = _chosen_recipe(config, data, model)
    defaults = {key: value for key, value in recipe.items() if key not in ("name", "global_batch_size")}
    if unknown := defaults.keys() - config.keys() - {"callbacks"}:
        raise UserError(
            f"The recipe {recipe.get('name')} sets {', '.join(unknown)}, which segharness train does not have."
        )
    # A length or an interval that the user gave replaces the recipe's, whichever unit each is in.
    given_pairs = [pair for pair in _EITHER_OR if any(config["trainer"][key] is not None for key in pair)]
    replaced = {key for pair in given_pairs for key in pair}
    defaults["trainer"] = {key: value for key, value in recipe.get("trainer", {}).items() if key not in replaced}
    # A user's part replaces the recipe's. Only the optimiser keeps the recipe's rates.
    for key in _TAKE_A_TARGET:
        if has_target(config[key]):
            kept = _OF_ANY_OPTIMIZER if key == "optimizer" else ()
            defaults[key] = {name: value for name, value in defaults.get(key, {}).items() if name in kept}
    filled = with_defaults({**config, "recipe": recipe}, defaults)
    filled = with_defaults(filled, {"augment": {"resize": config["inference"]["size"]}})
    for key in _SECTIONS:
        values = dict(vars(_build_section(filled, key)))
        # Beside a `_target_`, a default that was spelt out could be taken for an argument.
        if values.pop("part", None) is None:
            filled[key] = {**filled[key], **values}
    return filled


def unused_in_training(config: Config, data: SegmentationData, model: LoadedModel, processes: int) -> dict[str, str]:
    """The training keys that the rest of the config leaves without effect, each with the reason."""
    filled, trainer = _with_recipe(config, data, model), config["trainer"]
    # A saved config.yaml spells out the defaults, which nobody chose.
    without_choices = {**config, **{key: dict.fromkeys(config[key]) for key in _SECTIONS}, "callbacks": None}
    defaults = dict(flattened(_build_recipe(_with_recipe(without_choices, data, model)).describe()))
    given = dict(flattened(config))
    unused = unused_settings(_build_recipe(filled), model.module)
    unused = {
        key: reason
        for key, reason in unused.items()
        if given.get(key) != defaults.get(key) or has_target(config[key.partition(".")[0]])
    }
    for winner, loser in _EITHER_OR:
        if trainer[winner] is not None:
            unused[f"trainer.{loser}"] = f"trainer.{winner} is given too"
    sets_batch = config["batch_size"] not in (None, "auto") or trainer["accumulate_grad_batches"]
    if sets_batch and config["max_batch_size"] != filled["recipe"].get("max_batch_size"):
        unused["max_batch_size"] = "batch_size or trainer.accumulate_grad_batches sets the batch directly"
    if processes == 1:
        keys = ["trainer.sync_batchnorm", "trainer.find_unused_parameters"]
        unused |= dict.fromkeys(keys, "it applies to multi-process training (DDP), and this run has one process")
    return unused


def with_training_defaults(config: Config, data: SegmentationData, model: LoadedModel, processes: int) -> Config:
    """The config with its recipe applied and its batch sizes worked out."""
    config = _with_recipe(config, data, model)
    recipe, trainer = config["recipe"], config["trainer"]
    replaced = [name for name in recipe.get("augment", {}) if config["augment"].get(name) is None]
    if has_target(config["augment"]) and replaced:
        note(f"augment._target_ replaces the recipe's augmentation: {', '.join(replaced)}.")
    given = {key: config[key] for key in ("batch_size", "global_batch_size")}
    given["accumulate_grad_batches"] = trainer["accumulate_grad_batches"]
    wanted = recipe.get("global_batch_size", 8)
    batching = plan_batching(given, wanted, config["max_batch_size"] or wanted, processes)
    if batching.global_size != wanted:
        warn(
            "batch_size_changed",
            f"The global batch size is {batching.global_size}, where the recipe {recipe.get('name')} has {wanted}.",
        )
    return {
        **config,
        "batch_size": batching.size,
        "global_batch_size": batching.global_size,
        "trainer": {**trainer, "accumulate_grad_batches": batching.accumulation},
    }


def build_training(
    config: Config, data: SegmentationData, model: LoadedModel, options: EvaluationOptions, processes: int, logs: str
) -> Training:
    """`config` is from `with_training_defaults`."""
    trainer = config["trainer"]
    batching = Batching(config["batch_size"], trainer["accumulate_grad_batches"], processes)
    loggers = {name: logger for name, logger in config.get("logger", {}).items() if logger}
    return Training(
        data,
        model,
        options,
        _build_recipe(config),
        plan_budget(trainer, batching, len(data.fitting_split("train").items)),
        recipe_name=config["recipe"].get("name", "custom"),
        sync_batchnorm=trainer["sync_batchnorm"],
        log_every_n_steps=trainer["log_every_n_steps"],
        checkpoint_minutes=config["checkpoint_minutes"],
        loggers=[build(logger, f"logger.{name}", save_dir=logs, name=name) for name, logger in loggers.items()],
    )
