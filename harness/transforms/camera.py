"""Faults of the camera. Each takes an image, its strength and a random generator; see `optics`."""

import io
import math

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor
from torch.nn import functional

from .optics import beside, convolve, from_linear, length_scale, normal_like, offsets, to_linear, uniform

_FULL_WELL = 6000
"""The photons that a pixel collects from white, at the clean exposure."""
_READ_NOISE = 1.5
"""In photons."""


def gaussian_noise(image: Tensor, deviation: float, generator: Generator) -> Tensor:
    return normal_like(image, generator).mul_(deviation).add_(image)


def defocus_blur(image: Tensor, radius: float, generator: Generator) -> Tensor:
    radius *= length_scale(image)
    rows, columns = offsets(radius + 1)
    # The disc's edge is one pixel wide, so that the blur grows smoothly with the radius.
    return convolve(image, (radius + 0.7 - rows.hypot(columns)).clamp(0, 1))


def motion_blur(image: Tensor, length: float, generator: Generator) -> Tensor:
    """Along a straight line in a random direction. It is centred, so that the labels still fit."""
    half = length * length_scale(image) / 2
    angle = math.pi * float(uniform(generator))
    rows, columns = offsets(half + 1)
    along = (columns * math.cos(angle) + rows * math.sin(angle)).abs()
    across = (rows * math.cos(angle) - columns * math.sin(angle)).abs()
    return convolve(image, (half + 0.5 - along).clamp(0, 1) * (1 - across).clamp(0, 1))


def jpeg(image: Tensor, quality: float, generator: Generator) -> Tensor:
    """On the host, by Pillow: torchvision has deprecated its codecs."""
    pixels = image.mul(255).round_().byte().permute(1, 2, 0).cpu().numpy()
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
    decoded = torch.from_numpy(np.array(Image.open(file)))
    return beside(image, decoded).permute(2, 0, 1).float().div_(255)


def low_light(image: Tensor, stops: float, generator: Generator) -> Tensor:
    """Less light, with the shot noise and read noise that come with it."""
    photons = to_linear(image).mul_(_FULL_WELL * 2**-stops)
    noise = normal_like(image, generator).mul_((photons + _READ_NOISE**2).sqrt_())
    return from_linear(noise.add_(photons).div_(_FULL_WELL))


def overexposure(image: Tensor, stops: float, generator: Generator) -> Tensor:
    return from_linear(to_linear(image).mul_(2**stops))


def low_contrast(image: Tensor, kept: float, generator: Generator) -> Tensor:
    """Towards each band's mean, which needs no band to be a colour."""
    mean = image.mean(dim=(1, 2), keepdim=True)
    return (image - mean).mul_(kept).add_(mean)


def low_resolution(image: Tensor, factor: float, generator: Generator) -> Tensor:
    """As from a coarser sensor, and enlarged again."""
    size = image.shape[1:]
    coarse_size = [max(round(side / factor), 1) for side in size]
    coarse = functional.interpolate(image[None], coarse_size, mode="bilinear", antialias=True)
    return functional.interpolate(coarse, size, mode="bilinear")[0]
