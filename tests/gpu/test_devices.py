"""Several GPUs, loader workers with pinned memory, lower precisions and compiling."""

import pytest
import torch

from tests.cli.test_train import split_data, train
from tests.helpers import evaluate, records_of
from tests.stubs import oracle_data, own_model

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "options",
    [["batch_size=2", "num_workers=2"], ["trainer.devices=-1"], pytest.param(["compile=true"], id="compiled")],
)
def test_one_gpu_and_all_give_the_records_of_the_cpu(tmp_path, options):
    masks = torch.randint(5, (2, 9, 48, 64), generator=torch.Generator().manual_seed(0)).numpy()
    job = [*oracle_data(tmp_path, *masks, classes=5), *own_model("Oracle", outputs=5), "examples=0"]
    evaluate(tmp_path / "cpu", *job, "trainer.accelerator=cpu")
    assert evaluate(tmp_path / "gpu", *job, *options)["provenance"]["devices"]["accelerator"] == "cuda"
    assert records_of(tmp_path / "gpu") == records_of(tmp_path / "cpu")


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_a_model_overfits_on_every_gpu(tmp_path, precision):
    job = [*split_data(tmp_path, {"train": 32, "val": 3, "test": 3}), *own_model("Small"), "trainer=all_gpus"]
    job += ["trainer.max_steps=60", "optimizer.lr=0.05", "augment.colour=0", f"trainer.precision={precision}"]
    job += ["num_workers=2", "trainer.val_check_interval=20"]
    assert train(tmp_path / "run", *job)["metrics"]["miou"] > 0.9
