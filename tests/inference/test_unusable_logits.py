"""Logits that decide nothing stop the run, and an image that may not fit is announced."""

import numpy as np
import pytest
import torch

import segharness
from segharness.inference import semantic
from tests.stubs import Oracle, oracle_data


class Masked(Oracle):
    """Rules out some classes on the left half, and predicts at half the size."""

    def __init__(self, ruled_out):
        super().__init__(outputs=3)
        self.ruled_out = ruled_out

    def forward(self, images):
        logits = super().forward(images)[..., ::2, ::2].clone()
        logits[:, self.ruled_out, :, :2] = -torch.inf
        return logits


@pytest.fixture
def data(tmp_path):
    oracle_data(tmp_path, [np.ones((8, 8))], [np.ones((8, 8))], classes=3)
    return segharness.FolderData(["c0", "c1", "c2"], images=tmp_path / "images", masks=tmp_path / "masks")


def test_a_pixel_with_every_class_ruled_out_is_an_error(data):
    with pytest.raises(segharness.UserError, match="NaN or infinite"):
        segharness.evaluate(Masked([0, 1, 2]), data)


@pytest.mark.parametrize("inference", [{}, {"flip": True}, {"mode": "tiled", "window": 6, "stride": 2}])
def test_a_class_that_is_ruled_out_just_loses(data, inference):
    assert segharness.evaluate(Masked([0]), data, inference=inference).metrics["miou"] == 1


def test_a_large_image_draws_advice_to_tile_before_the_model_starts(data, monkeypatch, caplog):
    monkeypatch.setattr(semantic, "_LARGE_INPUT", 63)
    with pytest.raises(ZeroDivisionError):
        segharness.evaluate(Oracle(3, fail_on=1), data)
    assert "inference=tiled" in caplog.text
    tiled = segharness.evaluate(Oracle(3), data, inference={"mode": "tiled", "window": 4})
    assert not any("memory" in warning for warning in tiled.results["warnings"])
