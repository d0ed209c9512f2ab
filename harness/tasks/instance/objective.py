"""The training objective of an instance model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...data.instances import InstanceData
from ...data.sample import Sample
from ..objective import Objective


class InstanceObjective(Objective):
    """The model's own loss. Its outputs are the dataset's classes, in their order."""

    def __init__(self, data: InstanceData) -> None:
        super().__init__()
        self.data = data

    def forward(self, model: Any, batch: Sequence[Sample]) -> Tensor:
        images, targets = self.data.as_tensors(batch, model.mean, model.std)
        # Lightning's `64-true` and the like change the default type.
        dtype = torch.get_default_dtype()
        targets = [{**target, "boxes": target["boxes"].to(dtype)} for target in targets]
        return model.loss([image.to(dtype) for image in images], targets)
