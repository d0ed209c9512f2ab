import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# `datasets` reads these when it is imported, which is before any fixture runs.
os.environ["HF_DATASETS_CACHE"] = tempfile.mkdtemp(prefix="segharness-tests-")
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
atexit.register(shutil.rmtree, os.environ["HF_DATASETS_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def shared_data():
    """Samples of the real datasets, which their licences keep out of this repository."""
    if not SHARED_DATA.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI must have the sample data in {SHARED_DATA}")
        pytest.skip("the sample data is not here")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keep features and downloads out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGHARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def reef(tmp_path_factory):
    """A tiny generated dataset in the Coralscapes layout: 6 training, 2 validation and 6 test frames."""
    from segharness.demo.reef import draw_reef

    return draw_reef(
        tmp_path_factory.mktemp("reef") / "reef", sites=(2, 1, 3), frames_per_site=(3, 2, 2), size=(32, 64)
    )


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Spares a sweep's jobs the start of a process each."""
    from segharness.cli.launch.entry import run_here

    monkeypatch.setattr("segharness.cli.launch.sweep.supervise", lambda job, *_: run_here(job))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
