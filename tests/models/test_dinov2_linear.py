import json

import pytest
import torch
from transformers import Dinov2Model

from segharness.models.dinov2_linear import load_dinov2_linear

from .checks import check_semantic
from .tiny import save_dinov2, save_segformer


def test_a_backbone_gets_an_untrained_head(tmp_path):
    model = load_dinov2_linear(save_dinov2(tmp_path / "backbone"))
    assert (model.untrained, model.history) == (True, "unknown")
    check_semantic(model, tmp_path)
    assert load_dinov2_linear(tmp_path / "best.ckpt").classes == ["a", "b", "c"]


def test_the_authors_layout_is_a_convolution_on_the_last_patch_tokens(tmp_path):
    backbone, head = Dinov2Model.from_pretrained(save_dinov2(tmp_path)), torch.nn.Conv2d(16, 5, 1)
    state = {**backbone.state_dict(prefix="dinov2."), **head.state_dict(prefix="classifier.classifier.")}
    torch.save({"model_state_dict": state}, tmp_path / "trained.pth")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "num_labels": 5}))
    model, images = load_dinov2_linear(tmp_path / "trained.pth"), torch.randn(2, 3, 28, 42)
    with torch.inference_mode():
        tokens = backbone(images).last_hidden_state[:, 1:]
        torch.testing.assert_close(model(images), head(tokens.reshape(2, 2, 3, 16).permute(0, 3, 1, 2)))
    assert (model.classes, model.untrained) == ([None] * 5, False)


def test_another_architecture_is_refused(tmp_path):
    with pytest.raises(ValueError, match="holds a segformer model, but model=dinov2_linear"):
        load_dinov2_linear(save_segformer(tmp_path, 3))
