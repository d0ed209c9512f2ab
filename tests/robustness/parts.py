"""A user's corruptions, and a small dataset and model that feel them."""

import random

import numpy as np
import torch
from torch import nn

from tests.helpers import save


def darken(image, severity, step=0.1):
    return image * (1 - step * severity)


def speckle(image, generator):
    """Draws from every generator that a user might."""
    drawn = torch.rand(image.shape, generator=generator) + torch.rand(image.shape)
    return image + 0.1 * (drawn + np.random.rand() + random.random())


class Tint(nn.Module):
    def __init__(self, severity, band=0):
        super().__init__()
        self.severity, self.band = severity, band

    def forward(self, image):
        image[self.band] *= 1 - self.severity / 10
        return image


class Brightness(nn.Module):
    """Cuts the mean of the bands into three classes. With `adapts`, the image's own range sets the cuts."""

    mean, std, classes = (0, 0, 0), (1, 1, 1), ("dark", "grey", "bright")

    def __init__(self, adapts=False):
        super().__init__()
        self.adapts = adapts

    def forward(self, images):
        grey = images.mean(1, keepdim=True)
        if self.adapts:
            grey = grey / grey.amax((2, 3), keepdim=True) * 0.9
        return -(grey - grey.new_tensor([0.15, 0.5, 0.85])[:, None, None]).abs()


MODEL = ["+model._target_=tests.robustness.parts.Brightness"]
ANY_REEF_MODEL = [
    *("model=module", "model.target=torch.nn.Conv2d", "model.args={in_channels:3,out_channels:40,kernel_size:1}"),
    *("model.mean=[0,0,0]", "model.std=[1,1,1]", "model.allow_untrained=true", "inference=whole", "num_workers=0"),
]


def draw_blocks(root, images=8):
    """Blocks of the three classes, with noise, and a table of four sites. Returns the dataset's overrides."""
    rng = np.random.default_rng(0)
    for number in range(images):
        mask = rng.permutation(np.arange(12) % 3).reshape(3, 4).repeat(6, 0).repeat(6, 1)
        pixels = np.array([38, 128, 217])[mask][..., None] + rng.normal(0, 25, (*mask.shape, 3))
        save(root / f"masks/{number}.png", mask)
        save(root / f"images/{number}.png", pixels.clip(0, 255))
    (root / "sites.csv").write_text("id,site\n" + "".join(f"{number},s{number % 4}\n" for number in range(images)))
    folders = [f"dataset.{kind}={root / kind}" for kind in ("images", "masks")]
    return ["dataset=folder", *folders, "dataset.classes=[dark,grey,bright]", "num_workers=0"]
