"""A full disk, a missing permission and too little memory, each as the kernel reports it."""

import ctypes
import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from segharness.data.loading import RankBatches, list_loader
from segharness.engine.devices import one_thread
from segharness.errors import UserError
from tests.helpers import results_of, run, save, saved_masks
from tests.results.runs import simulated
from tests.stubs import Oracle, oracle_data, own_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs capabilities, /proc and /dev/full")

ON_CPU = "trainer.accelerator=cpu"
CAPABILITY_VERSION, BYPASS_PERMISSIONS = 0x20080522, 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH


@contextmanager
def with_mode(path, mode):
    """Give a path a mode that binds this thread even if it is root's."""
    libc = ctypes.CDLL(None)
    header, capabilities = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    effective, before = capabilities[0], path.stat().st_mode
    capabilities[0] &= ~BYPASS_PERMISSIONS
    assert libc.capset(header, capabilities) == 0
    path.chmod(mode)
    try:
        yield
    finally:
        capabilities[0] = effective
        libc.capset(header, capabilities)
        path.chmod(before)


@contextmanager
def spare_memory(megabytes):
    """Limit the address space, as `ulimit -v` does. Each further thread would take a share of it."""
    import resource

    used = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, before[1]))
    try:
        with one_thread():
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def live(tmp_path):
    return [*oracle_data(tmp_path, [[0, 0, 1, 1]] * 2, [[0, 1, 1, 1]] * 2), *own_model("Oracle"), "examples=0"]


@pytest.mark.parametrize("mode", [0o555, 0o000], ids=["unwritable", "closed"])
def test_every_command_names_a_missing_permission(tmp_path, mode):
    masks, locked = saved_masks(tmp_path, [[0, 1]], [[0, 1]], 2), tmp_path / "locked"
    a, b = simulated(locked, (0, 1), "instance", images=6)
    output = f"output_dir={locked / 'new'}"
    commands = [
        ["evaluate", *masks, output],
        ["evaluate", "--multirun", *masks, "seed=1,2", output],
        ["train", *masks[:3], "model=unet", output],
        ["distribution", "dataset=loveda", output],
        ["audit", *masks[:3], output],
        ["compare", a, b, "--json", locked / "compared.json"],
        ["rescore", a, "metrics.score_threshold=0"],
        ["report", a],
    ]
    with with_mode(a, mode), with_mode(locked, mode):
        for command in commands:
            assert "space" not in run(*command).refused(locked, "Permission denied", "permissions").err


def test_compare_says_why_it_wrote_no_report(tmp_path, monkeypatch):
    runs = simulated(tmp_path, (0, 1), images=6)
    monkeypatch.chdir(tmp_path)
    with with_mode(tmp_path, 0o555):
        assert "Permission denied" in run("compare", *runs).ok().err


def test_a_file_in_place_of_a_folder_is_not_blamed_on_the_disk(tmp_path):
    runs = simulated(tmp_path, (0, 1), images=6)
    outcome = run("compare", *runs, "--json", runs[0] / "records.jsonl/compared.json").refused("needs a folder")
    assert "space" not in outcome.err


@pytest.mark.slow
def test_a_disk_that_fills_under_the_csv_logger_is_named_and_the_run_resumes(tmp_path, monkeypatch):
    def open_on_full_disk(_, path, mode="r", **options):
        return Path("/dev/full").open(mode, **options)

    images = [np.eye(8, dtype=int)] * 5
    data = [*oracle_data(tmp_path, images, images), *own_model("Small"), "examples=0", "augment.crop=8"]
    job = ["train", *data, "trainer.max_steps=2", "batch_size=2", f"output_dir={tmp_path / 'run'}"]
    with monkeypatch.context() as patch:
        patch.setattr("fsspec.implementations.local.LocalFileSystem.open", open_on_full_disk)
        run(*job).refused(tmp_path / "run", "No space left on device", "resume=true")
    run(*job, "resume=true").ok()
    assert results_of(tmp_path / "run")["training"]["steps"] == 2


def test_a_full_disk_in_a_sweeps_job_is_no_crash_but_a_bug_still_is(live, tmp_path, monkeypatch, jobs_in_this_process):
    def bug(*_):
        raise RuntimeError("a bug")

    sweep = ["evaluate", "--multirun", *live, f"output_dir={tmp_path / 'sweep'}"]
    monkeypatch.setattr(Oracle, "forward", lambda *_: Path("/dev/full").write_text("a log"))
    assert "FAILED" in run(*sweep).refused("No space left on device").out
    monkeypatch.setattr(Oracle, "forward", bug)
    outcome = run(*sweep)
    assert (outcome.status, "Traceback" in outcome.err) == (1, True)


@pytest.mark.slow
def test_a_loader_worker_hands_over_an_allocation_failure():
    with pytest.raises(UserError, match="out of memory while loading") as failure:
        next(iter(list_loader(np.empty, RankBatches([[2**58], [1]]), workers=1)))
    assert "Traceback" not in str(failure.value)


@pytest.mark.slow
def test_an_image_too_large_for_the_memory_gets_advice_to_tile_before_and_after(tmp_path):
    pixels = np.zeros((4100, 4100), np.uint8)
    job = [*oracle_data(tmp_path, [pixels], [pixels], classes=50), *own_model("Oracle", outputs=50), ON_CPU]
    with spare_memory(2000):
        outcome = run("evaluate", *job, f"output_dir={tmp_path / 'run'}").refused("ran out of memory on 0")
    before, _, after = outcome.err.partition("Error:")
    assert "inference=tiled" in before
    assert "inference=tiled" in after


def test_thousands_of_identical_objects_and_detections_in_little_memory_get_the_remedy(tmp_path):
    save(tmp_path / "images/0.png", np.zeros((64, 64)))
    # 50 columns of 60 pixels each.
    mask = {"size": [64, 64], "counts": [0, *[60, 4] * 49, 60, 4 + 14 * 64]}
    entry = {"image_id": 0, "category_id": 1, "segmentation": mask}
    truth = {
        "images": [{"id": 0, "file_name": "0.png", "height": 64, "width": 64}],
        "categories": [{"id": 1, "name": "cell"}],
        "annotations": [{**entry, "id": number + 1} for number in range(3000)],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    (tmp_path / "results.json").write_text(json.dumps([{**entry, "score": 0.9}] * 3000))
    data = ["dataset=coco", f"dataset.annotations={tmp_path / 'truth.json'}", f"dataset.root={tmp_path / 'images'}"]
    model = ["model=predictions", f"model.path={tmp_path / 'results.json'}", "num_workers=0", ON_CPU]
    with spare_memory(2000):
        outcome = run("evaluate", *data, *model, f"output_dir={tmp_path / 'run'}")
    outcome.refused("out of memory", "3,000 detections", "3,000 objects", "NMS")
