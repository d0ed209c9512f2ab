"""Networks that know nothing of the harness, and a dataset whose true scores numpy can compute."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tests.helpers import save

MATRIX = np.random.default_rng(0).normal(size=(3, 3))
MEAN, STD = [0.3, 0.5, 0.6], [0.2, 0.4, 0.3]
NORMALISATION = [f"model.mean={MEAN}", f"model.std={STD}"]
Pair = namedtuple("Pair", ["aux", "main"])


@dataclass
class Fields:
    features: torch.Tensor
    logits: torch.Tensor


def as_transformers(logits):
    from transformers.modeling_outputs import SemanticSegmenterOutput

    return SemanticSegmenterOutput(logits=logits, hidden_states=(-logits,))


FORMS = {
    "tensor": lambda logits: logits,
    "torchvision": lambda logits: {"aux": -logits, "out": logits},
    "dict": lambda logits: {"edges": -logits, "seg": logits},
    "pair": lambda logits: (-logits, logits),
    "with_scores": lambda logits: (logits.mean((2, 3)), logits),
    "named": lambda logits: Pair(-logits, logits),
    "nested": lambda logits: {"heads": [-logits, logits]},
    "fields": lambda logits: Fields(-logits, logits),
    "transformers": as_transformers,
    "argmax": lambda logits: logits.argmax(1),
}


class Net(nn.Module):
    """`MATRIX` applied to each pixel, if it is in evaluation mode."""

    def __init__(self, form="tensor", side=None):
        super().__init__()
        self.form, self.side = form, side
        self.backbone, self.head = nn.Dropout(0.5), nn.Conv2d(3, 3, 1, bias=False)
        self.head.weight.data = torch.tensor(MATRIX, dtype=torch.float32)[:, :, None, None]

    def forward(self, images):
        assert self.side in (None, images.shape[-1])
        return FORMS[self.form](self.head(self.backbone(images)))


class Stubborn(Net):
    modules = ()  # As in ESPNet, which hides the method of this name.

    def train(self, mode=True):
        raise RuntimeError("The mode cannot be changed.")


def exported(training=False):
    return torch.export.export(Net().train(training), (torch.zeros(1, 3, 16, 16),)).module()


def small_mask_rcnn(num_classes=3, **options):
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    torch.manual_seed(0)
    backbone = nn.Conv2d(3, 2, 8, stride=8)
    backbone.out_channels = 2
    anchors = AnchorGenerator(((16,),), ((1.0,),))
    limits = {"min_size": 48, "rpn_post_nms_top_n_test": 4, "box_batch_size_per_image": 4}
    return MaskRCNN(backbone, num_classes, rpn_anchor_generator=anchors, **limits, **options)


class Pixels:
    """Three images of noise, with masks of three classes."""

    def __init__(self, root, side=16):
        random = np.random.default_rng(1)
        self.images = random.integers(256, size=(3, side, side, 3))
        self.masks = random.integers(3, size=(3, side, side))
        for number, (image, mask) in enumerate(zip(self.images, self.masks, strict=True)):
            save(root / f"images/{number}.png", image)
            save(root / f"masks/{number}.png", mask)
        folders = [f"dataset.images={root / 'images'}", f"dataset.masks={root / 'masks'}"]
        self.job = ["dataset=folder", *folders, "dataset.classes=[a,b,c]", "num_workers=0", "examples=0"]

    def confusion(self, matrix=MATRIX, bgr=False):
        normalised = (self.images / 255 - MEAN) / STD
        predicted = ((normalised[..., ::-1] if bgr else normalised) @ matrix.T).argmax(-1)
        return np.bincount((3 * self.masks + predicted).ravel(), minlength=9).reshape(3, 3).tolist()


def confusion_of(results):
    return [row[:3] for row in results["confusion"]]


def warnings_of(results):
    return " ".join(results["warnings"])
