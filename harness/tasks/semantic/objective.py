"""The training objective of a semantic model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...contract import output_names
from ...data.base import SegmentationData
from ...data.sample import Sample
from ...errors import UserError
from ...inference.channels import match_outputs
from ...log import warn
from ..objective import Loss, Objective
from .losses import IGNORED, SemanticLoss, class_weights

_AUX_WEIGHT = 0.4
"""That of PSPNet, and of most work since."""


def split_outputs(output: Any) -> tuple[Tensor, list[Tensor]]:
    """The main and the auxiliary logits in what a model returns in training mode."""
    outputs = [output]
    if isinstance(output, Mapping):
        main = [output[key] for key in ("out", "logits") if key in output]
        if not main:
            raise UserError(f"In training, the model returned the keys {list(output)}. Put its logits under `out`.")
        outputs = [main[0], *(value for key, value in output.items() if str(key).startswith("aux"))]
    elif isinstance(output, list | tuple):
        outputs = list(output)
    flat = [each for value in outputs for each in (value if isinstance(value, list | tuple) else [value])]
    flat = [each for each in flat if each is not None]
    for each in flat or [None]:
        if not isinstance(each, Tensor) or each.ndim != 4 or each.shape[:2] != flat[0].shape[:2]:
            given = f"the shape {tuple(each.shape)}" if isinstance(each, Tensor) else f"a {type(each).__name__}"
            raise UserError(
                f"In training, an output of the model is {given}. The main and each auxiliary output must be logits "
                "of shape (batch, classes, height, width). Return no others, or a dict with `out` and `aux`."
            )
    return flat[0], flat[1:]


class SemanticObjective(Objective):
    """`pixels` counts each class's pixels in the training split."""

    channel_of_class: Tensor

    def __init__(self, model: Any, data: SegmentationData, options: Loss, pixels: np.ndarray) -> None:
        super().__init__()
        if callable(getattr(model, "loss", None)):
            warn(
                "no_effect",
                f"{type(model).__name__}.loss has no effect: a semantic model is trained with the loss that the keys "
                "under loss describe. Name your own with +loss._target_.",
            )
        self.data, self.aux_weight = data, options.aux_weight
        self._has_run = False
        self.channels = match_outputs(output_names(model), data.mapping_to_scored)
        # The last entry of both lists is for ignored pixels.
        channel_of_class = [*map(self.channels.classes.index, range(len(data.scored_labels))), IGNORED]
        weights = [*class_weights(options.class_weights, pixels).tolist(), 0.0]
        self.register_buffer("channel_of_class", torch.tensor(channel_of_class), persistent=False)
        self.loss = SemanticLoss(options, [weights[index] for index in self.channels.classes])

    def forward(self, model: Any, batch: Sequence[Sample]) -> Tensor:
        images, classes = self.data.as_tensors(batch, model.mean, model.std)
        target = self.channel_of_class[classes]
        logits, auxiliary = split_outputs(model(images.to(torch.get_default_dtype())))
        loss = self._loss_of(logits, target)
        if auxiliary:
            weight = _AUX_WEIGHT if self.aux_weight is None else self.aux_weight
            self.observed = {"aux_outputs": len(auxiliary), "aux_weight": weight}
            loss = loss + weight * sum(self._loss_of(each, target) for each in auxiliary)
        elif self.aux_weight is not None and not self._has_run:
            warn("no_effect", f"loss.aux_weight has no effect: {type(model).__name__} returns no auxiliary output.")
        self._has_run = True
        return loss

    def _loss_of(self, logits: Tensor, target: Tensor) -> Tensor:
        logits = self.channels.select(logits)
        if logits.shape[-2:] != target.shape[-2:]:
            logits = functional.interpolate(logits, target.shape[-2:], mode="bilinear", align_corners=False)
        return self.loss(logits, target)
