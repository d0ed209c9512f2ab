"""torchvision's ColorJitter for uint8 RGB: the same random numbers and pixels, in less time and memory."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

_BAND_PIXELS = 2**15
"""So many pixels' intermediate values fit the cache."""
_TINY = np.float32(1e-30)


def jitter_colours(image: Tensor, strength: float) -> Tensor:
    """Random brightness, contrast, saturation and hue, in a random order, from torch's global generator."""
    from torchvision.transforms import v2

    drawn = v2.ColorJitter(strength, strength, strength, strength / 8).make_params([])
    changes: list[tuple[Callable[[Tensor, float], Tensor], float | None]] = [
        (partial(_in_bands, v2.functional.adjust_brightness), drawn["brightness_factor"]),
        (_adjust_contrast, drawn["contrast_factor"]),
        (partial(_in_bands, v2.functional.adjust_saturation), drawn["saturation_factor"]),
        (partial(_in_bands, shift_hue), drawn["hue_factor"]),
    ]
    # A decoded image has its channels last, on which each change is up to three times as slow.
    image = image.contiguous()
    for position in drawn["fn_idx"].tolist():
        change, factor = changes[position]
        if factor is not None:
            image = change(image, factor)
    return image


def _in_bands(change: Callable[..., Tensor], image: Tensor, *arguments: float) -> Tensor:
    """`change` treats each pixel on its own."""
    bands = image.view(3, 1, -1).split(_BAND_PIXELS, dim=2)
    return torch.cat([change(band, *arguments) for band in bands], dim=2).view(-1, *image.shape[1:])


def _adjust_contrast(image: Tensor, factor: float) -> Tensor:
    """torchvision's own would take each band's mean for the image's."""
    from torchvision.transforms import v2

    mean = _in_bands(v2.functional.rgb_to_grayscale, image).float().mean()
    return _in_bands(lambda band: band.mul(factor).add_(mean, alpha=1 - factor).clamp_(0, 255).byte(), image)


def shift_hue(image: Tensor, turns: float) -> Tensor:
    """torchvision's `adjust_hue` for uint8 (3, H, W) on the host."""
    hue, saturation, value = _to_hsv(image.numpy())
    return torch.from_numpy(np.stack(_to_rgb(_fraction(hue + np.float32(turns)), saturation, value)))


# These two round where torchvision does. They choose by multiplying with booleans, since `where` and `gather` are
# what takes its time.


def _to_hsv(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rgb = pixels * np.float32(1 / 255)
    value = rgb.max(axis=0)
    spread = value - rgb.min(axis=0)
    is_red = rgb[0] == value
    is_green = (rgb[1] == value) & ~is_red
    is_blue = ~(is_red | is_green)
    # Adding _TINY changes only a divisor of 0.
    red_gap, green_gap, blue_gap = (value - rgb) / (spread + _TINY)
    sixths = (blue_gap - green_gap) * is_red
    sixths += (red_gap + 2 - blue_gap) * is_green
    sixths += (green_gap + 4 - red_gap) * is_blue
    return _fraction(sixths * (1 / 6) + 1), spread / (value + _TINY), value


def _to_rgb(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> list[np.ndarray]:
    sixths = hue * 6
    sector = sixths.astype(np.uint8)
    faded, unsaturated = saturation * _fraction(sixths), 1 - saturation
    highest, lowest, falling, rising = (
        (level * 255.999).astype(np.uint8)
        for level in (value, unsaturated * value, (1 - faded) * value, (faded + unsaturated) * value)
    )
    # Around the six sectors, red is highest, falling, lowest, lowest, rising and highest. Green and blue lag behind.
    in_sector = [(sector == number).view(np.uint8) for number in range(6)]
    in_sector[0] |= sector == 6
    return [
        highest * (in_sector[lag] | in_sector[lag - 1])
        | falling * in_sector[lag - 5]
        | lowest * (in_sector[lag - 4] | in_sector[lag - 3])
        | rising * in_sector[lag - 2]
        for lag in (0, 2, 4)
    ]


def _fraction(values: np.ndarray) -> np.ndarray:
    return values - np.floor(values)
