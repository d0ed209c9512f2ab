"""The settings of a recipe that its other settings, or the model, leave without effect."""

from dataclasses import replace

from torch import nn

from ..parts import parameter_names
from .adapt import network_name
from .optimizers import optimizer_target
from .settings import Recipe


def as_applied(recipe: Recipe, model: nn.Module) -> Recipe:
    """The recipe to record: a model without a backbone has one learning rate, whatever the factor."""
    if isinstance(getattr(model, "backbone", None), nn.Module):
        return recipe
    return replace(recipe, optimizer=replace(recipe.optimizer, backbone_lr_factor=1.0))


def unused_settings(recipe: Recipe, model: nn.Module) -> dict[str, str]:
    """Each such key, with the reason."""
    unused = {}
    optimizer = optimizer_target(recipe.optimizer)
    for name in ("weight_decay", "momentum"):
        if name not in parameter_names(optimizer):
            unused[f"optimizer.{name}"] = f"{getattr(optimizer, '__name__', 'the optimiser')} takes no {name}"
    for name in recipe.optimizer.options.keys() & {"lr", "weight_decay", "momentum"}:
        overruled = "optimizer.options.lr" if name == "lr" else f"optimizer.{name}"
        unused[overruled] = f"optimizer.{name} and optimizer.options.{name} are both given"
    if not isinstance(getattr(model, "backbone", None), nn.Module):
        unused["optimizer.backbone_lr_factor"] = f"{network_name(model)} has no `backbone` module"
    elif recipe.freeze_backbone and not recipe.lora.rank:
        unused["optimizer.backbone_lr_factor"] = "the backbone is frozen"
    if recipe.schedule.name != "poly":
        unused["schedule.power"] = "only schedule.name=poly has a power"
    if not recipe.loss.focal:
        unused["loss.focal_gamma"] = "loss.focal is 0"
    if not recipe.loss.cross_entropy:
        unused["loss.class_weights"] = "class weights apply to the cross-entropy, and loss.cross_entropy is 0"
    if not recipe.sampling.rare_classes:
        unused["sampling.temperature"] = "sampling.rare_classes is false"
    if not recipe.lora.rank:
        unused |= {f"lora.{name}": "lora.rank is not set" for name in vars(recipe.lora) if name != "rank"}
    if recipe.optimizer.part:
        unused["optimizer.name"] = "optimizer._target_ names the optimiser"
    if recipe.schedule.part:
        keys = ["schedule.name", "schedule.power", "schedule.warmup"]
        unused |= dict.fromkeys(keys, "schedule._target_ replaces the built-in learning-rate schedule")
    parts = [section.part for section in (recipe.optimizer, recipe.schedule, recipe.loss) if section.part]
    passed_on = {f"{part.key}.{name}" for part in parts for name in part.arguments}
    return {key: reason for key, reason in unused.items() if key not in passed_on}
