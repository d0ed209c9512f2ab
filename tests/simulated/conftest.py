import pytest

from .process import simulated_device


@pytest.fixture(scope="package")
def on_device():
    with simulated_device() as call:
        yield call
