"""From the training keys of a config, and its recipe, to the settings of a training run."""

from collections.abc import Mapping
from typing import Any

from ..engine.plan import Evaluation
from ..errors import UserError
from ..notices import warn
from ..training import settings
from ..training.budget import plan_batching, plan_budget
from ..training.fit import Training
from .build import build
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


def build_training(config: Config, evaluation: Evaluation, processes: int, logs: str) -> Training:
    """Fills the recipe into `config`."""
    data, model, trainer = evaluation.data, evaluation.model, config["trainer"]
    if config["recipe"].get("name") == "auto":
        config["recipe"] = shipped_config("recipe", default_recipe(data.name, data.task, model.name, model.family))
    recipe = config["recipe"]
    _apply_recipe(config, recipe)
    given = {key: config[key] for key in ("batch_size", "global_batch_size")}
    given["accumulate_grad_batches"] = trainer["accumulate_grad_batches"]
    wanted = recipe.get("global_batch_size", 8)
    batching = plan_batching(given, wanted, config["max_batch_size"] or wanted, processes)
    if batching.global_size != wanted:
        warn(f"The global batch size is {batching.global_size}, where the recipe {recipe.get('name')} has {wanted}.")
    config |= {"batch_size": batching.size, "global_batch_size": batching.global_size}
    trainer["accumulate_grad_batches"] = batching.accumulation
    sections = {
        "optimizer": settings.Optimizer,
        "schedule": settings.Schedule,
        "loss": settings.Loss,
        "augment": settings.Augment,
        "sampling": settings.Sampling,
        "lora": settings.Lora,
    }
    return Training(
        evaluation,
        settings.Recipe(
            **{key: _section(kind, config, key) for key, kind in sections.items()},
            **{key: config[key] for key in ("seed", "freeze_backbone", "select_by")},
            gradient_clip_val=trainer["gradient_clip_val"],
        ),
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
