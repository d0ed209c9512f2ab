"""`segharness predict` on the simulated device."""

import pytest

from tests.helpers import records_of, run, save
from tests.scenes import grid, paint, painter
from tests.stubs import own_model

from . import mps

pytestmark = pytest.mark.slow


def counts_of(arguments, folder):
    run("predict", *arguments, "examples=0", f"output_dir={folder}").ok()
    return [record["counts"] for record in records_of(folder)]


def test_pixels_are_counted_as_on_the_cpu(on_device, tmp_path):
    job = [f"input={save(tmp_path / 'a.png', [0, 5, 5])}", *own_model("Oracle"), "num_workers=0"]
    (counts,), ledger = on_device(counts_of, job, tmp_path / "run")
    assert counts["amounts"] == [1, 2]
    assert mps.missing(ledger) == {}


def test_objects_are_counted_as_on_the_cpu(on_device, tmp_path):
    masks = grid(3)
    paint(tmp_path / "a.png", masks, scores=[250, 240, 90])
    (counts,), ledger = on_device(counts_of, [f"input={tmp_path / 'a.png'}", *painter(tmp_path)], tmp_path / "run")
    assert counts["objects"]["pixels"] == [mask.sum() for mask in masks[:2]]
    assert mps.missing(ledger) == {}
