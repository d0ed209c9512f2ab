"""Compiling, timing and the advice on speed."""

import pytest
import torch

from segharness.engine.module import starvation_advice
from tests.helpers import evaluate, records_of, run
from tests.stubs import oracle_data, own_model


def test_a_starved_model_gets_advice():
    assert "50% of the time. Raise num_workers, which was 2" in starvation_advice(
        {"data": 50, "model": 45, "scoring": 5}, 2
    )
    assert starvation_advice({"data": 5, "model": 90, "scoring": 5}, 2) is None
    assert starvation_advice({"data": 1, "model": 0.1, "scoring": 0}, 2) is None


@pytest.fixture
def job(tmp_path):
    masks = torch.randint(5, (2, 9, 48, 64), generator=torch.Generator().manual_seed(0)).numpy()
    return [*oracle_data(tmp_path, *masks, classes=5), *own_model("Oracle", outputs=5), "examples=0"]


@pytest.mark.slow
def test_a_compiled_model_gives_the_same_records_and_the_run_times_its_phases(job, tmp_path):
    evaluate(tmp_path / "plain", *job)
    seconds = evaluate(tmp_path / "compiled", *job, "compile=eager")["provenance"]["seconds"]
    assert records_of(tmp_path / "compiled") == records_of(tmp_path / "plain")
    assert set(seconds) == {"data", "model", "scoring"}
    run("evaluate", *job, "compile=quick", f"output_dir={tmp_path / 'run'}").refused("compile=quick", "inductor")
