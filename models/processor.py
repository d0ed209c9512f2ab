"""What a saved image processor of transformers does to pixel values. The processor itself is never run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from .base import IMAGENET_MEAN, IMAGENET_STD, logger
from .sources import Source


@dataclass(frozen=True)
class Processor:
    mean: tuple[float, ...]
    """With `std`, for RGB values in [0, 1]: the processor's own rescaling is folded in."""
    std: tuple[float, ...]
    bgr: bool
    """Whether it then reverses the channels."""


def read_processor(source: Source) -> Processor:
    """The processor saved beside the weights. Weights without one get ImageNet's statistics."""
    saved = source.description("preprocessor_config.json")
    if not saved:
        saved = source.description("processor_config.json").get("image_processor", {})
    processor_type = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    mobilevit = str(processor_type).startswith("MobileViT")
    # MobileViT's processor never normalises, whatever its file says.
    normalises = not mobilevit and saved.get("do_normalize") is not False
    mean, std = _statistics(saved, source.name) if normalises else ((0.0,) * 3, (1.0,) * 3)
    white = _white_level(saved, source.name)
    if saved.get("do_rescale") is False and max(std) <= 1:
        logger.warning(
            f"The image processor of {source.name} has do_rescale=false, so the model gets values from 0 to 255, "
            "before any normalisation. If its training code had already divided them by 255, set do_rescale to true "
            "in that file."
        )
    return Processor(
        tuple(value / white for value in mean),
        tuple(value / white for value in std),
        bgr=mobilevit and saved.get("do_flip_channel_order") is not False,
    )


def _statistics(saved: dict[str, Any], name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mean = _per_channel(saved.get("image_mean", IMAGENET_MEAN))
    std = _per_channel(saved.get("image_std", IMAGENET_STD))
    all_numbers = all(isinstance(value, int | float) for value in mean + std)
    if len(mean) != 3 or len(std) != 3 or not all_numbers or 0 in std:
        raise ValueError(f"The image processor of {name} needs three means and three non-zero stds.")
    return mean, std


def _per_channel(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,) * 3


def _white_level(saved: dict[str, Any], name: str) -> float:
    """What the processor's rescaling makes of 255."""
    if saved.get("do_rescale") is False:
        return 255
    factor = saved.get("rescale_factor")
    if factor is None:
        return 1
    if not isinstance(factor, int | float) or not 0 < factor < math.inf:
        raise ValueError(f"The image processor of {name} has rescale_factor={factor}. It must be a positive number.")
    # Files hold 1 / 255 rounded to various lengths.
    return 1 if math.isclose(255 * factor, 1, rel_tol=1e-5) else 255 * factor
