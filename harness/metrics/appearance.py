"""What an image looks like, and whether its mask's outlines follow it, in a few plain numbers."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIGNATURE_SIDE = 32
_OUTLINE_SIDE = 256
# Deep bands are measured in 64ths of a grey level, up to three times white, whose squares add up within int64.
_FINE_STEPS, _FINE_RANGE = 64, 3 * 255


def _neighbours(values: Tensor) -> tuple[Tensor, Tensor]:
    """The two values of each pair of horizontal or vertical neighbours in (..., H, W), as two (..., pairs) tensors."""
    first = torch.cat([values[..., :, :-1].flatten(-2), values[..., :-1, :].flatten(-2)], dim=-1)
    second = torch.cat([values[..., :, 1:].flatten(-2), values[..., 1:, :].flatten(-2)], dim=-1)
    return first, second


def _neighbour_differences(values: Tensor) -> Tensor:
    first, second = _neighbours(values)
    return (first - second).abs()


def colour(image: Tensor, labelled: Tensor) -> dict[str, float]:
    """Colour statistics of a (3, H, W) image, in grey levels. Only labelled pixels count, since no-data is black.

    The sums are of whole numbers, so every device gives the same result. It is NaN where no pixel counts.
    """
    if image.is_floating_point():
        unit, levels = _FINE_STEPS, (image.clamp(-_FINE_RANGE, _FINE_RANGE) * _FINE_STEPS).round().long()
    else:
        unit, levels = 1, image.int()
    channels = levels * labelled
    triple_grey = channels[0] + channels[1] + channels[2]
    both_labelled = torch.logical_and(*_neighbours(labelled))
    steps = _neighbour_differences(triple_grey) * both_labelled
    summands = [*channels, triple_grey.square(), steps, labelled, both_labelled]
    # One transfer from the device for all of them.
    red, green, blue, squares, step_sum, pixels, pairs = torch.stack([values.sum() for values in summands]).tolist()
    total, divisor = red + green + blue, unit * pixels or math.nan
    return {
        "brightness": total / (3 * divisor),
        "red minus green": (red - green) / divisor,
        "blue minus green": (blue - green) / divisor,
        "contrast": math.sqrt((pixels * squares - total**2) / (3 * divisor) ** 2),
        "sharpness": step_sum / (3 * unit * pairs or math.nan),
    }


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
