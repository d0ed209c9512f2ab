"""Real pretrained weights from the Hub."""

import re

import pytest
import torch

from segharness.models.dinov2_linear import load_dinov2_linear
from segharness.models.maskrcnn import load_maskrcnn
from segharness.models.smp import load_smp
from segharness.models.sources import fetch
from segharness.models.weights import read_weights

pytestmark = pytest.mark.network


def test_encoders_start_from_imagenet():
    imagenet = read_weights(fetch("timm/resnet18.a1_in1k")).state
    unet, maskrcnn = load_smp("unet", "tu-resnet18"), load_maskrcnn("small")
    for model, encoder in ((unet, unet.backbone.model), (maskrcnn, maskrcnn.backbone)):
        assert (model.untrained, model.history) == (True, "generic")
        for key in ("layer4.1.conv2.weight", "layer4.1.bn2.running_var"):
            assert torch.equal(encoder.state_dict()[key], imagenet[key])


def test_dinov2_gives_the_features_of_transformers():
    from transformers import Dinov2Model

    source = fetch("facebook/dinov2-small")
    model, images = load_dinov2_linear(source.name), torch.randn(1, 3, 28, 42)
    assert (model.untrained, model.history) == (True, "generic")
    assert re.fullmatch("[0-9a-f]{40}", model.revision)
    with torch.inference_mode():
        expected = Dinov2Model.from_pretrained(source.path)(images).last_hidden_state
        torch.testing.assert_close(model.backbone(images).last_hidden_state, expected)
