"""torchvision's ColorJitter for uint8 RGB: the same random numbers and pixels, with a faster hue."""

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
    changes = [
        (v2.functional.adjust_brightness, drawn["brightness_factor"]),
        (v2.functional.adjust_contrast, drawn["contrast_factor"]),
        (v2.functional.adjust_saturation, drawn["saturation_factor"]),
        (shift_hue, drawn["hue_factor"]),
    ]
    # A decoded image has its channels last, on which each change is up to three times as slow.
    image = image.contiguous()
    for position in drawn["fn_idx"].tolist():
        change, factor = changes[position]
        if factor is not None:
            image = change(image, factor)
    return image


def shift_hue(image: Tensor, turns: float) -> Tensor:
    """torchvision's `adjust_hue` for uint8 (3, H, W) on the host."""
    pixels = image.numpy().reshape(3, -1)
    shifted = np.empty(pixels.shape, np.uint8)
    for start in range(0, pixels.shape[1], _BAND_PIXELS):
        band = np.s_[:, start : start + _BAND_PIXELS]
        hue, saturation, value = _to_hsv(pixels[band])
        shifted[band] = _to_rgb(_fraction(hue + np.float32(turns)), saturation, value)
    return torch.from_numpy(shifted).view(image.shape)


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
