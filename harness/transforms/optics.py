"""What the corruptions share. An image is float32 (bands, H, W), in which white is 1.

Random numbers are drawn on the host, so that every kind of device gets the same ones.
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor
from torch.nn import functional

REFERENCE_SIDE = 512
"""Lengths are stated in pixels of an image with this short side."""


def length_scale(image: Tensor) -> float:
    """Lengths follow the short side, within bounds: a large scene covers more ground, and is not a finer photo."""
    return min(max(min(image.shape[1:]) / REFERENCE_SIDE, 0.5), 2.0)


def beside(image: Tensor, values: Tensor) -> Tensor:
    return values.to(image.device, non_blocking=True)


def per_band(image: Tensor, values: Sequence[float]) -> Tensor:
    """(bands, 1, 1), on the image's device."""
    return beside(image, torch.tensor(values, dtype=torch.float32, device="cpu"))[:, None, None]


def uniform(generator: Generator, *shape: int) -> Tensor:
    """In [0, 1), on the host."""
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")


def normal_like(image: Tensor, generator: Generator) -> Tensor:
    return beside(image, torch.randn(image.shape, generator=generator, dtype=torch.float32, device="cpu"))


def to_linear(image: Tensor) -> Tensor:
    """From sRGB to light, in which exposure, attenuation and scattering are linear."""
    return torch.where(image <= 0.04045, image / 12.92, (image + 0.055).div_(1.055).pow_(2.4))


def from_linear(light: Tensor) -> Tensor:
    light = light.clamp(0, 1)
    return torch.where(light <= 0.0031308, light * 12.92, light.pow(1 / 2.4).mul_(1.055).sub_(0.055))


def offsets(reach: float) -> tuple[Tensor, Tensor]:
    """The rows and columns, from its centre, of a square kernel that covers `reach` pixels each way. On the host."""
    half = math.ceil(reach)
    steps = torch.arange(-half, half + 1, dtype=torch.float32, device="cpu")
    return steps[:, None], steps[None, :]


def convolve(image: Tensor, kernel: Tensor) -> Tensor:
    """Blur with a centred kernel, scaled to sum to 1. Through the FFT, a wide kernel costs no more than a narrow."""
    from scipy.fft import next_fast_len

    _, height, width = image.shape
    half = len(kernel) // 2
    padded = functional.pad(image, (half, half, half, half), mode="replicate")
    size = [next_fast_len(side, real=True) for side in padded.shape[1:]]
    spectrum = torch.fft.rfft2(padded, size) * torch.fft.rfft2(beside(image, kernel / kernel.sum()), size)
    return torch.fft.irfft2(spectrum, size)[:, 2 * half : 2 * half + height, 2 * half : 2 * half + width]


def through_medium(image: Tensor, optical_depth: Tensor, veil: Tensor, generator: Generator) -> Tensor:
    """Attenuation and backscatter: I = J t + B (1 - t) in linear light, with t = exp(-optical depth).

    `optical_depth` is each band's at the mean distance. A photo does not tell its distances, so they vary smoothly at
    random, by up to a quarter. `veil` is B, the colour of the medium at infinite distance.
    """
    coarse = beside(image, 0.75 + 0.5 * uniform(generator, 1, 1, 3, 3))
    distance = functional.interpolate(coarse, image.shape[1:], mode="bilinear", align_corners=True)[0]
    transmission = (-optical_depth * distance).exp_()
    return from_linear((to_linear(image) - veil).mul_(transmission).add_(veil))
