"""The semantic loss: a weighted sum of cross-entropy, Dice and focal loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import UserError, count
from ..objective import Loss

IGNORED = -100
_PIXEL_FLOOR = 2e6
"""Keeps the rarest classes' weights bounded. The value is the Coralscapes authors'."""


def class_weights(setting: str | Sequence[float], pixels: np.ndarray) -> np.ndarray:
    """One weight per class. `setting` is `loss.class_weights`, and `pixels` the training pixels of each class."""
    if isinstance(setting, str):
        weights = np.ones(len(pixels)) if setting == "none" else 1 / np.sqrt(pixels + _PIXEL_FLOOR)
        return weights / weights.mean()
    if len(setting) != len(pixels):
        raise UserError(
            f"loss.class_weights has {len(setting)} entries for {count(len(pixels), 'class')}. Give one each."
        )
    return np.array(setting, np.float64)


class SemanticLoss(nn.Module):
    """`weights` has one entry per channel, and weighs the cross-entropy."""

    weights: Tensor

    def __init__(self, options: Loss, weights: Sequence[float]) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32), persistent=False)
        self.extra_terms: list[tuple[float, nn.Module]] = []
        if options.dice or options.focal:
            from segmentation_models_pytorch import losses

            dice = losses.DiceLoss("multiclass", ignore_index=IGNORED)
            focal = losses.FocalLoss("multiclass", gamma=options.focal_gamma, ignore_index=IGNORED)
            terms = [(options.dice, dice), (options.focal, focal)]
            self.extra_terms = [(weight, term) for weight, term in terms if weight]

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """A batch of only ignored pixels has a loss of 0, and still gives every parameter a gradient."""
        logits, weights = logits.float(), self.weights.float()
        scored = target != IGNORED
        # CUDA's own reduction is refused in deterministic mode.
        total = functional.cross_entropy(logits, target, weights, ignore_index=IGNORED, reduction="none").sum()
        total_weight = (weights[target.clamp_min(0)] * scored).sum()
        loss = self.options.cross_entropy * total / total_weight.clamp_min(1e-12)
        if self.extra_terms and scored.any():
            loss = loss + sum(weight * term(logits, target) for weight, term in self.extra_terms)
        return loss
