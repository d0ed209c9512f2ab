"""What an image looks like, and whether its mask's outlines follow it, in a few plain numbers."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIGNATURE_SIDE = 32
_OUTLINE_SIDE = 256


def _neighbours(values: Tensor) -> tuple[Tensor, Tensor]:
    """The two values of each pair of horizontal or vertical neighbours in (..., H, W), as two (..., pairs) tensors."""
    first = torch.cat([values[..., :, :-1].flatten(-2), values[..., :-1, :].flatten(-2)], dim=-1)
    second = torch.cat([values[..., :, 1:].flatten(-2), values[..., 1:, :].flatten(-2)], dim=-1)
    return first, second


def _neighbour_differences(values: Tensor) -> Tensor:
    first, second = _neighbours(values)
    return (first - second).abs()


def colour(image: Tensor, labelled: Tensor) -> dict[str, float]:
    """Colour statistics of a (3, H, W) image, in grey levels. Only labelled pixels count, since no-data is black."""
    pixels = image.flatten(1).float()
    weights = labelled.flatten().float() / labelled.sum()
    red, green, blue = (pixels * weights).sum(dim=1)
    brightness = (red + green + blue) / 3
    grey = (pixels[0] + pixels[1] + pixels[2]) / 3
    both_labelled = torch.logical_and(*_neighbours(labelled))
    measures = {
        "brightness": brightness,
        "red minus green": red - green,
        "blue minus green": blue - green,
        "contrast": ((grey - brightness).square() * weights).sum().sqrt(),
        "sharpness": (_neighbour_differences(grey.view(labelled.shape)) * both_labelled).sum() / both_labelled.sum(),
    }
    # One transfer from the device for all of them.
    return dict(zip(measures, torch.stack(list(measures.values())).tolist(), strict=True))


def outline_contrast(image: Tensor, truth: Tensor, void: int) -> float:
    """The image's change across the mask's outlines, over its change anywhere. About 1 for another image's mask."""
    stride = min(math.ceil(max(truth.shape) / _OUTLINE_SIDE), *truth.shape)
    small_image = functional.avg_pool2d(image.float(), stride)
    _, height, width = small_image.shape
    small_truth = truth[stride // 2 :: stride, stride // 2 :: stride][:height, :width]
    label, neighbour_label = _neighbours(small_truth)
    change = _neighbour_differences(small_image).sum(dim=0)
    both_labelled = (label != void) & (neighbour_label != void)
    on_outline = both_labelled & (label != neighbour_label)
    return float(change[on_outline].mean() / change[both_labelled].mean())


def signature(image: Tensor) -> np.ndarray:
    """A square thumbnail of where the image is lighter or darker than its surroundings.

    It serves to find near-duplicates, since it survives recompression, resizing and tinting.
    """
    # On the host, as MPS pools only between sizes that divide.
    small = functional.adaptive_avg_pool2d(image.float().mean(dim=0, keepdim=True).cpu(), SIGNATURE_SIDE)
    detail = (small - functional.avg_pool2d(small, 3, stride=1, padding=1, count_include_pad=False))[0]
    # Nearly a sign, so that one strong edge, as of a no-data border, cannot outweigh the rest.
    return (detail / (detail.abs() + 0.5)).numpy()
