"""The semantic loss: a weighted sum of cross-entropy, Dice, focal and Lovász loss, and a user's own."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import UserError, count
from ...parts import Part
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
            f"loss.class_weights has {len(setting)} entries for {count(len(pixels), 'class')}. Give one weight per "
            "class."
        )
    return np.array(setting, np.float64)


def _move_plain_tensors(function: object, device: torch.device) -> None:
    """`Module.to` misses the tensors that are bound to a function, or kept as plain attributes."""
    holders = function.modules() if isinstance(function, nn.Module) else [function]
    for holder in holders:
        members = holder.keywords if isinstance(holder, partial) else getattr(holder, "__dict__", {})
        members.update({name: value.to(device) for name, value in members.items() if isinstance(value, Tensor)})


class UserLoss(nn.Module):
    """Calls a user's loss. One that states an `ignore_index` gets ignored pixels under that value."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.name, self.function = part.name, part.function
        stated = getattr(self.function, "ignore_index", part.arguments.get("ignore_index"))
        self.ignored = stated if isinstance(stated, int) else IGNORED
        # In torch's own losses, `weight` has a value for each output. A user's may mean anything by it.
        weight = part.arguments.get("weight") if part.name.startswith("torch.nn.") else None
        self.weight_count = len(weight) if isinstance(weight, list) else None

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        if self.weight_count is not None and self.weight_count != logits.shape[1]:
            raise UserError(
                f"loss.weight has {count(self.weight_count, 'value')}, but the loss gets "
                f"{count(logits.shape[1], 'output')}. Give one weight per class."
            )
        _move_plain_tensors(self.function, logits.device)
        loss = self.function(logits, target.masked_fill(target == IGNORED, self.ignored))
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            given = f"the shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise UserError(f"loss._target_={self.name} returned {given}. Return one number, as a tensor.")
        if logits.requires_grad and not loss.requires_grad:
            raise UserError(f"loss._target_={self.name} has no gradient. Compute it from the logits, without argmax.")
        return loss.reshape(())


class SemanticLoss(nn.Module):
    """`weights` has one entry per channel, and weighs the cross-entropy."""

    weights: Tensor

    def __init__(self, options: Loss, weights: Sequence[float]) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32), persistent=False)
        self.extra_terms: list[tuple[float, nn.Module]] = []
        if options.dice or options.focal or options.lovasz:
            from segmentation_models_pytorch import losses

            dice = losses.DiceLoss("multiclass", ignore_index=IGNORED)
            focal = losses.FocalLoss("multiclass", gamma=options.focal_gamma, ignore_index=IGNORED)
            lovasz = losses.LovaszLoss("multiclass", ignore_index=IGNORED)
            terms = [(options.dice, dice), (options.focal, focal), (options.lovasz, lovasz)]
            self.extra_terms = [(weight, term) for weight, term in terms if weight]
        self.user_loss = UserLoss(options.part) if options.part else None
        if self.user_loss is not None:
            self.extra_terms.append((1.0, self.user_loss))

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """A batch of only ignored pixels has a loss of 0, and still gives every parameter a gradient."""
        logits, weights = logits.float(), self.weights.float()
        scored = target != IGNORED
        if self.options.cross_entropy:
            # CUDA's own reduction is refused in deterministic mode.
            total = functional.cross_entropy(logits, target, weights, ignore_index=IGNORED, reduction="none").sum()
            total_weight = (weights[target.clamp_min(0)] * scored).sum()
            loss = self.options.cross_entropy * total / total_weight.clamp_min(1e-12)
        else:
            loss = 0 * logits.mean()
        if not self.extra_terms:
            return loss
        if scored.any():
            return loss + sum(weight * term(logits, target) for weight, term in self.extra_terms)
        return loss + 0 * sum(parameter.sum() for parameter in self.parameters())
