"""Small models with known behaviour, which tests reach through `_target_` as a user's own would be."""

import os
import signal
from pathlib import Path

import numpy as np
import torch
from torch import nn

from segharness import MetricCallback
from tests.helpers import save

STEP = 5
"""An oracle image has the grey value STEP x class, so that a model can read the answer off each pixel."""


class Oracle(nn.Module):
    """Predicts the class that a pixel's grey value spells. It can crash, die or take notes on the way."""

    mean, std = (0, 0, 0), (1, 1, 1)
    untrained = False

    def __init__(self, outputs=2, notes=None, fail_on=None, how="raise", only_if=None):
        super().__init__()
        self.classes = [None] * outputs
        self.sharpness = nn.Parameter(torch.ones(()))
        self.notes, self.fail_on, self.how, self.only_if = notes, fail_on, how, only_if

    def forward(self, images):
        if self.notes:
            with Path(self.notes).open("a") as file:
                file.writelines(f"{torch.initial_seed()} {os.environ.get('LOCAL_RANK', 0)}\n" for _ in images)
        value = images[:, :1] * 255 / STEP
        if self.fail_on is not None and (value.round() == self.fail_on).any():
            self._fail()
        classes = torch.arange(len(self.classes), device=images.device)[None, :, None, None]
        return -(value - classes).abs() * self.sharpness

    def _fail(self):
        if self.only_if is not None and not Path(self.only_if).exists():
            return
        if self.how == "raise":
            raise ZeroDivisionError("the real cause")
        if self.how == "interrupt":
            raise KeyboardInterrupt
        os.kill(os.getppid() if self.how == "kill parent" else os.getpid(), getattr(signal, self.how, signal.SIGKILL))
        signal.pause()


class Small(nn.Module):
    """A trainable model with batch norm and dropout. It can die at a step, and note its modes."""

    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)

    def __init__(self, outputs=2, pool=False, die_at=None, how="SIGKILL", only_if=None):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.context = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(8)) if pool else None
        self.dropout = nn.Dropout(0.1)
        self.lora_targets = ["0"]
        self.new_head([None] * outputs)
        self.die_at, self.how, self.only_if, self.steps = die_at, how, only_if, 0
        self.eval()

    def new_head(self, classes):
        self.classes, self.head = list(classes), nn.Conv2d(8, len(classes), 1)

    def forward(self, images):
        CALLS.append((torch.is_grad_enabled(), self.dropout.training, self.backbone[1].training, len(images)))
        self.steps += self.training
        if self.steps == self.die_at and Path(self.only_if).exists():
            os.kill(os.getpid(), getattr(signal, self.how))
        features = self.backbone(images)
        return self.head(self.dropout(features if self.context is None else features + self.context(features)))


CALLS = []


class ShareOfOnes(MetricCallback):
    """Counts the pixels predicted as class 1."""

    name = "ones"

    def record(self, sample, prediction):
        return [int((prediction.labels == 1).sum()), prediction.labels.numel()]

    def summarise(self, parts):
        return {"share_of_ones": sum(part[0] for part in parts) / sum(part[1] for part in parts)}


def own_model(name, **arguments):
    return [f"+model._target_=tests.stubs.{name}", *(f"+model.{key}={value}" for key, value in arguments.items())]


def oracle_data(root, truths, predictions, classes=2):
    """Write masks, and images from which `Oracle` predicts `predictions`. Returns the dataset's overrides."""
    for number, (truth, prediction) in enumerate(zip(truths, predictions, strict=True)):
        save(root / "masks" / f"{number}.png", truth)
        save(root / "images" / f"{number}.png", np.asarray(prediction) * STEP)
    names = ",".join(f"c{number}" for number in range(classes))
    folders = [f"dataset.{kind}={root / kind}" for kind in ("images", "masks")]
    return ["dataset=folder", *folders, f"dataset.classes=[{names}]", "num_workers=0"]
