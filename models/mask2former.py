"""Mask2Former (Cheng et al. 2022) and EoMT for instances, from transformers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import freeze_unused, logger, pad, resize, with_training_facts
from .detections import all_finite, require_finite, tight_boxes
from .entries import Selection
from .eomt import fit_into_square, fitted_size
from .pretrained import TransformersModel
from .queries import EOMT_NETS, MIN_SIDE, QUERY_NETS, query_backbone, resize_query_head
from .weights import read_weights

STRIDE = 32
# How many float pixels of upsampled masks exist at a time.
CHUNK_PIXELS = 2**24


class Mask2Former(TransformersModel):
    family = "mask2former"
    task = "instance"
    model_types = ("mask2former", *EOMT_NETS)

    def __init__(self, net: Any, score_floor: float = 0.05) -> None:
        super().__init__(net)
        self.settings = {"score_floor": score_floor, "max_detections": net.config.num_queries}
        self.warned_of_cap = False
        self.side: int | None = net.config.image_size if net.config.model_type in EOMT_NETS else None
        """The side of the only square that the network takes, if it is an EoMT."""
        if self.side:  # It uses every parameter.
            self.settings["input_size"] = [self.side, self.side]
        else:
            freeze_unused(self, self._sum_of_outputs)

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        import transformers

        return getattr(transformers, QUERY_NETS[model_type])

    @staticmethod
    def backbone_of(net: Any) -> nn.Module:
        return query_backbone(net)

    def arguments(self) -> dict[str, Any]:
        return {**super().arguments(), "score_floor": self.settings["score_floor"]}

    def resize_head(self, outputs: int) -> None:
        resize_query_head(self.net, outputs)

    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        if self.side:
            padded, size = self._in_square(images, self.side), fitted_size(images, self.side)
        else:
            padded, size = pad(images, STRIDE, MIN_SIDE), (images.shape[-2], images.shape[-1])
        output = self.net(padded)
        require_finite([all_finite(output.class_queries_logits, output.masks_queries_logits)])
        detections = [
            decode_instances(classes, masks, padded.shape[-2:], size, self.settings["score_floor"], images.shape[-2:])
            for classes, masks in zip(output.class_queries_logits, output.masks_queries_logits, strict=True)
        ]
        cap = self.settings["max_detections"]
        if not self.warned_of_cap and any(len(image_detections["scores"]) == cap for image_detections in detections):
            self.warned_of_cap = True
            name = "EoMT" if self.side else "Mask2Former"
            logger.warning(
                f"An image used all {cap} queries of {name}, so objects may have been dropped. "
                "Weights with more queries can find more."
            )
        return detections

    def loss(self, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        masks = [target["masks"].float() for target in targets]
        if self.side:
            images = [self._in_square(image[None], self.side)[0] for image in images]
            masks = [fit_into_square(of_image[:, None], self.side)[:, 0].round() for of_image in masks]
        else:
            height, width = (max(image.shape[axis] for image in images) for axis in (-2, -1))

            def pad_to_batch(maps: Tensor) -> Tensor:
                largest = F.pad(maps, (0, width - maps.shape[-1], 0, height - maps.shape[-2]))
                return pad(largest, STRIDE, MIN_SIDE)

            images, masks = list(map(pad_to_batch, images)), list(map(pad_to_batch, masks))
        labels = [target["labels"].long() for target in targets]
        return self.net(torch.stack(images), mask_labels=masks, class_labels=labels).loss.sum()

    def _in_square(self, images: Tensor, side: int) -> Tensor:
        """EoMT is trained with black padding."""
        black = [-mean / std for mean, std in zip(self.mean, self.std, strict=True)]
        return fit_into_square(images, side, images.new_tensor(black).view(-1, 1, 1))

    def _sum_of_outputs(self, images: Tensor) -> Tensor:
        """A scalar that depends on every parameter in use, for `freeze_unused`."""
        output = self.net(pad(images, STRIDE, MIN_SIDE))
        return output.class_queries_logits.sum() + output.masks_queries_logits.sum()


def decode_instances(
    class_logits: Tensor,
    mask_logits: Tensor,
    padded_size: Sequence[int],
    size: Sequence[int],
    score_floor: float,
    original_size: Sequence[int] | None = None,
) -> dict[str, Tensor]:
    """The paper's inference: the best (query, class) pairs, each scored by its class and its mean mask.

    The (Q, h, w) `mask_logits` span `padded_size`, whose top left `size` pixels are the image. If that was resized,
    the masks go back to its `original_size`.
    """
    original_size = original_size or size
    probabilities = class_logits.float().softmax(dim=-1)[:, :-1]
    scores, pairs = probabilities.flatten().topk(len(probabilities))
    confident = scores > score_floor
    scores, pairs = scores[confident], pairs[confident]
    queries, labels = pairs // probabilities.shape[1], pairs % probabilities.shape[1]
    masks = torch.empty(len(pairs), *original_size, dtype=torch.bool, device=mask_logits.device)
    step = max(CHUNK_PIXELS // max(math.prod(padded_size), math.prod(original_size)), 1)
    for start in range(0, len(pairs), step):
        chunk = slice(start, start + step)
        logits = resize(mask_logits[queries[chunk], None].float(), padded_size)[..., : size[0], : size[1]]
        logits = resize(logits, original_size)[:, 0]
        inside = logits > 0
        masks[chunk] = inside
        areas = inside.count_nonzero((1, 2)).clamp_min(1)
        scores[chunk] *= logits.sigmoid_().mul_(inside).sum((1, 2)) / areas
    keep = scores > score_floor  # An empty mask has scored 0.
    if not keep.all():  # Indexing copies the masks.
        masks = masks[keep]
    return {"boxes": tight_boxes(masks), "labels": labels[keep], "scores": scores[keep], "masks": masks}


@with_training_facts(training_advice="For mushrooms, experiment=mushroom_zero_shot trains on synthetic data.")
def load_mask2former(
    weights: str | None = None,
    revision: str | None = None,
    score_floor: float | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
) -> Mask2Former:
    if weights is None:
        raise ValueError(
            "model=mask2former needs model.weights: a Hub id such as "
            "facebook/mask2former-swin-tiny-coco-instance, or a folder."
        )
    if score_floor is not None and not (isinstance(score_floor, int | float) and 0 <= score_floor <= 1):
        raise ValueError(f"model.score_floor must be between 0 and 1, not {score_floor}.")
    options: dict[str, Any] = {} if score_floor is None else {"score_floor": score_floor}
    return Mask2Former.from_weights(read_weights(weights, revision, Selection(weights_key, weights_prefix)), **options)
