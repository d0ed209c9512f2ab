"""An instance model as it is: torchvision's Mask R-CNN, or any module that returns a dict for each image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .adapters import Adapter, InputFormat, stated_outputs
from .base import logger
from .detections import requiring_finite_outputs
from .maskrcnn import last_layers, torchvision_target


class InstanceAdapter(Adapter):
    task = "instance"

    def __init__(self, net: nn.Module, inputs: InputFormat, outputs: int) -> None:
        super().__init__(net, inputs, outputs)
        self.warned_of_cap = False
        if rcnn := find_rcnn(net):
            self.settings["max_detections"] = rcnn.roi_heads.detections_per_img

    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        rcnn = find_rcnn(self.net)
        heads = [] if rcnn is None else last_layers(rcnn)
        with requiring_finite_outputs(heads) if heads else nullcontext():
            outputs = self.net(self.in_channel_order(images))
        cap = self.settings.get("max_detections")
        if not self.warned_of_cap and any(len(output.get("scores", ())) == cap for output in outputs):
            self.warned_of_cap = True
            logger.warning(
                f"An image reached Mask R-CNN's cap of {cap} detections, so objects may have been dropped. "
                "Raise box_detections_per_img in model.args."
            )
        return [_by_contract(output) for output in outputs]

    def loss(self, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        images = [self.in_channel_order(image) for image in images]
        if hasattr(self.net, "loss"):
            return self.net.loss(images, targets)
        losses = self.net(images, [torchvision_target(target) for target in targets])
        return torch.stack(list(losses.values())).sum()


def _by_contract(output: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """torchvision's form is known by its (N, 1, H, W) probabilities. Its labels count from 1, after the background."""
    masks = output.get("masks")
    if masks is None or masks.ndim != 4:
        return dict(output)
    return {**output, "labels": output["labels"] - 1, "masks": masks[:, 0] > 0.5}


def find_rcnn(net: nn.Module) -> Any:
    """torchvision's detector, if `net` is one or holds one. It is known by name, which spares the import."""
    for _, layer in net.named_modules():  # Some networks, such as ESPNet, assign to `modules`.
        if any(base.__name__ == "GeneralizedRCNN" for base in type(layer).__mro__):
            return layer
    return None


def is_detections(output: Any) -> bool:
    return isinstance(output, list | tuple) and any(isinstance(image, Mapping) and "boxes" in image for image in output)


def rcnn_inputs(rcnn: Any, mean: Any, std: Any, bgr: bool, bands: int | None = None) -> InputFormat:
    """torchvision's detectors normalise by themselves, so they take values in [0, 1] unless the user says otherwise."""
    if mean is None and std is None:
        taken = len(rcnn.transform.image_mean)
        return InputFormat((0.0,) * taken, (1.0,) * taken, bgr, taken)
    inputs = InputFormat.checked(mean, std, bgr, bands)
    inner = (tuple(rcnn.transform.image_mean), tuple(rcnn.transform.image_std))
    if all(any(shift) or set(scale) != {1} for shift, scale in (inner, (inputs.mean, inputs.std))):
        logger.warning(
            "Images are normalised twice: by model.mean and model.std, and again inside torchvision's detector. "
            "Leave both keys out, unless it was trained that way."
        )
    return inputs


def adapt_detector(net: nn.Module, inputs: InputFormat, classes: Sequence[str | None] | int | None) -> InstanceAdapter:
    rcnn = find_rcnn(net)
    if rcnn is not None and not rcnn.roi_heads.has_mask():
        raise ValueError(f"{type(rcnn).__name__} predicts no masks. Choose a model.target that does, a Mask R-CNN.")
    classifier = getattr(rcnn.roi_heads.box_predictor, "cls_score", None) if rcnn is not None else None
    if isinstance(classifier, nn.Linear):
        return InstanceAdapter(net, inputs, classifier.out_features - 1)
    return InstanceAdapter(net, inputs, stated_outputs(classes, "The model returns detections"))
