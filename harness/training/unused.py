"""The settings of a recipe that its other settings, or the model, leave without effect."""

import inspect
from dataclasses import replace

from torch import nn

from .optimizers import optimizer_class
from .settings import Recipe


def as_applied(recipe: Recipe, model: nn.Module) -> Recipe:
    """The recipe to record: a model without a backbone has one learning rate, whatever the factor."""
    if isinstance(getattr(model, "backbone", None), nn.Module):
        return recipe
    return replace(recipe, optimizer=replace(recipe.optimizer, backbone_lr_factor=1.0))


def unused_settings(recipe: Recipe, model: nn.Module) -> dict[str, str]:
    """Each such key, with the reason."""
    unused = {}
    optimizer = optimizer_class(recipe.optimizer.name)
    for name in ("weight_decay", "momentum"):
        if name not in inspect.signature(optimizer).parameters:
            unused[f"optimizer.{name}"] = f"{optimizer.__name__} takes no {name}"
    for name in recipe.optimizer.options.keys() & {"lr", "weight_decay", "momentum"}:
        overruled = "optimizer.options.lr" if name == "lr" else f"optimizer.{name}"
        unused[overruled] = f"optimizer.{name} and optimizer.options.{name} are both given"
    if not isinstance(getattr(model, "backbone", None), nn.Module):
        unused["optimizer.backbone_lr_factor"] = f"{type(model).__name__} has no `backbone` module"
    elif recipe.freeze_backbone and not recipe.lora.rank:
        unused["optimizer.backbone_lr_factor"] = "the backbone is frozen"
    if recipe.schedule.name != "poly":
        unused["schedule.power"] = "only schedule.name=poly has a power"
    if not recipe.loss.focal:
        unused["loss.focal_gamma"] = "loss.focal is 0"
    if not recipe.loss.cross_entropy:
        unused["loss.class_weights"] = "they weigh the cross-entropy, and loss.cross_entropy is 0"
    if not recipe.sampling.rare_classes:
        unused["sampling.temperature"] = "sampling.rare_classes is false"
    if not recipe.lora.rank:
        unused |= {f"lora.{name}": "lora.rank is not set" for name in vars(recipe.lora) if name != "rank"}
    return unused
