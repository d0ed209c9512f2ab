"""The three Mask R-CNN networks, with random weights."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from .imagenet import timm_config

# The network's own normalisation is switched off, since its input is already normalised.
NO_NORMALISATION = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
STRIDES = (4, 8, 16, 32)
SMALL_WIDTH = 64


class TimmPyramid(nn.Module):
    """A feature pyramid on a timm encoder, with the member names of torchvision's own."""

    def __init__(self, encoder: str, width: int) -> None:
        import timm
        from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

        super().__init__()
        timm_config(encoder)  # Refuses an unknown name.
        try:
            self.body = timm.create_model(encoder, features_only=True, out_indices=(-4, -3, -2, -1))
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"model.encoder={encoder} gives no feature maps ({error}).") from error
        if tuple(self.body.feature_info.reduction()) != STRIDES:
            raise ValueError(f"model.encoder={encoder} has no feature maps at strides {STRIDES}. Try resnet18.")
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), width, LastLevelMaxPool())
        self.out_channels = width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.fpn(OrderedDict((str(level), maps) for level, maps in enumerate(self.body(images))))


def build_net(variant: str, encoder: str, outputs: int, anchor_sizes: Sequence[int], frozen_norm: bool) -> Any:
    from torchvision.models import detection
    from torchvision.models.detection.anchor_utils import AnchorGenerator
    from torchvision.ops.poolers import LevelMapper

    if variant == "small":
        net = _small_net(encoder, outputs + 1)
    elif encoder.partition(".")[0] != "resnet50":
        raise ValueError(f"model.encoder={encoder} is not a resnet50. Only model=maskrcnn_small takes others.")
    else:
        build = detection.maskrcnn_resnet50_fpn if variant == "v1" else detection.maskrcnn_resnet50_fpn_v2
        net = build(weights=None, weights_backbone=None, num_classes=outputs + 1, **NO_NORMALISATION)
    net.rpn.anchor_generator = AnchorGenerator([(size,) for size in anchor_sizes], [(0.5, 1.0, 2.0)] * 5)
    for pool in (net.roi_heads.box_roi_pool, net.roi_heads.mask_roi_pool):
        # torchvision guesses these from the first image it sees, wrongly if that one is very thin.
        pool.scales, pool.map_levels = [1 / stride for stride in STRIDES], LevelMapper(2, 5)
    if frozen_norm:
        _freeze_like_torchvision(net.backbone.body)
    return net


def _small_net(encoder: str, outputs: int) -> Any:
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
    from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor

    return MaskRCNN(
        TimmPyramid(encoder, SMALL_WIDTH),
        box_head=TwoMLPHead(SMALL_WIDTH * 7 * 7, 256),
        box_predictor=FastRCNNPredictor(256, outputs),
        mask_head=MaskRCNNHeads(SMALL_WIDTH, [SMALL_WIDTH] * 2, dilation=1),
        mask_predictor=MaskRCNNPredictor(SMALL_WIDTH, SMALL_WIDTH // 2, outputs),
        rpn_pre_nms_top_n_train=500,
        rpn_post_nms_top_n_train=500,
        box_batch_size_per_image=128,
        **NO_NORMALISATION,
    )


def _freeze_like_torchvision(body: nn.Module) -> None:
    """Freeze batch norm, since detection batches are too small for its statistics, and the first layers."""
    from timm.layers import freeze_batch_norm_2d

    freeze_batch_norm_2d(body)
    for name, parameter in body.named_parameters():
        if name.startswith(("conv1.", "layer1.")):
            parameter.requires_grad_(False)
