"""The training objective of a semantic model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...contract import output_names
from ...data.base import SegmentationData
from ...data.sample import Sample
from ...inference.channels import match_channels
from ...log import warn
from ..objective import Loss, Objective
from .losses import IGNORED, SemanticLoss, class_weights


class SemanticObjective(Objective):
    """`pixels` counts each class's pixels in the training split."""

    channel_of_class: Tensor

    def __init__(self, model: Any, data: SegmentationData, options: Loss, pixels: np.ndarray) -> None:
        super().__init__()
        if callable(getattr(model, "loss", None)):
            warn(
                "no_effect",
                f"{type(model).__name__}.loss has no effect: a semantic model is trained with the loss that the keys "
                "loss.cross_entropy, loss.dice and loss.focal describe.",
            )
        self.data = data
        self.channels = match_channels(output_names(model), data.labels)
        # The last entry of both lists is for ignored pixels.
        channel_of_class = [*map(self.channels.classes.index, range(len(data.labels))), IGNORED]
        weights = [*class_weights(options.class_weights, pixels).tolist(), 0.0]
        self.register_buffer("channel_of_class", torch.tensor(channel_of_class), persistent=False)
        self.loss = SemanticLoss(options, [weights[index] for index in self.channels.classes])

    def forward(self, model: Any, batch: Sequence[Sample]) -> Tensor:
        images, classes = self.data.as_tensors(batch, model.mean, model.std)
        target = self.channel_of_class[classes]
        logits = model(images.to(torch.get_default_dtype()))
        if len(self.channels.kept) < self.channels.total:
            logits = logits[:, list(self.channels.kept)]
        if logits.shape[-2:] != target.shape[-2:]:
            logits = functional.interpolate(logits, target.shape[-2:], mode="bilinear", align_corners=False)
        return self.loss(logits, target)
