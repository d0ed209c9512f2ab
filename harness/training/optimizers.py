"""The optimiser and its schedule."""

import inspect
import math
from typing import Any

import torch

from ..errors import UserError, did_you_mean
from .settings import Optimizer, Schedule


def rate_factor(schedule: Schedule, steps: int, step: int) -> float:
    """The share of the full learning rate at a step, counted from 0."""
    warmup = round(schedule.warmup * steps)
    if step < warmup:
        return (step + 1) / (warmup + 1)
    progress = min((step - warmup) / max(steps - warmup, 1), 1)
    if schedule.name == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    power = {"constant": 0, "linear": 1, "poly": schedule.power}[schedule.name]
    return (1 - progress) ** power


def optimizer_class(wanted: str) -> type[Any]:
    known = {
        name.lower(): member
        for name, member in vars(torch.optim).items()
        if inspect.isclass(member) and issubclass(member, torch.optim.Optimizer) and name != "Optimizer"
    }
    if wanted.lower() not in known:
        raise UserError(f"optimizer.name={wanted} is not in torch.optim.{did_you_mean(wanted, known)}")
    return known[wanted.lower()]


def build_optimizer(model: Any, options: Optimizer) -> torch.optim.Optimizer:
    """The first group is the head. The second, if there is one, is the backbone."""
    optimizer_type = optimizer_class(options.name)
    backbone = getattr(model, "backbone", None)
    backbone_ids = {id(parameter) for parameter in backbone.parameters()} if backbone is not None else set()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise UserError("The model has no parameter to train. Check freeze_backbone and the model's config.")
    in_head = [parameter for parameter in trained if id(parameter) not in backbone_ids]
    in_backbone = [parameter for parameter in trained if id(parameter) in backbone_ids]
    groups = [
        {"params": in_head, "lr": options.lr},
        {"params": in_backbone, "lr": options.lr * options.backbone_lr_factor},
    ]
    accepted = inspect.signature(optimizer_type).parameters
    offered = {name: getattr(options, name) for name in ("lr", "weight_decay", "momentum") if name in accepted}
    try:
        return optimizer_type([group for group in groups if group["params"]], **{**offered, **options.options})
    except (TypeError, ValueError) as error:
        raise UserError(f"The optimizer.* keys do not fit {optimizer_type.__name__}: {error}.") from error
