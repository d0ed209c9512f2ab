"""What a task's training minimises."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..data.sample import Sample
from ..errors import UserError, require_between, require_choice


@dataclass(frozen=True)
class Loss:
    """The `loss.*` keys: the weight of each term in the sum."""

    cross_entropy: float = 1.0
    dice: float = 0.0
    focal: float = 0.0
    focal_gamma: float = 2.0
    class_weights: str | Sequence[float] = "none"

    def __post_init__(self) -> None:
        for key in ("cross_entropy", "dice", "focal", "focal_gamma"):
            require_between(f"loss.{key}", getattr(self, key), 0, 1e6)
        if self.cross_entropy + self.dice + self.focal == 0:
            raise UserError("Every loss has the weight 0. Set loss.cross_entropy, loss.dice or loss.focal.")
        if isinstance(self.class_weights, list | tuple):
            for weight in self.class_weights:
                require_between("loss.class_weights", weight, 0, 1e9)
        else:
            require_choice("loss.class_weights", self.class_weights, ["none", "inverse_sqrt"])


class Objective(nn.Module):
    def forward(self, model: Any, batch: Sequence[Sample]) -> Tensor:
        """The loss of a batch of augmented samples."""
        raise NotImplementedError
