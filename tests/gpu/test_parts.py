"""Parts whose results on a GPU may differ from the CPU's by rounding."""

import numpy as np
import pytest

from segharness.metrics.confusion import Confusion
from tests.inference.spy import FIVE, PROTOCOLS, Spy, noise, predict
from tests.simulated.test_corruptions import corrupted

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("inference", PROTOCOLS)
def test_cuda_agrees_with_the_cpu(inference):
    sample = noise(256, 384)
    (on_cpu,), (on_gpu,) = predict(Spy(), [sample], inference), predict(Spy().cuda(), [sample.to("cuda")], inference)
    assert (on_gpu.labels.cpu() == on_cpu.labels).double().mean() >= 0.9999
    on_cpu.labels = on_gpu.labels.cpu()
    assert Confusion(FIVE).record(sample.to("cuda"), on_gpu) == Confusion(FIVE).record(sample, on_cpu)


def test_every_corruption_gives_the_cpus_image():
    """A pixel that rounds the other way changes a whole block of a JPEG, so the mean is compared."""
    assert np.abs(corrupted("cuda") - corrupted("cpu")).mean(axis=(1, 2, 3)).max() < 0.2
