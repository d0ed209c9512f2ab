"""An instance training example the plain way: torchvision on one full-size mask per object.

It draws the same random numbers as `augment`, so the tests and `benchmarks.loaders` can ask for equal tensors.
"""

import torch
from torch import Tensor
from torchvision.ops import masks_to_boxes
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from segharness.data.augment import Augment
from segharness.data.sample import Sample
from segharness.data.user_transform import apply_transform

_ATTEMPTS = 10


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def dense_example(sample: Sample, options: Augment, focus: int | None = None) -> tuple[Tensor, dict[str, Tensor]]:
    """The augmented image, and its `masks`, `labels` and `boxes`."""
    image, truth = sample.image, sample.truth
    labels = truth.labels[~truth.crowd]
    # torchvision cannot resize zero masks, so the first is an empty one.
    masks = torch.nn.functional.pad(truth.masks()[~truth.crowd].to(torch.uint8), (0, 0, 0, 0, 1, 0))

    def has_focus(candidate: Tensor) -> bool:
        return focus is None or bool(candidate[1:][labels == focus].any())

    factor = _uniform(*options.scale) if options.scale else 1
    size = [max(round(side * factor), 1) for side in options.resize or image.shape[1:]]
    image = functional.resize(image, size, antialias=False)
    masks = functional.resize(masks, size, InterpolationMode.NEAREST_EXACT)
    if options.rotation:
        angle = _uniform(-options.rotation, options.rotation)
        image = functional.rotate(image, angle, InterpolationMode.BILINEAR)
        masks = functional.rotate(masks, angle, fill=[0])
    if side := options.crop:
        for _ in range(_ATTEMPTS):
            top, left = (int(torch.randint(max(length - side, 0) + 1, ())) for length in size)
            window = (..., slice(top, top + side), slice(left, left + side))
            if has_focus(masks[window]):
                break
        image, masks = image[window], masks[window]
    for may_flip, axis in [(options.flip, -1), (options.vertical_flip, -2)]:
        if may_flip and _uniform(0, 1) < 0.5:
            image, masks = image.flip(axis), masks.flip(axis)
    if strength := options.colour:
        image = v2.ColorJitter(strength, strength, strength, strength / 8)(image)
    if options.part:
        for _ in range(_ATTEMPTS):
            changed = apply_transform(options.part, image.clone(), masks.clone(), 0)
            if has_focus(changed[1]):
                break
        image, masks = changed
    visible = masks[1:].flatten(1).amax(dim=1) > 0
    masks = masks[1:][visible].bool()
    boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    return image.contiguous(), {"masks": masks, "labels": labels[visible], "boxes": boxes}
