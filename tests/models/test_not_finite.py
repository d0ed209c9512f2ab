"""An instance model drops what fails a threshold, which NaN always does."""

import pytest
import torch

from segharness.models.mask2former import load_mask2former
from tests.helpers import run
from tests.scenes import coco, entry, grid, paint, saved

from .test_maskrcnn import small
from .tiny import save_checkpoint, save_mask2former


def spoil(model, name):
    model.net.get_parameter(name).data.view(-1)[0] = torch.nan
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer",
    [
        "backbone.body.layer2.0.conv1",
        "rpn.head.cls_logits",
        "rpn.head.bbox_pred",
        "roi_heads.box_head.fc6",
        "roi_heads.box_predictor.cls_score",
        "roi_heads.box_predictor.bbox_pred",
        "roi_heads.mask_predictor.conv5_mask",
    ],
)
def test_one_nan_weight_anywhere_in_mask_rcnn_is_an_error(layer):
    model = spoil(small(proposals=10, max_detections=10), f"{layer}.weight")
    with torch.inference_mode(), pytest.raises(FloatingPointError):
        model(torch.randn(1, 3, 64, 64))


@pytest.mark.parametrize(
    "layer", ["class_predictor", "model.transformer_module.decoder.mask_predictor.mask_embedder.2.0"]
)
def test_one_nan_weight_in_mask2former_is_an_error(layer, tmp_path):
    model = spoil(load_mask2former(save_mask2former(tmp_path, 2)), f"{layer}.weight")
    with torch.inference_mode(), pytest.raises(FloatingPointError):
        model(torch.randn(1, 3, 64, 64))


def test_the_command_names_the_image_and_gives_no_score(tmp_path):
    model = spoil(small(proposals=10, max_detections=10), "backbone.body.layer2.0.conv1.weight")
    paint(tmp_path / "bed1.png", grid(2))
    data = saved(tmp_path, coco(map(entry, grid(2))))[:2]
    weights = f"model.weights={save_checkpoint(tmp_path / 'best.ckpt', model)}"
    outcome = run("evaluate", *data, "model=checkpoint", weights, f"output_dir={tmp_path / 'run'}")
    outcome.refused("bed1", "NaN or infinite", "Check the weights")
    assert not (tmp_path / "run/results.json").exists()
