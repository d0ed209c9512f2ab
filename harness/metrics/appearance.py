"""What an image looks like, and whether its mask's outlines follow it, in a few plain numbers."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIGNATURE_SIDE = 32
_OUTLINE_SIDE = 256


def _steps(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's and its right or lower neighbour's value, as two arrays (..., pairs)."""
    first = torch.cat([values[..., :, :-1].flatten(-2), values[..., :-1, :].flatten(-2)], dim=-1)
    return first, torch.cat([values[..., :, 1:].flatten(-2), values[..., 1:, :].flatten(-2)], dim=-1)


def colour(image: Tensor, labelled: Tensor) -> dict[str, float]:
    """In grey levels, over the labelled pixels, since no-data is black."""
    pixels, weights = image.flatten(1).float(), labelled.flatten().float() / labelled.sum()
    red, green, blue = (pixels * weights).sum(dim=1)
    grey, brightness = (pixels[0] + pixels[1] + pixels[2]) / 3, (red + green + blue) / 3
    both = torch.logical_and(*_steps(labelled))
    measures = {
        "brightness": brightness,
        "red minus green": red - green,
        "blue minus green": blue - green,
        "contrast": ((grey - brightness).square() * weights).sum().sqrt(),
        "sharpness": (torch.sub(*_steps(grey.view(labelled.shape))).abs() * both).sum() / both.sum(),
    }
    return dict(zip(measures, torch.stack(list(measures.values())).tolist(), strict=True))


def outline_contrast(image: Tensor, truth: Tensor, void: int) -> float:
    """The image's change across the mask's outlines, over its change anywhere. About 1 for another image's mask."""
    step = min(-(-max(truth.shape) // _OUTLINE_SIDE), *truth.shape)
    pixels = functional.avg_pool2d(image.float(), step)
    first, second = _steps(truth[step // 2 :: step, step // 2 :: step][: pixels.shape[1], : pixels.shape[2]])
    change, labelled = torch.sub(*_steps(pixels)).abs().sum(dim=0), (first != void) & (second != void)
    return float(change[labelled & (first != second)].mean() / change[labelled].mean())


def signature(image: Tensor) -> np.ndarray:
    """Where a thumbnail is lighter or darker than its surroundings, which resaving, resizing and tinting keep."""
    # On the host, as MPS pools only between sizes that divide.
    small = functional.adaptive_avg_pool2d(image.float().mean(dim=0, keepdim=True).cpu(), SIGNATURE_SIDE)
    detail = (small - functional.avg_pool2d(small, 3, stride=1, padding=1, count_include_pad=False))[0]
    # Nearly a sign, so that one strong edge, as of a no-data border, cannot outweigh the rest.
    return (detail / (detail.abs() + 0.5)).numpy()
