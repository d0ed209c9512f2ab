"""From samples to the tensors that a model takes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..errors import UserError, count


def normalise(image: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """A sample's image, (..., bands, H, W), as the model takes it, on the image's device. No-data becomes 0."""
    if len(mean) not in (1, image.shape[-3]):
        raise UserError(
            f"An image has {count(image.shape[-3], 'band')}, but the mean and std have {len(mean)} values. "
            "Give them one for each band."
        )
    constants = torch.tensor([tuple(mean), tuple(std)], dtype=torch.float32, device="cpu")
    shift, scale = constants.to(image.device, non_blocking=True)[..., None, None]
    normalised = image.to(torch.float32, copy=True).div_(255).sub_(shift).div_(scale)
    return normalised.nan_to_num_() if image.is_floating_point() else normalised


def stack_padded(tensors: Sequence[Tensor], fill: int) -> Tensor:
    """Pad at the bottom and the right to the largest height and width."""
    height = max(tensor.shape[-2] for tensor in tensors)
    width = max(tensor.shape[-1] for tensor in tensors)
    paddings = [(0, width - tensor.shape[-1], 0, height - tensor.shape[-2]) for tensor in tensors]
    return torch.stack(
        [functional.pad(tensor, padding, value=fill) for tensor, padding in zip(tensors, paddings, strict=True)]
    )
