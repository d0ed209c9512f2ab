"""Mask R-CNN (He et al. 2017), from torchvision, for crowded scenes and large images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .base import PLACEHOLDER_OUTPUTS, Model, full_precision, logger, resized_layer, warn_unused, with_training_facts
from .checkpoint import restore
from .detections import paste_masks, requiring_finite_outputs
from .entries import Selection
from .imagenet import fetch_encoder, timm_config, timm_repo
from .maskrcnn_nets import build_net
from .weights import Weights, count_outputs, load_state, read_weights, read_weights_if_given

_FULL_SIZE = {"min_size": 800, "max_size": 1333, "anchor_sizes": [32, 64, 128, 256, 512], "proposals": 2000}
_SMALL = {"min_size": 320, "max_size": 533, "anchor_sizes": [16, 32, 64, 128, 256], "proposals": 1000}
_FILTERS = {"max_detections": 1000, "score_floor": 0.05, "nms_threshold": 0.5}
DEFAULTS: dict[str, dict[str, Any]] = {
    "v1": {"encoder": "resnet50.a1_in1k", **_FULL_SIZE, **_FILTERS},
    "v2": {"encoder": "resnet50.a1_in1k", **_FULL_SIZE, **_FILTERS},
    "small": {"encoder": "resnet18.a1_in1k", **_SMALL, **_FILTERS},
}
# Names before torchvision 0.13, which its own COCO weights still have.
LEGACY_KEYS = [
    (r"(fpn\.(?:inner|layer)_blocks\.\d)\.(weight|bias)$", r"\1.0.\2"),
    (r"(rpn\.head\.conv)\.(weight|bias)$", r"\1.0.0.\2"),
    *((rf"mask_head\.mask_fcn{index + 1}\.", f"mask_head.{index}.0.") for index in range(4)),
]
MASKS_PER_CHUNK = 128


class MaskRcnn(Model):
    family = "maskrcnn"
    task = "instance"

    def __init__(self, variant: str, outputs: int, frozen_norm: bool, encoder: str, **settings: Any) -> None:
        check_settings(settings)
        super().__init__(build_net(variant, encoder, outputs, settings["anchor_sizes"], frozen_norm), outputs)
        self.variant = variant
        self.frozen_norm = frozen_norm
        self.encoder = encoder
        self.settings = settings
        if variant == "small" and (config := timm_config(encoder)):
            self.mean, self.std = config.mean, config.std
        self.warned_of_cap = False
        transform, rpn, heads = self.net.transform, self.net.rpn, self.net.roi_heads
        transform.min_size, transform.max_size = (settings["min_size"],), settings["max_size"]
        proposals = max(settings["proposals"], settings["max_detections"])
        rpn._pre_nms_top_n["testing"] = rpn._post_nms_top_n["testing"] = proposals
        heads.detections_per_img = settings["max_detections"]
        heads.score_thresh, heads.nms_thresh = settings["score_floor"], settings["nms_threshold"]

    @property
    def backbone(self) -> nn.Module:
        return self.net.backbone.body

    def arguments(self) -> dict[str, Any]:
        return {
            "variant": self.variant,
            "outputs": len(self.classes),
            "frozen_norm": self.frozen_norm,
            "encoder": self.encoder,
            **self.settings,
        }

    def resize_head(self, outputs: int) -> None:
        boxes, masks = self.net.roi_heads.box_predictor, self.net.roi_heads.mask_predictor
        boxes.cls_score = resized_layer(boxes.cls_score, outputs + 1)
        boxes.bbox_pred = resized_layer(boxes.bbox_pred, 4 * (outputs + 1))
        masks.mask_fcn_logits = resized_layer(masks.mask_fcn_logits, outputs + 1)

    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        from torchvision.models.detection.transform import resize_boxes

        size = list(images.shape[-2:])
        batch, _ = self.net.transform(list(images))
        features = self._features(batch.tensors)
        detections = []
        with full_precision(images), requiring_finite_outputs(last_layers(self.net)):
            proposals, _ = self.net.rpn(batch, features)
            for index, shape in enumerate(batch.image_sizes):
                pyramid = {level: maps[index, None] for level, maps in features.items()}
                boxes, scores, labels = self._detect(pyramid, proposals[index], shape)
                probabilities = self._segment(pyramid, boxes, labels, shape)
                boxes = resize_boxes(boxes, shape, size)
                masks = paste_masks(probabilities, boxes, size)
                detections.append({"boxes": boxes, "labels": labels - 1, "scores": scores, "masks": masks})
        return detections

    def loss(self, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        if not self.training:
            raise RuntimeError("Mask R-CNN has a loss only in training mode.")
        batch, resized = self.net.transform(list(images), [torchvision_target(target) for target in targets])
        features = self._features(batch.tensors)
        with full_precision(batch.tensors):
            proposals, rpn_losses = self.net.rpn(batch, features, resized)
            _, head_losses = self.net.roi_heads(features, proposals, batch.image_sizes, resized)
        return torch.stack([*rpn_losses.values(), *head_losses.values()]).sum()

    def _features(self, images: Tensor) -> dict[str, Tensor]:
        """The feature pyramid, cast to the heads' dtype: boxes in bfloat16 would come in steps of 4 pixels at 800."""
        dtype = self.net.rpn.head.cls_logits.weight.dtype
        return {level: maps.to(dtype) for level, maps in self.net.backbone(images).items()}

    def _detect(
        self, features: dict[str, Tensor], proposals: Tensor, shape: Sequence[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One image's boxes, scores and labels, after non-maximum suppression."""
        heads = self.net.roi_heads
        logits, offsets = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, [proposals], [shape])))
        (boxes,), (scores,), (labels,) = heads.postprocess_detections(logits, offsets, [proposals], [shape])
        if len(boxes) == heads.detections_per_img and not self.warned_of_cap:
            self.warned_of_cap = True
            logger.warning(
                f"An image reached Mask R-CNN's cap of {len(boxes)} detections, so objects may have been "
                "dropped. Raise model.max_detections."
            )
        return boxes, scores, labels

    def _segment(self, features: dict[str, Tensor], boxes: Tensor, labels: Tensor, shape: Sequence[int]) -> Tensor:
        """Each box's mask probabilities. In one piece, the mask head takes a gigabyte for 1,000 boxes."""
        heads = self.net.roi_heads
        chunks = []
        for box_chunk, label_chunk in zip(boxes.split(MASKS_PER_CHUNK), labels.split(MASKS_PER_CHUNK), strict=True):
            logits = heads.mask_predictor(heads.mask_head(heads.mask_roi_pool(features, [box_chunk], [shape])))
            chunks.append(logits.take_along_dim(label_chunk[:, None, None, None], dim=1).sigmoid())
        return torch.cat(chunks)


@with_training_facts(training_advice="For mushrooms, experiment=mushroom_zero_shot trains on synthetic data.")
def load_maskrcnn(
    variant: str = "v1",
    weights: str | None = None,
    revision: str | None = None,
    pretrained: bool = True,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
    **options: Any,
) -> MaskRcnn:
    """`options` are the keys of `DEFAULTS`. A null one takes a checkpoint's value, or else the default."""
    if variant not in DEFAULTS:
        raise ValueError(f"model.variant={variant} is unknown. Choose from {', '.join(DEFAULTS)}.")
    if unknown := sorted(options.keys() - DEFAULTS[variant].keys()):
        raise ValueError(f"Mask R-CNN has no option {unknown[0]}. It has {', '.join(DEFAULTS[variant])}.")
    given = {key: value for key, value in options.items() if value is not None}
    options = {**DEFAULTS[variant], **given}
    check_settings(options)
    saved = read_weights_if_given(weights, revision, pretrained, Selection(weights_key, weights_prefix))
    if saved is None:
        model = MaskRcnn(variant, PLACEHOLDER_OUTPUTS, frozen_norm=pretrained and variant != "v2", **options)
        if pretrained:
            load_imagenet(model.backbone, model.encoder)
    elif saved.header is not None:
        model = restore(saved, MaskRcnn, **{key: value for key, value in given.items() if key != "encoder"})
        if model.variant != variant:
            raise ValueError(f"{weights} holds the {model.variant} Mask R-CNN, not {variant}. Use model=checkpoint.")
    else:
        model = _from_state(saved, variant, options)
    encoder = given.get("encoder", model.encoder)
    if encoder != model.encoder:
        warn_unused("encoder", encoder, f"model.weights sets the encoder, which is {model.encoder}")
    elif "encoder" in given and variant != "small" and not _encoder_has_effect(encoder, saved, pretrained):
        warn_unused("encoder", encoder, "this Mask R-CNN is always a ResNet-50, and no ImageNet weights are loaded")
    _warn_of_overridden_settings(model.settings, given)
    return model.eval()


def _encoder_has_effect(encoder: str, saved: Weights | None, pretrained: bool) -> bool:
    """Whether the encoder's name is the default, or chooses ImageNet weights, or did so for this checkpoint."""
    if encoder == DEFAULTS["v1"]["encoder"]:
        return True
    if saved is None:
        return pretrained
    return saved.header is not None


def _warn_of_overridden_settings(settings: dict[str, Any], given: dict[str, Any]) -> None:
    if "proposals" in given and settings["proposals"] < settings["max_detections"]:
        reason = f"there are never fewer than model.max_detections={settings['max_detections']}. Lower that too"
        warn_unused("proposals", settings["proposals"], reason)
    if "min_size" in given and settings["min_size"] > settings["max_size"]:
        reason = f"model.max_size={settings['max_size']} limits the long side to less. Raise that too"
        warn_unused("min_size", settings["min_size"], reason)


def _from_state(saved: Weights, variant: str, options: dict[str, Any]) -> MaskRcnn:
    """The model in a bare state dict of torchvision."""
    with_background = count_outputs(saved.state, "box_predictor.cls_score.bias")
    outputs = with_background - 1 if with_background else PLACEHOLDER_OUTPUTS
    model = MaskRcnn(variant, outputs, frozen_norm=variant != "v2", **options)
    state = {rename_legacy_key(key): value for key, value in saved.state.items()}
    remedy = "Choose the one of model=maskrcnn, maskrcnn_v2 and maskrcnn_small that the weights were trained as."
    load_state(model.net, state, saved.source.name, remedy, saved.entries)
    model.mark_loaded(saved.source.revision)
    return model


def load_imagenet(body: nn.Module, encoder: str) -> None:
    """Load a timm classifier's weights into the layers of it that a detector keeps."""
    saved = read_weights(fetch_encoder(timm_repo(encoder)))
    # timm flattens `stages.0` to `stages_0` when it cuts a classifier down to its features.
    body_keys = {key.replace("_", "."): key for key in body.state_dict()}
    state = {}
    for key, value in saved.state.items():
        dotted = key.replace("_", ".")
        if dotted in body_keys:
            state[body_keys[dotted]] = value
    load_state(body, state, saved.source.name, "Choose another model.encoder.")


def check_settings(settings: dict[str, Any]) -> None:
    for key in ("min_size", "max_size", "proposals", "max_detections"):
        if not isinstance(settings[key], int) or settings[key] < 1:
            raise ValueError(f"model.{key} must be a positive whole number, not {settings[key]}.")
    for key in ("score_floor", "nms_threshold"):
        if not isinstance(settings[key], int | float) or not 0 <= settings[key] <= 1:
            raise ValueError(f"model.{key} must be between 0 and 1, not {settings[key]}.")
    sizes = settings["anchor_sizes"]
    one_per_level = isinstance(sizes, list) and len(sizes) == 5
    if not one_per_level or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(f"model.anchor_sizes must be five sizes in pixels, one per pyramid level, not {sizes}.")


def last_layers(rcnn: nn.Module) -> list[nn.Module]:
    """The output layers of the three heads, whose values torchvision goes on to filter."""
    names = ["rpn.head.cls_logits", "rpn.head.bbox_pred", "roi_heads.mask_predictor"]
    names += ["roi_heads.box_predictor.cls_score", "roi_heads.box_predictor.bbox_pred"]
    return [layer for name, layer in rcnn.named_modules() if name in names]


def rename_legacy_key(key: str) -> str:
    for old, new in LEGACY_KEYS:
        key = re.sub(old, new, key)
    return key


def torchvision_target(target: dict[str, Tensor]) -> dict[str, Tensor]:
    """Make room for the background label, and drop boxes that a crop has left without area."""
    boxes = target["boxes"].float().reshape(-1, 4)
    keep = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    objects = {"boxes": boxes, "labels": target["labels"].long() + 1, "masks": target["masks"]}
    # Selecting would copy the full-size masks, and wait for the device once for each tensor.
    return objects if keep.all() else {name: values[keep] for name, values in objects.items()}
