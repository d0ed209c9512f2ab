"""Random changes to an image and its masks. Masks only ever take the nearest pixel's value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError, require_between, require_whole
from ..parts import Part
from .colour_jitter import jitter_colours
from .mask_geometry import Masks, crop_masks, flip_masks, resize_masks, rotate_masks
from .rle_masks import RleMasks
from .user_transform import apply_transform

_CROP_ATTEMPTS = 10


def _require_pair(key: str, value: Any, example: str) -> None:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise UserError(f"{key}={value} must be two numbers, as in {key}={example}.")


@dataclass(frozen=True)
class Augment:
    """The `augment.*` keys, in the order in which they are applied. `false` switches off a recipe's default."""

    resize: Sequence[int] | None = None
    scale: Sequence[float] | None = None
    rotation: float = 0.0
    crop: int | None = None
    flip: bool = False
    vertical_flip: bool = False
    colour: float = 0.0
    part: Part | None = None
    """The user's transform."""

    def __post_init__(self) -> None:
        if self.resize:
            _require_pair("augment.resize", self.resize, "[512,1024]")
            for side in self.resize:
                require_whole("augment.resize", side)
        if self.scale:
            _require_pair("augment.scale", self.scale, "[0.5,2]")
            require_between("augment.scale", self.scale[0], 0.01, 8)
            require_between("augment.scale", self.scale[1], self.scale[0], 8)
        if self.crop:
            require_whole("augment.crop", self.crop)
        require_between("augment.rotation", self.rotation or 0, 0, 180)
        require_between("augment.colour", self.colour or 0, 0, 1)


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def _random_crop(
    image: Tensor, masks: Masks, side: int, accept_crop: Callable[[Masks], bool] | None
) -> tuple[Tensor, Masks]:
    """A random square: the first that is accepted, or else the last that was tried."""
    for _ in range(_CROP_ATTEMPTS):
        top, left = (int(torch.randint(max(length - side, 0) + 1, ())) for length in image.shape[1:])
        rows, columns = slice(top, top + side), slice(left, left + side)
        cropped = crop_masks(masks, rows, columns)
        if accept_crop is None or accept_crop(cropped):
            break
    return image[:, rows, columns], cropped


def _with_random_gains(bands: Tensor, strength: float) -> Tensor:
    """Hue and saturation mean nothing for other bands than RGB, and the ratios between bands tell the classes apart.

    So all bands share one gain, as under another sun, and each departs from it only a little.
    """
    own_gains = torch.empty(len(bands), 1, 1).uniform_(1 - strength / 8, 1 + strength / 8)
    return bands * (own_gains * _uniform(1 - strength, 1 + strength))


def augment(
    image: Tensor, masks: Masks, options: Augment, fill: int, accept_crop: Callable[[Masks], bool] | None = None
) -> tuple[Tensor, Masks]:
    """Change a sample's image and masks alike, with torch's global generator.

    The masks are integer (N, H, W), or objects' `RleMasks`. `fill` is their value in the corners that a rotation
    opens. A crop is drawn again, a few times, until `accept_crop` accepts its masks. A side shorter than the crop
    stays as it is.
    """
    from torchvision.transforms import InterpolationMode, v2

    functional = v2.functional
    factor = _uniform(*options.scale) if options.scale else 1
    size = [max(round(side * factor), 1) for side in options.resize or image.shape[1:]]
    if size != list(image.shape[1:]):
        # Without antialiasing, as the protocols resize.
        image = functional.resize(image, size, InterpolationMode.BILINEAR, antialias=False)
        masks = resize_masks(masks, size)
    if options.rotation:
        angle = _uniform(-options.rotation, options.rotation)
        image, masks = functional.rotate(image, angle, InterpolationMode.BILINEAR), rotate_masks(masks, angle, fill)
    if options.crop:
        image, masks = _random_crop(image, masks, options.crop, accept_crop)
    if options.flip and _uniform(0, 1) < 0.5:
        image, masks = functional.horizontal_flip(image), flip_masks(masks, vertically=False)
    if options.vertical_flip and _uniform(0, 1) < 0.5:
        image, masks = functional.vertical_flip(image), flip_masks(masks, vertically=True)
    if strength := options.colour:
        image = _with_random_gains(image, strength) if image.is_floating_point() else jitter_colours(image, strength)
    if options.part:
        for _ in range(_CROP_ATTEMPTS):
            changed_image, changed_masks = _with_users_transform(options.part, image, masks, fill)
            if accept_crop is None or accept_crop(changed_masks):
                break
        image, masks = changed_image, changed_masks
    return image.contiguous(), masks.contiguous() if isinstance(masks, Tensor) else masks


def _with_users_transform(part: Part, image: Tensor, masks: Masks, fill: int) -> tuple[Tensor, Masks]:
    """The transform gets copies, which it may change in place, and objects as one full-size mask each."""
    if isinstance(masks, Tensor):
        return apply_transform(part, image.clone(), masks.clone(), fill)
    # An empty first mask lets an image without objects through the same transforms.
    with_empty_first = RleMasks(masks.table + torch.tensor([[1], [0], [0], [0]]), masks.count + 1, masks.size)
    image, changed = apply_transform(part, image.clone(), with_empty_first.masks().view(torch.uint8), fill)
    return image, RleMasks.from_masks(changed[1:].contiguous().view(torch.bool))
