"""The corruptions on the simulated device."""

import numpy as np
import torch

from segharness.transforms.catalogue import BUILT_IN
from segharness.transforms.corruption import Corruption
from tests.helpers import run
from tests.robustness.parts import MODEL, Tint, draw_blocks

from . import mps


def corrupted(device):
    rgb = torch.from_numpy(np.random.default_rng(0).integers(256, size=(3, 20, 30), dtype=np.uint8)).to(device)
    images = [Corruption(source, 4).apply(rgb, "a") for source in [*BUILT_IN, Tint]]
    images.append(Corruption("defocus_blur").apply(rgb.float(), "a"))
    assert {image.device.type for image in images} == {device}
    return np.stack([image.cpu().numpy() for image in images])


def test_every_corruption_gives_the_cpus_image(simulated):
    images, ledger = simulated(corrupted, "cuda")
    np.testing.assert_allclose(images, corrupted("cpu"), atol=1e-3)
    assert mps.missing(ledger) == {}


def test_a_robustness_run_gives_the_cpus_records(on_device, tmp_path):
    job = ["robustness", *draw_blocks(tmp_path, images=2), *MODEL, "corruptions=haze", "severities=5"]
    outcome, _ = on_device(run, *job, f"output_dir={tmp_path / 'device'}")
    assert "Device: cuda" in outcome.ok().err
    run(*job, "trainer.accelerator=cpu", f"output_dir={tmp_path / 'cpu'}").ok()
    device, cpu = ((tmp_path / name / "corruptions/haze-5.jsonl").read_text() for name in ("device", "cpu"))
    assert device == cpu
