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
    return (1 - progress) ** {"constant": 0, "linear": 1, "poly": schedule.power}[schedule.name]


def optimizer_class(wanted: str) -> type[Any]:
    known = {
        name.lower(): kind
        for name, kind in vars(torch.optim).items()
        if inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer"
    }
    if wanted.lower() not in known:
        raise UserError(f"optimizer.name={wanted} is not in torch.optim.{did_you_mean(wanted, known)}")
    return known[wanted.lower()]


def build_optimizer(model: Any, options: Optimizer) -> torch.optim.Optimizer:
    """The first group is the head. The second, if there is one, is the backbone."""
    kind = optimizer_class(options.name)
    backbone = getattr(model, "backbone", None)
    shared = {id(parameter) for parameter in backbone.parameters()} if backbone is not None else set()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise UserError("The model has no parameter to train. Check freeze_backbone and the model's config.")
    groups = [
        {"params": [p for p in trained if id(p) not in shared], "lr": options.lr},
        {"params": [p for p in trained if id(p) in shared], "lr": options.lr * options.backbone_lr_factor},
    ]
    takes = inspect.signature(kind).parameters
    offered = {name: getattr(options, name) for name in ("lr", "weight_decay", "momentum") if name in takes}
    try:
        return kind([group for group in groups if group["params"]], **{**offered, **options.options})
    except (TypeError, ValueError) as error:
        raise UserError(f"The optimizer.* keys do not fit {kind.__name__}: {error}.") from error
