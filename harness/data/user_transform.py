"""Applying a user's augmentation to an image and its masks: torchvision v2, albumentations, or any function of both."""

import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..parts import Part

_USUAL_IGNORED = 255
_MAX_TRANSFORMS = 100
"""A longer list or dict is data, such as the files to paste from, and too slow to search for each sample."""


def _is_from(package: str, transform: Any) -> bool:
    return any(cls.__module__.startswith(package) for cls in type(transform).__mro__)


def _nested(value: Any, seen: set[int]) -> Iterator[Any]:
    """A transform and every transform that it holds, at any depth."""
    if id(value) in seen:
        return
    seen.add(id(value))
    children: Any = ()
    if isinstance(value, list | tuple | dict):
        if len(value) <= _MAX_TRANSFORMS:
            children = value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        children = [value.func, value.keywords]
    elif inspect.isfunction(value):
        children = _used_by(value)
    elif callable(value) and not isinstance(value, type):
        yield value
        children = getattr(value, "__dict__", {}).values()
    for child in children:
        yield from _nested(child, seen)


def _used_by(function: Any) -> list[Any]:
    """The enclosing and global objects that a function names. Further functions would lead through whole libraries."""
    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that was never assigned
            used.append(cell.cell_contents)
    return [value for value in used if not inspect.isfunction(value)]


def check_transform(part: Part) -> None:
    """Build the transform, and refuse one that would leave the masks behind."""
    kind = type(part.function)
    if kind.__module__ == "torchvision.transforms.transforms":
        raise UserError(
            f"augment._target_={part.name} is a torchvision v1 transform, which cannot transform the masks with the "
            f"image. Use torchvision.transforms.v2.{kind.__name__}."
        )


def _prepare(part: Part, fill: int, seed: int) -> None:
    """Both libraries pad masks with 0, which is a class. And albumentations has generators of its own."""
    from torchvision.tv_tensors import Mask

    generators = np.random.default_rng(seed), random.Random(seed)
    for transform in _nested(part.function, set()):
        if _is_from("albumentations.", transform):
            if hasattr(transform, "set_random_state"):
                transform.set_random_state(*generators)
            if getattr(transform, "fill_mask", None) is not None:
                transform.fill_mask = fill
        elif _is_from("torchvision.transforms.v2.", transform) and isinstance(getattr(transform, "_fill", None), dict):
            transform._fill = {**transform._fill, Mask: fill}


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """For a transform that draws from Python's or numpy's global generator."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed + 1)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _call_albumentations(transform: Any, image: Tensor, masks: Tensor) -> tuple[Any, Any]:
    name = "mask" if masks.ndim == 2 else "masks"
    changed = transform(image=image.permute(1, 2, 0).contiguous().numpy(), **{name: masks.contiguous().numpy()})
    pixels = changed["image"]
    # ToTensorV2 has put the channels first already.
    if isinstance(pixels, np.ndarray) and pixels.ndim == 3:
        pixels = pixels.transpose(2, 0, 1)
    return pixels, changed[name]


def _as_tensor(value: Any) -> Tensor:
    return value.as_subclass(Tensor) if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def _for_transform(image: Tensor) -> Tensor:
    """Both libraries take a float image's white to be 1, and would spread a NaN over all of it."""
    if not image.is_floating_point():
        return image
    band_means = image.nanmean(dim=(1, 2), keepdim=True).nan_to_num()
    return torch.where(image.isnan(), band_means, image) / 255


def apply_transform(part: Part, image: Tensor, masks: Tensor, fill: int) -> tuple[Tensor, Tensor]:
    """`masks` is (N, H, W), and `fill` is its value where there is no label. All randomness follows torch's generator.

    The transform gets a class mask as (H, W). Its `fill` is its largest value, while that of objects' masks is 0.
    """
    from torchvision.tv_tensors import Image, Mask

    seed = int(torch.randint(2**31, ()))
    _prepare(part, fill, seed)
    given = masks[0] if fill else masks
    image, image_type = _for_transform(image), str(image.dtype).removeprefix("torch.")
    subject = f"augment._target_={part.name}"
    try:
        with _seeded(seed):
            if _is_from("albumentations.", part.function):
                changed: Any = _call_albumentations(part.function, image, given)
            else:
                changed = part.function(Image(image), Mask(given))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{subject} failed on an image of {image.shape[1]} x {image.shape[2]}: {str(error).rstrip('.')}. "
            f"It must take a {image_type} image and its mask, and return both, without normalising."
        ) from error
    if isinstance(changed, Mapping) and {"image", "mask"} <= changed.keys():
        changed = changed["image"], changed["mask"]
    if not isinstance(changed, list | tuple) or len(changed) != 2:
        raise UserError(f"{subject} returned a {type(changed).__name__}. Return the image and the mask.")
    new_image, new_masks = map(_as_tensor, changed)
    if new_image.dtype != image.dtype or new_image.ndim != 3 or len(new_image) != len(image):
        raise UserError(
            f"{subject} returned an image of {new_image.dtype} and shape {tuple(new_image.shape)}, where {image_type} "
            f"({len(image)}, height, width) is needed. Leave out Normalize and ToDtype: segharness normalises."
        )
    if new_masks.ndim == 2:
        new_masks = new_masks[None]
    if new_masks.shape != (len(masks), *new_image.shape[1:]):
        raise UserError(
            f"{subject} returned masks of shape {tuple(new_masks.shape)} for an image of shape "
            f"{tuple(new_image.shape)}. Transform both in the same way, and keep the number of masks at {len(masks)}."
        )
    if 0 < fill < _USUAL_IGNORED:
        new_masks = new_masks.masked_fill(new_masks == _USUAL_IGNORED, fill)
    is_blended = new_masks.is_floating_point() and bool((new_masks != new_masks.round()).any())
    if is_blended or new_masks.min() < 0 or new_masks.max() > max(fill, 1):
        raise UserError(
            f"{subject} returned a mask with other values than the whole numbers from 0 to {max(fill, 1)}. Use "
            "nearest-neighbour interpolation for masks, and leave their values as they are."
        )
    return new_image * 255 if new_image.is_floating_point() else new_image, new_masks.to(masks.dtype)
