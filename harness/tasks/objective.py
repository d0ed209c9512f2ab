"""What a task's training minimises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..data.sample import Sample
from ..errors import UserError, require_between, require_choice
from ..parts import Part


@dataclass(frozen=True)
class Loss:
    """The `loss.*` keys: the weight of each term in the sum."""

    cross_entropy: float = 1.0
    dice: float = 0.0
    focal: float = 0.0
    focal_gamma: float = 2.0
    class_weights: str | Sequence[float] = "none"
    lovasz: float = 0.0
    aux_weight: float | None = None
    """Of each auxiliary output's loss. None is 0.4."""
    part: Part | None = None
    """The user's loss, a further term with the weight 1."""

    def __post_init__(self) -> None:
        for key in ("cross_entropy", "dice", "focal", "focal_gamma", "lovasz"):
            require_between(f"loss.{key}", getattr(self, key), 0, 1e6)
        if self.aux_weight is not None:
            require_between("loss.aux_weight", self.aux_weight, 0, 1e6)
        if self.cross_entropy + self.dice + self.focal + self.lovasz == 0 and self.part is None:
            raise UserError(
                "Every loss has the weight 0. Set loss.cross_entropy, loss.dice, loss.focal or loss.lovasz."
            )
        if isinstance(self.class_weights, list | tuple):
            for weight in self.class_weights:
                require_between("loss.class_weights", weight, 0, 1e9)
        else:
            require_choice("loss.class_weights", self.class_weights, ["none", "inverse_sqrt"])


class Objective(nn.Module):
    observed: Mapping[str, Any] = {}
    """What only training itself tells, such as the number of auxiliary outputs. It is recorded with `loss.*`."""

    def forward(self, model: Any, batch: Sequence[Sample]) -> Tensor:
        """The loss of a batch of augmented samples."""
        raise NotImplementedError
