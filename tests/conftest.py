import atexit
import gc
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests import shortcuts

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# `datasets` reads these when it is imported, which is before any fixture runs.
os.environ["HF_DATASETS_CACHE"] = tempfile.mkdtemp(prefix="segharness-tests-")
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
atexit.register(shutil.rmtree, os.environ["HF_DATASETS_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def missing():
    """Call it when something from outside the repository is not there. It skips, except under .ci/run."""
    return pytest.fail if os.environ.get("SEGHARNESS_TESTS_STRICT") else pytest.skip


@pytest.fixture(scope="session")
def shared_data(missing):
    """Samples of the real datasets, which their licences keep out of this repository."""
    if not SHARED_DATA.is_dir():
        missing(f"the sample data is not in {SHARED_DATA}")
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


@pytest.fixture
def forked_ranks(monkeypatch):
    """The supervisor's ranks are forks, which spares each its imports."""
    from tests.forks import forked_rank

    monkeypatch.setattr("segharness.cli.launch.processes._start_rank", forked_rank)


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    shortcuts.take_all(patch)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from searching the imported libraries again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@cache
def why_the_hub_is_out_of_reach():
    from huggingface_hub import model_info

    try:
        model_info("facebook/dinov2-small", timeout=10)
    except Exception as error:  # The client's transport errors share no base class with its own.
        return f"needs the Hugging Face Hub: {error!r}"
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and (reason := why_the_hub_is_out_of_reach()):
        pytest.skip(reason)
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
