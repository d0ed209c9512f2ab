"""A small model and its inputs, for trying each inference protocol."""

import numpy as np
import torch
from torch import nn

from segharness.data.sample import Sample
from segharness.data.user_labels import user_labels
from segharness.inference.protocol import InferenceSettings
from segharness.inference.semantic import SemanticPredictor

PROTOCOLS = [
    InferenceSettings(),
    InferenceSettings("resized", size=[24, 40]),
    InferenceSettings("tiled", window=16),
    InferenceSettings("tiled", window=16, stride=12),
    InferenceSettings("tiled", window=16, stride=5, blend="gaussian"),
    InferenceSettings(flip=True, scales=[0.5, 1, 1.5]),
    InferenceSettings("tiled", window=16, stride=8, flip=True, scales=[1, 1.25]),
    InferenceSettings(scales=[0.75]),
]
FIVE = user_labels(list("abcde"))


class Spy(nn.Module):
    """Quarter-size logits that depend on the whole input."""

    mean, std, classes = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5), [None] * 5

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convolution, self.seen = nn.Conv2d(3, 5, 7, 4, 3), []

    def forward(self, images):
        self.seen.append(images)
        return self.convolution(images - images.mean(dim=(2, 3), keepdim=True)) * 10


def sample(pixels):
    image = torch.as_tensor(pixels, dtype=torch.uint8)
    image = image.expand(3, -1, -1) if image.ndim == 2 else image
    return Sample("id", image, torch.zeros(image.shape[1:], dtype=torch.uint8), tuple(image.shape[1:]))


def noise(height, width):
    return sample(np.random.default_rng(height * width).integers(256, size=(3, height, width)))


@torch.no_grad()
def predict(model, samples, inference=PROTOCOLS[0], labels=FIVE, batch_size=8, needs=()):
    predictor = SemanticPredictor(model, labels, inference, frozenset(needs))
    predictor.batch_size = batch_size
    return predictor.predict(samples)
