"""How to train: the config's keys, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import UserError, require_between, require_choice, require_whole


def _pair(key: str, value: Any, example: str) -> None:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise UserError(f"{key}={value} must be two numbers, as in {key}={example}.")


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

    def __post_init__(self) -> None:
        for key in ("lr", "weight_decay", "momentum", "backbone_lr_factor"):
            require_between(f"optimizer.{key}", getattr(self, key), 0, 1e6)


@dataclass(frozen=True)
class Schedule:
    name: str = "constant"
    power: float = 0.9
    warmup: float = 0.0
    """The share of the steps over which the rate rises, so that it rescales with them."""

    def __post_init__(self) -> None:
        require_choice("schedule.name", self.name, ["constant", "linear", "poly", "cosine"])
        require_between("schedule.power", self.power, 0, 100)
        require_between("schedule.warmup", self.warmup, 0, 0.99)


@dataclass(frozen=True)
class Loss:
    """The weight of each term in the sum."""

    cross_entropy: float = 1.0
    dice: float = 0.0
    focal: float = 0.0
    focal_gamma: float = 2.0
    class_weights: str | Sequence[float] = "none"

    def __post_init__(self) -> None:
        for key in ("cross_entropy", "dice", "focal", "focal_gamma"):
            require_between(f"loss.{key}", getattr(self, key), 0, 1e6)
        if not self.cross_entropy + self.dice + self.focal:
            raise UserError("Every loss has the weight 0. Set loss.cross_entropy, loss.dice or loss.focal.")
        if not isinstance(self.class_weights, list | tuple):
            require_choice("loss.class_weights", self.class_weights, ["none", "inverse_sqrt"])
        for weight in [] if isinstance(self.class_weights, str) else self.class_weights:
            require_between("loss.class_weights", weight, 0, 1e9)


@dataclass(frozen=True)
class Augment:
    """Applied in this order. `false` switches off what a recipe has on."""

    resize: Sequence[int] | None = None
    scale: Sequence[float] | None = None
    rotation: float = 0.0
    crop: int | None = None
    flip: bool = False
    vertical_flip: bool = False
    colour: float = 0.0

    def __post_init__(self) -> None:
        if self.resize:
            _pair("augment.resize", self.resize, "[512,1024]")
            for side in self.resize:
                require_whole("augment.resize", side)
        if self.scale:
            _pair("augment.scale", self.scale, "[0.5,2]")
            require_between("augment.scale", self.scale[0], 0.01, 8)
            require_between("augment.scale", self.scale[1], self.scale[0], 8)
        if self.crop:
            require_whole("augment.crop", self.crop)
        require_between("augment.rotation", self.rotation or 0, 0, 180)
        require_between("augment.colour", self.colour or 0, 0, 1)


@dataclass(frozen=True)
class Sampling:
    rare_classes: bool = False
    temperature: float = 0.1

    def __post_init__(self) -> None:
        require_choice("sampling.rare_classes", self.rare_classes, [False, True])
        require_between("sampling.temperature", self.temperature, 1e-4, 1e4)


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
