"""How to train: the config's keys, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from ..data.augment import Augment
from ..data.sampling import Sampling
from ..errors import UserError, require_between, require_choice, require_whole
from ..parts import Part
from ..tasks.objective import Loss


@dataclass(frozen=True)
class Optimizer:
    name: str = "AdamW"
    """A class of `torch.optim`."""
    lr: float = 1e-4
    weight_decay: float = 0.0
    momentum: float = 0.9
    """Passed only to an optimiser that takes it."""
    backbone_lr_factor: float = 1.0
    options: Mapping[str, Any] = field(default_factory=dict)
    part: Part | None = None
    """The user's class, in place of `name`."""

    def __post_init__(self) -> None:
        for key in ("lr", "weight_decay", "momentum", "backbone_lr_factor"):
            require_between(f"optimizer.{key}", getattr(self, key), 0, 1e6)


@dataclass(frozen=True)
class Schedule:
    name: str = "constant"
    power: float = 0.9
    warmup: float = 0.0
    """The share of the steps over which the learning rate rises, so that it rescales with them."""
    part: Part | None = None
    """The user's schedule, in place of all the above."""

    def __post_init__(self) -> None:
        require_choice("schedule.name", self.name, ["constant", "linear", "poly", "cosine"])
        require_between("schedule.power", self.power, 0, 100)
        require_between("schedule.warmup", self.warmup, 0, 0.99)


@dataclass(frozen=True)
class Lora:
    rank: int | None = None
    alpha: float | None = None
    """None is the rank."""
    dropout: float | None = None
    """On the input of each adapter. None is 0."""
    bias: str | None = None
    """The backbone's biases that are trained, as peft names them. None is `none`."""

    def __post_init__(self) -> None:
        if self.rank is not None:
            require_whole("lora.rank", self.rank)
        if self.alpha is not None:
            require_between("lora.alpha", self.alpha, 0, 1e6)
        if self.dropout is not None:
            require_between("lora.dropout", self.dropout, 0, 0.99)
        if self.bias is not None:
            require_choice("lora.bias", self.bias, ["none", "lora_only", "all"])


@dataclass(frozen=True)
class Ema:
    decay: float | None = None
    """The share of the moving average that each step keeps. None is no average."""

    def __post_init__(self) -> None:
        if self.decay is not None:
            require_between("ema.decay", self.decay, 0, 1)
            if self.decay == 1:
                raise UserError(
                    "ema.decay=1 would keep the first step's weights forever. Use a lower value, such as 0.999."
                )


@dataclass(frozen=True)
class Recipe:
    """All that decides the weights, besides the data, the start and the `Budget`."""

    seed: int = 0
    optimizer: Optimizer = field(default_factory=Optimizer)
    schedule: Schedule = field(default_factory=Schedule)
    loss: Loss = field(default_factory=Loss)
    augment: Augment = field(default_factory=Augment)
    sampling: Sampling = field(default_factory=Sampling)
    freeze_backbone: bool = False
    lora: Lora = field(default_factory=Lora)
    gradient_clip_val: float | None = None
    select_by: str | None = None
    """The validation score that chooses the checkpoint. None is the task's headline."""
    ema: Ema = field(default_factory=Ema)
    callbacks: Mapping[str, Part] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        """As plain data, for the results and for telling whether a run can be resumed.

        Keys that came after the first release are left out while they have their defaults, so that its runs resume.
        """
        settings = {key: _describe(value) if is_dataclass(value) else value for key, value in vars(self).items()}
        settings["callbacks"] = {name: part.describe() for name, part in self.callbacks.items()}
        if self.schedule.part:
            settings["schedule"] = self.schedule.part.describe()
        if part := self.optimizer.part:
            not_taken = [name for name in ("weight_decay", "momentum") if not part.takes(name)]
            for name in {"name", *not_taken} - part.arguments.keys():
                del settings["optimizer"][name]
        if not settings["loss"]["lovasz"]:
            del settings["loss"]["lovasz"]
        if settings["loss"]["aux_weight"] is None:
            del settings["loss"]["aux_weight"]
        if self.ema.decay is None:
            del settings["ema"]
        if not self.callbacks:
            del settings["callbacks"]
        return settings


def _describe(section: Any) -> dict[str, Any]:
    values = dict(vars(section))
    part = values.pop("part", None)
    return {**values, **part.describe()} if part else values
