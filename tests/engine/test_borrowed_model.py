"""`segharness.evaluate` changes no model, and no random state of its caller's."""

import random

import numpy as np
import pytest
import torch

import segharness
from segharness.models.smp import load_smp
from tests.stubs import oracle_data


@pytest.fixture
def data(tmp_path):
    masks = [np.tile(np.repeat([0, 1, 2, 2], 8), (32, 1))] * 2
    oracle_data(tmp_path, masks, [mask * 20 for mask in masks], classes=3)
    return segharness.FolderData(["c0", "c1", "c2"], images=tmp_path / "images", masks=tmp_path / "masks")


def tensors_of(model):
    return {key: tensor.clone() for key, tensor in model.state_dict().items()}


def assert_unchanged(model, before):
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
def test_a_head_trained_in_one_s_own_loop_is_the_one_that_is_scored(data):
    torch.manual_seed(0)
    model = load_smp("unet", "tu-test_resnet", pretrained=False, options={"decoder_channels": [8] * 5})
    model.new_head(data.labels.names)
    sample = data.load(data.split().items[0])
    mean, std = (torch.tensor(values)[:, None, None] for values in (model.mean, model.std))
    images = ((sample.image / 255 - mean) / std).expand(2, -1, -1, -1)
    optimizer = torch.optim.Adam(model.train().parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), sample.truth.long().expand(2, -1, -1)).backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (model.eval()(images).argmax(1) == sample.truth).float().mean().item()
    weights, gradient = tensors_of(model.train()), model.net.segmentation_head[0].weight.grad.clone()
    states = torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()

    run = segharness.evaluate(model, data, trainer={"deterministic": True})

    assert run.metrics["pixel_accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.9
    assert not any("untrained" in warning for warning in run.results["warnings"])
    assert not run.results["exposure"]["known"]
    assert_unchanged(model, weights)
    assert model.training
    assert torch.equal(model.net.segmentation_head[0].weight.grad, gradient)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1].tolist(), random.getstate()) == states[1:]
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_a_model_that_must_change_is_copied(data, precision):
    model = load_smp("unet", "tu-test_resnet", pretrained=False)
    if precision != "32-true":
        model.new_head(data.labels.names)
    weights = tensors_of(model)
    run = segharness.evaluate(model, data, trainer={"precision": precision})
    assert any("untrained" in warning for warning in run.results["warnings"])
    assert_unchanged(model, weights)
