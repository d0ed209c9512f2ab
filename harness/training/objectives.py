"""What each task learns from: a sample's augmented example, and a batch's loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..contract import output_names
from ..data.augment import augment
from ..data.base import SegmentationData
from ..data.class_pixels import class_pixels
from ..data.sample import Item, Sample
from ..inference.channels import match_channels
from ..inference.predictor import normalise
from ..labels import LabelSpace
from ..log import warn
from ..tasks.semantic.losses import IGNORED, SemanticLoss, class_weights
from .sampling import Draw
from .settings import Augment, Loss

Example = dict[str, Tensor]
"""`image` and `masks`, and for instances `labels` and `boxes`."""


def class_amounts(data: SegmentationData, items: Sequence[Item]) -> np.ndarray:
    """(items, classes): each sample's pixels, or objects, of each class."""
    if data.task == "semantic":
        return class_pixels(data, items)
    truths = (data.load(item, with_image=False).truth for item in items)
    return np.stack([np.bincount(truth.labels[~truth.crowd], minlength=len(data.labels)) for truth in truths])


def _semantic_example(sample: Sample, image: Tensor, options: Augment, focus: int | None, void: int) -> Example:
    wanted = None if focus is None else lambda masks: bool((masks == focus).any())
    image, masks = augment(image, sample.truth[None], options, void, wanted)
    return {"image": image, "masks": masks[0]}


def _instance_example(sample: Sample, image: Tensor, options: Augment, focus: int | None) -> Example:
    from torchvision.ops import masks_to_boxes

    objects = ~sample.truth.crowd
    labels, masks = sample.truth.labels[objects], sample.truth.masks()[objects].to(torch.uint8)
    wanted = None if focus is None else lambda masks: bool(masks[1:][labels == focus].any())
    # An empty first mask lets an image without objects through the same transforms.
    image, masks = augment(image, functional.pad(masks, (0, 0, 0, 0, 1, 0)), options, 0, wanted)
    left = masks[1:].flatten(1).amax(dim=1) > 0
    masks = masks[1:][left].bool()
    boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    return {"image": image, "masks": masks, "labels": labels[left], "boxes": boxes}


@dataclass(frozen=True)
class Examples:
    data: SegmentationData
    items: Sequence[Item]
    options: Augment

    def __call__(self, draw: Draw) -> Example:
        sample = self.data.load(self.items[draw.index])
        assert sample.image is not None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw.seed)
            if self.data.task == "semantic":
                return _semantic_example(sample, sample.image, self.options, draw.focus, self.data.labels.void)
            return _instance_example(sample, sample.image, self.options, draw.focus)


def _stacked(parts: Sequence[Tensor], fill: int) -> Tensor:
    height, width = (max(part.shape[axis] for part in parts) for axis in (-2, -1))
    return torch.stack(
        [functional.pad(p, (0, width - p.shape[-1], 0, height - p.shape[-2]), value=fill) for p in parts]
    )


class SemanticObjective(nn.Module):
    channel_of_class: Tensor

    def __init__(self, model: Any, labels: LabelSpace, options: Loss, pixels: np.ndarray) -> None:
        super().__init__()
        if callable(getattr(model, "loss", None)):
            warn(
                "no_effect",
                f"{type(model).__name__}.loss has no effect: a semantic model is trained with the loss that the keys "
                "loss.cross_entropy, loss.dice and loss.focal describe.",
            )
        self.channels = match_channels(output_names(model), labels)
        table = [*map(self.channels.classes.index, range(len(labels))), IGNORED]
        self.register_buffer("channel_of_class", torch.tensor(table), persistent=False)
        weights = [*class_weights(options.class_weights, pixels).tolist(), 0.0]
        self.loss = SemanticLoss(options, [weights[index] for index in self.channels.classes])

    def forward(self, model: Any, batch: Sequence[Example]) -> Tensor:
        images = _stacked([normalise(example["image"], model.mean, model.std) for example in batch], 0)
        target = _stacked([self.channel_of_class[example["masks"].long()] for example in batch], IGNORED)
        logits = model(images.to(torch.get_default_dtype()))
        if len(self.channels.kept) < self.channels.total:
            logits = logits[:, list(self.channels.kept)]
        if logits.shape[-2:] != target.shape[-2:]:
            logits = functional.interpolate(logits, target.shape[-2:], mode="bilinear", align_corners=False)
        return self.loss(logits, target)


class InstanceObjective(nn.Module):
    """The model's own loss. Its outputs are the dataset's classes, in their order."""

    def forward(self, model: Any, batch: Sequence[Example]) -> Tensor:
        images = [normalise(example["image"], model.mean, model.std) for example in batch]
        return model.loss(images, [{key: example[key] for key in ("boxes", "labels", "masks")} for example in batch])
