"""The model of the run in stopped/. It draws no random numbers, which may differ between processors."""

import torch
from torch import nn


class Net(nn.Sequential):
    mean, std, classes = (0.5,) * 3, (0.25,) * 3, ("land", "water")

    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 2, 1))
        for weights in (self[0].weight, *self[3].parameters()):
            weights.data = (torch.arange(weights.numel()) * 7 % 11 - 5).view_as(weights) / 32
