"""From samples to the tensors that a model takes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def normalise(image: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """uint8 (..., 3, H, W) to what the model takes, on the image's device."""
    constants = torch.tensor([tuple(mean), tuple(std)], dtype=torch.float32, device="cpu")
    shift, scale = constants.to(image.device, non_blocking=True)[..., None, None]
    return image.to(torch.float32, copy=True).div_(255).sub_(shift).div_(scale)


def stack_padded(tensors: Sequence[Tensor], fill: int) -> Tensor:
    """Pad at the bottom and the right to the largest height and width."""
    height = max(tensor.shape[-2] for tensor in tensors)
    width = max(tensor.shape[-1] for tensor in tensors)
    paddings = [(0, width - tensor.shape[-1], 0, height - tensor.shape[-2]) for tensor in tensors]
    return torch.stack(
        [functional.pad(tensor, padding, value=fill) for tensor, padding in zip(tensors, paddings, strict=True)]
    )
