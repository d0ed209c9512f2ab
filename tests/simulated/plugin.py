"""`pytest -p tests.simulated.plugin` runs the tests marked `gpu` on the simulated device."""

from .process import install_device

install_device()
