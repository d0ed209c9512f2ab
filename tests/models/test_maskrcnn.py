import logging
import re

import pytest
import torch
from torchvision.models import detection
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import masks_to_boxes

from segharness.models.checkpoint import load_checkpoint
from segharness.models.detections import paste_masks, tight_boxes
from segharness.models.maskrcnn import load_maskrcnn

from .tiny import save_checkpoint

TINY = {"min_size": 64, "max_size": 96}


def small(**options):
    torch.manual_seed(0)
    model = load_maskrcnn("small", pretrained=False, **{**TINY, "encoder": "resnet10t", **options})
    model.new_head(["cap", "stem"])
    return model


def square_target(count, size=(64, 64)):
    masks = torch.zeros(count, *size, dtype=torch.bool)
    masks[:, 8:40, 16:48] = True
    boxes = torch.tensor([[16.0, 8, 48, 40]]).repeat(count, 1)
    return {"boxes": boxes, "labels": torch.ones(count, dtype=torch.long), "masks": masks}


@pytest.mark.parametrize("seed", range(5))
def test_pasted_masks_equal_torchvisions(seed):
    torch.manual_seed(seed)
    corners = (torch.rand(30, 2, 2) * 1.2 - 0.1).clamp(0, 1).sort(dim=1).values * torch.tensor([83, 57])
    boxes, probabilities = corners.flatten(1), torch.rand(30, 1, 28, 28)
    expected = paste_masks_in_image(probabilities, boxes, (57, 83))[:, 0] > 0.5
    masks = paste_masks(probabilities, boxes, (57, 83))
    assert expected.any()
    assert torch.equal(masks, expected)


def test_tight_boxes_end_after_the_last_pixel():
    masks = torch.rand(20, 9, 13, generator=torch.Generator().manual_seed(0)) > 0.93
    boxes = tight_boxes(masks)
    assert torch.equal(boxes, masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["v1", "v2"])
def test_a_raw_state_dict_predicts_what_torchvision_does(variant, tmp_path):
    torch.manual_seed(0)
    build = detection.maskrcnn_resnet50_fpn if variant == "v1" else detection.maskrcnn_resnet50_fpn_v2
    limits = {"rpn_pre_nms_top_n_test": 6, "rpn_post_nms_top_n_test": 6, "box_detections_per_img": 6}
    stock = build(weights_backbone=None, num_classes=4, **limits, **TINY).eval()
    for name, parameter in stock.backbone.body.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.data.fill_(0.1)  # Keeps a random ResNet's activations in range.
    state = stock.state_dict()
    if variant == "v1":  # As torchvision's COCO file names them.
        state = {re.sub(r"(_blocks\.\d|head\.conv)(\.0)+", r"\1", key): value for key, value in state.items()}
        state = {re.sub(r"mask_head\.0\.0", "mask_head.mask_fcn1", key): value for key, value in state.items()}
    torch.save({"model": state}, tmp_path / "model.pth")
    model = load_maskrcnn(variant, tmp_path / "model.pth", proposals=6, max_detections=6, **TINY)
    image = torch.rand(3, 90, 120)
    with torch.inference_mode():
        [expected] = stock([image])
        [found] = model((image[None] - torch.tensor(model.mean).view(3, 1, 1)) / torch.tensor(model.std).view(3, 1, 1))
    assert (model.classes, model.untrained, len(found["boxes"])) == ([None] * 3, False, 6)
    assert torch.equal(found["labels"], expected["labels"] - 1)
    torch.testing.assert_close(found["boxes"], expected["boxes"], atol=1e-2, rtol=0)
    torch.testing.assert_close(found["scores"], expected["scores"], atol=1e-4, rtol=0)
    assert (found["masks"] == (expected["masks"][:, 0] > 0.5)).float().mean() > 0.9999
    with pytest.raises(ValueError, match="maskrcnn_v2"):
        load_maskrcnn("small", tmp_path / "model.pth")


@pytest.mark.slow
def test_more_than_300_objects_can_be_found():
    with torch.inference_mode():
        [found] = small(min_size=160, max_size=160)(torch.randn(1, 3, 160, 160))
    assert len(found["boxes"]) > 300
    assert (found["masks"].dtype, found["masks"].shape[1:]) == (torch.bool, (160, 160))
    assert set(found["labels"].tolist()) <= {0, 1}


def test_reaching_the_cap_warns_once(caplog):
    model = small(max_detections=3, proposals=20)
    with caplog.at_level(logging.WARNING, "segharness.models"), torch.inference_mode():
        model(torch.randn(2, 3, 64, 64))
    assert ["model.max_detections" in message for message in caplog.messages] == [True]


def test_an_image_without_detections_gives_empty_tensors():
    with torch.inference_mode():
        [found] = small(score_floor=1.0, proposals=20, max_detections=20)(torch.randn(1, 3, 30, 50))
    assert [tuple(found[key].shape) for key in ("boxes", "labels", "masks")] == [(0, 4), (0,), (0, 30, 50)]


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(1, 0), (0, 0)])
def test_every_trainable_weight_gets_a_gradient_even_without_objects(counts):
    model = small().train()
    images = [torch.randn(3, 64, 64), torch.randn(3, 64, 80)]
    targets = [square_target(count, image.shape[1:]) for count, image in zip(counts, images, strict=True)]
    loss = model.loss(images, targets)
    loss.backward()
    assert loss.isfinite()
    assert [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.slow
def test_a_checkpoint_keeps_its_settings_unless_they_are_given(tmp_path):
    model = small(anchor_sizes=[8, 16, 24, 32, 48], proposals=20, max_detections=10)
    file = save_checkpoint(tmp_path / "best.ckpt", model)
    images = torch.randn(1, 3, 50, 70)
    for loaded in (load_checkpoint(file), load_maskrcnn("small", file, min_size=None)):
        assert (loaded.settings, loaded.classes) == (model.settings, ["cap", "stem"])
        with torch.inference_mode():
            torch.testing.assert_close(loaded(images), model(images))
    assert load_maskrcnn("small", file, max_detections=7).settings["max_detections"] == 7


def test_boxes_stay_float32_under_autocast():
    model = small(proposals=5, max_detections=5)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        [found] = model(torch.randn(1, 3, 64, 64))
    assert found["boxes"].dtype == found["scores"].dtype == torch.float32


@pytest.mark.parametrize(
    "options", [{"anchor_sizes": [8, 16]}, {"max_detections": 0}, {"score_floor": 5}, {"encoder": "resnet19"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"model.{next(iter(options))}"):
        small(**options)
