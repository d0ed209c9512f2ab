"""Random changes to an image and its masks. Masks only ever take the nearest pixel's value."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..training.settings import Augment

_TRIES = 10


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def _crop_corner(masks: Tensor, side: int, wanted: Callable[[Tensor], bool] | None) -> tuple[int, int]:
    for _ in range(_TRIES):
        top, left = (int(torch.randint(max(length - side, 0) + 1, ())) for length in masks.shape[1:])
        if wanted is None or wanted(masks[:, top : top + side, left : left + side]):
            break
    return top, left


def augment(
    image: Tensor, masks: Tensor, options: Augment, fill: int, wanted: Callable[[Tensor], bool] | None = None
) -> tuple[Tensor, Tensor]:
    """Change a uint8 (3, H, W) image and integer (N, H, W) masks alike, with torch's global generator.

    `fill` is the masks' value in the corners that a rotation opens. A crop is drawn again, a few times, until
    `wanted` accepts its masks. A side shorter than the crop stays as it is.
    """
    from torchvision.transforms import InterpolationMode, v2

    functional = v2.functional
    factor = _uniform(*options.scale) if options.scale else 1
    size = [max(round(side * factor), 1) for side in options.resize or image.shape[1:]]
    if size != list(image.shape[1:]):
        # Without antialiasing, as the protocols resize.
        image = functional.resize(image, size, InterpolationMode.BILINEAR, antialias=False)
        masks = functional.resize(masks, size, InterpolationMode.NEAREST_EXACT)
    if options.rotation:
        angle = _uniform(-options.rotation, options.rotation)
        image = functional.rotate(image, angle, InterpolationMode.BILINEAR)
        masks = functional.rotate(masks, angle, InterpolationMode.NEAREST, fill=[fill])
    if options.crop:
        top, left = _crop_corner(masks, options.crop, wanted)
        image, masks = (part[:, top : top + options.crop, left : left + options.crop] for part in (image, masks))
    if options.flip and _uniform(0, 1) < 0.5:
        image, masks = functional.horizontal_flip(image), functional.horizontal_flip(masks)
    if options.vertical_flip and _uniform(0, 1) < 0.5:
        image, masks = functional.vertical_flip(image), functional.vertical_flip(masks)
    if strength := options.colour:
        image = v2.ColorJitter(strength, strength, strength, strength / 8)(image)
    return image.contiguous(), masks.contiguous()
