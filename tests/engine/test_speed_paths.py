"""What makes a run fast on a GPU, as far as a CPU can check it."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from segharness.engine import prefetch
from segharness.engine.module import predict_batch, starvation
from segharness.inference import upsampling
from segharness.inference.protocol import Inference
from segharness.inference.semantic import SemanticPredictor
from segharness.metrics.confusion import Confusion
from tests.helpers import evaluate, records_of, run
from tests.inference.test_semantic_inference import FIVE, Spy, noise
from tests.stubs import oracle_data, own_model


def test_the_next_batch_is_copied_before_this_one_is_used_and_each_waits_for_its_copy(monkeypatch):
    events = []

    class Stream:
        def __init__(self, name):
            self.name = name

        def wait_stream(self, other):
            events.append(f"{self.name} waits")

    @contextmanager
    def on(stream):
        assert stream.name == "copying"
        yield

    monkeypatch.setattr(torch.cuda, "Stream", lambda _: Stream("copying"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Stream("working"))
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(prefetch, "to_device", lambda batch, _: events.append(f"copy {batch}") or batch)
    for batch in prefetch.Prefetched([[], [1]], None):
        events.append(f"use {batch}")
    waits = ["working waits", "copying waits"]
    assert events == [*waits, "copy []", *waits, "copy [1]", "use []", "working waits", "use [1]"]


def test_the_host_waits_for_the_device_as_often_for_eight_images_as_for_one(monkeypatch):
    class Waits(TorchDispatchMode):
        """Counts the operations whose result a GPU has to hand to the host."""

        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += operation.__name__.split(".")[0] in ("_local_scalar_dense", "bincount", "nonzero")
            return operation(*args, **(kwargs or {}))

    # These two run on the host, or only on a CPU.
    monkeypatch.setattr("segharness.metrics.confusion.sparse_cells", lambda _: [])
    monkeypatch.setattr("segharness.inference.semantic.upsampled_argmax", upsampling._argmax_by_channels)
    counts = []
    for images in (1, 8):
        predictor, batch = SemanticPredictor(Spy(), FIVE, Inference("tiled", window=16)), [noise(16, 32)] * images
        with torch.no_grad(), Waits() as waits:
            Confusion(FIVE).add_to(predict_batch(predictor, batch))
        counts.append(waits.count)
    assert counts == [1, 1]


def test_a_starved_model_gets_advice():
    assert "50% of the time. Raise num_workers, which was 2" in starvation({"data": 50, "model": 45, "scoring": 5}, 2)
    assert starvation({"data": 5, "model": 90, "scoring": 5}, 2) is None
    assert starvation({"data": 1, "model": 0.1, "scoring": 0}, 2) is None


@pytest.fixture
def job(tmp_path):
    masks = torch.randint(5, (2, 9, 48, 64), generator=torch.Generator().manual_seed(0)).numpy()
    return [*oracle_data(tmp_path, *masks, classes=5), *own_model("Oracle", outputs=5), "examples=0"]


def test_a_compiled_model_gives_the_same_records_and_the_run_times_its_phases(job, tmp_path):
    evaluate(tmp_path / "plain", *job)
    seconds = evaluate(tmp_path / "compiled", *job, "compile=eager")["provenance"]["seconds"]
    assert records_of(tmp_path / "compiled") == records_of(tmp_path / "plain")
    assert set(seconds) == {"data", "model", "scoring"}
    run("evaluate", *job, "compile=quick", f"output_dir={tmp_path / 'run'}").refused("compile=quick", "inductor")


@pytest.mark.gpu
@pytest.mark.parametrize("options", [["batch_size=2", "num_workers=2"], ["trainer.devices=-1"], ["compile=true"]])
def test_one_gpu_and_all_give_the_records_of_the_cpu(job, tmp_path, options):
    evaluate(tmp_path / "cpu", *job, "trainer.accelerator=cpu")
    assert evaluate(tmp_path / "gpu", *job, *options)["provenance"]["devices"]["accelerator"] == "cuda"
    assert records_of(tmp_path / "gpu") == records_of(tmp_path / "cpu")
