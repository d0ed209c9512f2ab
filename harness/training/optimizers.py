"""The optimiser and its schedule."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from ..errors import UserError, did_you_mean
from ..parts import Part, parameter_names
from .selection import ValidationScores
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


def with_run_length(part: Part, steps: int, scores: ValidationScores) -> Part:
    """A user's schedule is offered the run's length, under its usual names, and the direction of `select_by`."""
    if "_args_" in part.arguments:
        return part
    if isinstance(part.target, type) and issubclass(part.target, ReduceLROnPlateau):
        mode = scores.modes[f"val/{scores.select_by}"]
        if part.arguments.get("mode", mode) != mode:
            raise UserError(f"{part.name} monitors the validation {scores.select_by}. Use schedule.mode={mode}.")
        return part.offered(mode=mode)
    if "steps_per_epoch" in part.arguments:
        return part
    return part.offered(**dict.fromkeys(["total_steps", "T_max", "total_iters", "num_training_steps"], steps))


def build_schedule(optimizer: torch.optim.Optimizer, options: Schedule, steps: int) -> Any:
    if options.part is None:
        return LambdaLR(optimizer, lambda step: rate_factor(options, steps, step))
    schedule = options.part.build(optimizer)
    if not isinstance(schedule, LRScheduler | ReduceLROnPlateau):
        raise UserError(
            f"schedule._target_={options.part.name} gives a {type(schedule).__name__}. Derive it from "
            "torch.optim.lr_scheduler.LRScheduler, or return a LambdaLR from a function of the optimiser."
        )
    return schedule


def optimizer_target(options: Optimizer) -> Callable[..., Any]:
    return options.part.target if options.part else optimizer_class(options.name)


def optimizer_class(wanted: str) -> type[Any]:
    known = {
        name.lower(): member
        for name, member in vars(torch.optim).items()
        if inspect.isclass(member) and issubclass(member, torch.optim.Optimizer) and name != "Optimizer"
    }
    if wanted.lower() not in known:
        raise UserError(f"optimizer.name={wanted} is not in torch.optim.{did_you_mean(wanted, known)}")
    return known[wanted.lower()]


def build_optimizer(model: Any, options: Optimizer, of_loss: Iterable[nn.Parameter] = ()) -> torch.optim.Optimizer:
    """The first group is the head, with the parameters `of_loss`. The second, if there is one, is the backbone."""
    target = optimizer_target(options)
    backbone = getattr(model, "backbone", None)
    backbone_ids = {id(parameter) for parameter in backbone.parameters()} if backbone is not None else set()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise UserError("The model has no parameter to train. Check freeze_backbone and the model's config.")
    in_head = [parameter for parameter in trained if id(parameter) not in backbone_ids]
    in_head += [parameter for parameter in of_loss if parameter.requires_grad]
    in_backbone = [parameter for parameter in trained if id(parameter) in backbone_ids]
    groups = [
        {"params": in_head, "lr": options.lr},
        {"params": in_backbone, "lr": options.lr * options.backbone_lr_factor},
    ]
    groups = [group for group in groups if group["params"]]
    accepted = parameter_names(target)
    arguments: dict[str, Any] = {
        name: getattr(options, name) for name in ("lr", "weight_decay", "momentum") if name in accepted
    }
    arguments |= options.options
    if options.part is None:
        try:
            return target(groups, **arguments)
        except (TypeError, ValueError) as error:
            raise UserError(f"The optimizer.* keys do not fit {target.__name__}: {error}.") from error
    optimizer = replace(options.part, arguments={**arguments, **options.part.arguments}).build(groups)
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UserError(
            f"optimizer._target_={options.part.name} gives a {type(optimizer).__name__}. Name a "
            "torch.optim.Optimizer, or a function that makes one from the parameter groups."
        )
    return optimizer
