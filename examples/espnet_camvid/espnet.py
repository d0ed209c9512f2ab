"""ESPNet (Mehta et al. 2018) as a segharness model. It imports nothing from segharness.

Layers are named after the keys of the authors' weights file, so that the file loads as it is.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

CAMVID_CLASSES = (
    *("sky", "building", "pole", "road", "pavement", "tree"),
    *("sign", "fence", "car", "pedestrian", "bicyclist", "unlabelled"),
)
DECODER_WIDTH = len(CAMVID_CLASSES)
DILATIONS = (1, 2, 4, 8, 16)


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return named(conv=nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * dilation, dilation, bias=False))


def norm_act(channels: int) -> nn.Sequential:
    return named(bn=nn.BatchNorm2d(channels, eps=1e-3), act=nn.PReLU(channels))


def chain(*parts: nn.Module) -> nn.Sequential:
    """The layers of all the parts in one sequence, each under its name."""
    return named(**{name: layer for part in parts for name, layer in part.named_children()})


def upsample(inputs: int, outputs: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, 2, stride=2, bias=False)


def crop_like(features: Tensor, other: Tensor) -> Tensor:
    """Halving an odd side and doubling it again adds a pixel. Without it, images of any size fit."""
    return features[..., : other.shape[-2], : other.shape[-1]]


class Pyramid(nn.Module):
    """The efficient spatial pyramid (ESP): reduce to a fifth of the channels, then convolve at five dilations."""

    def __init__(self, inputs: int, outputs: int, halve: bool = False) -> None:
        super().__init__()
        fifth, remainder = divmod(outputs, len(DILATIONS))
        self.c1 = conv(inputs, fifth, 3, stride=2) if halve else conv(inputs, fifth, 1)
        for dilation in DILATIONS:
            width = fifth + remainder if dilation == 1 else fifth
            self.add_module(f"d{dilation}", conv(fifth, width, 3, dilation=dilation))

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.c1(features)
        dense, *dilated = (self.get_submodule(f"d{dilation}")(reduced) for dilation in DILATIONS)
        # Running sums fill the gaps in the wider kernels, which would otherwise leave a grid pattern.
        return torch.cat([dense, *accumulate(dilated)], dim=1)


class Downsample(Pyramid):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, halve=True)
        self.bn, self.act = norm_act(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.act(self.bn(super().forward(features)))


class Block(Pyramid):
    """A pyramid at one resolution, which is residual if it keeps the number of channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.bn, self.residual = norm_act(outputs), inputs == outputs

    def forward(self, features: Tensor) -> Tensor:
        merged = super().forward(features)
        return self.bn(merged + features if self.residual else merged)


class Encoder(nn.Module):
    def __init__(self, p: int, q: int) -> None:
        super().__init__()
        self.level1, self.b1 = chain(conv(3, 16, 3, stride=2), norm_act(16)), norm_act(19)
        self.level2_0, self.b2 = Downsample(19, 64), norm_act(131)
        self.level2 = nn.Sequential(*(Block(64, 64) for _ in range(p)))
        self.level3_0, self.b3 = Downsample(131, 128), norm_act(256)
        self.level3 = nn.Sequential(*(Block(128, 128) for _ in range(q)))
        self.classifier = conv(256, DECODER_WIDTH, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features at 1/2, 1/4 and 1/8 of the size. The first two include a shrunken copy of the image."""
        thumbnails = functional.avg_pool2d(images, 3, stride=2, padding=1)
        half = self.b1(torch.cat([self.level1(images), thumbnails], dim=1))
        thumbnails = functional.avg_pool2d(thumbnails, 3, stride=2, padding=1)
        shrunk = self.level2_0(half)
        quarter = self.b2(torch.cat([self.level2(shrunk), shrunk, thumbnails], dim=1))
        shrunk = self.level3_0(quarter)
        eighth = self.b3(torch.cat([shrunk, self.level3(shrunk)], dim=1))
        return half, quarter, self.classifier(eighth)


class ESPNet(nn.Module):
    # What the harness needs: `mean` and `std` for RGB values in [0, 1], the `classes` of the outputs, and `forward`.
    # The authors standardise 8-bit values and then divide by 255, which is why only the mean is scaled here.
    mean = (105.033195 / 255, 108.40887 / 255, 110.331024 / 255)
    std = (69.90435, 72.69074, 72.12571)
    classes: Sequence[str] = CAMVID_CLASSES

    def __init__(self, p: int = 2, q: int = 8) -> None:
        super().__init__()
        width = DECODER_WIDTH
        self.encoder = Encoder(p, q)
        self.br = nn.BatchNorm2d(width, eps=1e-3)
        self.up_l3 = nn.Sequential(upsample(width, width))
        self.level3_C = conv(131, width, 1)
        self.combine_l2_l3 = nn.Sequential(norm_act(2 * width), Block(2 * width, width))
        self.up_l2 = nn.Sequential(upsample(width, width), norm_act(width))
        self.conv = chain(conv(width + 19, width, 3), norm_act(width))
        self.classifier = upsample(width, len(self.classes))

    def forward(self, images: Tensor) -> Tensor:
        half, quarter, eighth = self.encoder(images.flip(1))  # The weights were trained on BGR.
        features = crop_like(self.up_l3(self.br(eighth)), quarter)
        features = self.combine_l2_l3(torch.cat([self.level3_C(quarter), features], dim=1))
        features = self.conv(torch.cat([crop_like(self.up_l2(features), half), half], dim=1))
        return crop_like(self.classifier(features), images)

    # The rest is optional, and only for training.

    @property
    def backbone(self) -> nn.Module:
        """What is frozen, or trained at a lower learning rate."""
        return self.encoder

    def new_head(self, classes: Sequence[str]) -> None:
        """For a dataset with other classes. Every layer but the last keeps its weights."""
        self.classes, self.classifier = tuple(classes), upsample(DECODER_WIDTH, len(classes))
