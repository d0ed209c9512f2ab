import pytest
import torch


@pytest.fixture(autouse=True)
def full_float32(monkeypatch):
    """The commands switch TF32 off by themselves. Models that a test calls directly need it done."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
