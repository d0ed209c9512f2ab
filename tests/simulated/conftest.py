import pytest
import torch

from .ledger import Ledger
from .process import simulated_device


@pytest.fixture(scope="package")
def simulated():
    with simulated_device() as call:
        yield call


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_device(request, monkeypatch):
    """As `simulated`, and then on a real GPU, whose ledger stays empty."""
    if request.param == "simulated":
        return request.getfixturevalue("simulated")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return lambda function, *arguments: (function(*arguments), Ledger())
