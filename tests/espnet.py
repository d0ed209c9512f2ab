"""ESPNet on CamVid: a real trained model and a real test split, for any test that needs one.

    from tests.espnet import espnet_fixture  # noqa: F401

    def test_something(espnet, tmp_path):
        results = evaluate(tmp_path / "run", *espnet.live(frames=2))

A frame takes about 0.1 s of CPU.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.helpers import CHECKOUT

EXAMPLE = CHECKOUT / "examples/espnet_camvid"


@dataclass(frozen=True)
class EspnetOnCamvid:
    root: Path
    """CamVid, with only its test split."""
    weights: Path
    predictions: Path
    """The masks that the authors' network makes of the 233 frames."""

    def dataset(self, frames=None):
        limit = [] if frames is None else [f"dataset.limit={frames}"]
        return ["dataset=camvid", f"dataset.root={self.root}", *limit, "num_workers=0"]

    def model(self):
        """One word holds the flag and its folder, so that it may stand anywhere among the overrides."""
        return [f"--config-dir={EXAMPLE}", "model=espnet", f"model.weights={self.weights}"]

    def live(self, frames=2):
        return [*self.model(), *self.dataset(frames)]

    def saved(self, frames=None):
        return ["model=predictions", f"model.path={self.predictions}", *self.dataset(frames)]

    def module(self):
        """The network with its weights, for the Python API."""
        from examples.espnet_camvid.espnet import ESPNet
        from segharness.models.weights import load_weights

        module = ESPNet()
        load_weights(module, self.weights)
        return module.eval()


@pytest.fixture(name="espnet")
def espnet_fixture(shared_data, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # --config-dir extends it.
    folder = shared_data / "espnet"
    return EspnetOnCamvid(shared_data / "camvid", folder / "espnet_p_2_q_8_camvid.pth", folder / "camvid_predictions")
