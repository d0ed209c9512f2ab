"""A user's loss, augmentation, optimiser, schedule and callbacks, and EMA, through the real command."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Callback
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tests import stubs
from tests.cli.test_train import QUICK, checkpoint, logged, same_weights, split_data, train
from tests.helpers import CHECKOUT, results_of, run
from tests.manual import blocks, commands
from tests.stubs import oracle_data, own_model

pytestmark = pytest.mark.slow

PAGE = CHECKOUT / "docs/how-to/own-loss.md"
STOP = ["+callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping"]


class Witness(Callback):
    """Saves each step's batch, loss and weights. While the file `armed` exists, it sends SIGTERM at `stop_at`."""

    def __init__(self, folder, stop_at=None):
        self.folder, self.stop_at = Path(folder), stop_at
        self.folder.mkdir(exist_ok=True)

    def on_fit_start(self, trainer, module):
        module.model.head.register_forward_hook(lambda _, __, logits: setattr(self, "logits", logits.detach()))

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        seen = {"logits": self.logits, "loss": outputs["loss"], "weights": module.model.state_dict()}
        seen |= {"truth": [sample.truth for sample in batch], "epoch": trainer.current_epoch}
        torch.save(seen, self.folder / f"{trainer.global_rank}-{trainer.global_step}.pt")
        if trainer.global_step == self.stop_at and Path("armed").exists():
            os.kill(os.getpid(), signal.SIGTERM)


def witness(folder, stop_at="null"):
    keys = {"_target_": f"{__name__}.Witness", "folder": folder, "stop_at": stop_at}
    return [f"+callbacks.witness.{key}={value}" for key, value in keys.items()]


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return [*split_data(tmp_path, {"train": 5, "val": 3, "test": 2}), *own_model("Small")]


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("segharness.cli.jobs.session.write_report", lambda folder: None)


def interrupted(folder, *job):
    """Stop at the witness's step, and resume."""
    Path("armed").touch()
    assert run("train", *QUICK, *job, f"output_dir={folder}").status == 143
    Path("armed").unlink()
    return train(folder, *job, "resume=true")


@pytest.mark.usefixtures("small", "forked_ranks", "no_report")
@pytest.mark.parametrize(("processes", "stop_at"), [(1, 4), (2, 3)])
def test_each_part_of_the_documented_command_acts_and_resumes(tmp_path, processes, stop_at):
    Path("mine.py").write_text(blocks(PAGE, "python")[0])
    truths = np.random.default_rng(0).integers(2, size=(10, 4, 4)).repeat(16, 1).repeat(16, 2)
    oracle_data(tmp_path / "data/aerial", truths, truths * 25)
    (tmp_path / "data/aerial/classes.txt").write_text("land\nwater\n")
    ((_, *documented),) = commands(PAGE)
    job = [word for word in documented if word.split("=")[0] not in ("model", "trainer.max_steps", "output_dir")]
    job += [*own_model("Small"), "trainer.max_steps=6", "trainer.val_check_interval=3", "optimizer.lr=0.05"]
    job += [f"trainer.devices={processes}", "trainer.accelerator=cpu"]
    whole = train(tmp_path / "whole", *job, *witness("whole-steps"))
    whole_scores = torch.load("scores.pt")
    Path("scores.pt").unlink()
    resumed = interrupted(tmp_path / "run", *job, *witness("steps", stop_at))

    model = stubs.Small()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    for step in range(1, 7):
        for rank in reversed(range(processes)):
            seen = torch.load(f"steps/{rank}-{step}.pt")
            truth = torch.stack(seen["truth"]).long()
            labelled = truth != 2
            # Only the rotation's corners are ignored.
            assert 0.7 < labelled.double().mean() < 1
            losses = functional.cross_entropy(seen["logits"], truth % 2, reduction="none")[labelled]
            torch.testing.assert_close(seen["loss"], losses.sort().values[-(len(losses) // 2) :].mean())
            assert seen["epoch"] == (step - 1) // 3
        model.load_state_dict(seen["weights"])
        average.update_parameters(model)
    saved = checkpoint(tmp_path / "run")["state_dict"]
    for key, tensor in average.module.state_dict().items():
        if tensor.is_floating_point():
            torch.testing.assert_close(saved[f"model.{key}"], tensor)
    assert not torch.allclose(saved["model.head.weight"], model.head.weight, atol=1e-3)

    assert torch.load("scores.pt") == whole_scores == logged(tmp_path / "whole", "val/miou")
    assert list(whole_scores) == [3, 6]
    assert same_weights(tmp_path / "run", tmp_path / "whole")
    # The run ends on the validation split, so the saved weights are those that were validated.
    assert resumed["metrics"]["miou"] == resumed["training"]["score"] == whole["metrics"]["miou"]
    settings = resumed["training"]["settings"]
    assert (settings["loss"]["_target_"], settings["loss"]["cross_entropy"]) == ("mine.hard_pixels", 0)
    assert (settings["augment"]["size"], settings["augment"]["colour"], settings["ema"]) == (64, 0, {"decay": 0.9})
    assert (settings["callbacks"]["stop"]["monitor"], settings["callbacks"]["stop"]["mode"]) == ("val/miou", "max")
    assert "slow_average" in resumed["warning_codes"]
    assert "no_effect" not in resumed["warning_codes"]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("stop_at", [3, 4, 6])
def test_early_stopping_and_a_plateau_keep_their_patience_across_a_resume(small, tmp_path, stop_at):
    job = [*small, *STOP, "+callbacks.stop.patience=2", "+callbacks.stop.min_delta=2", *witness("steps", stop_at)]
    job += ["+schedule._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "+schedule.patience=0"]
    job += ["+schedule.threshold=2", "+schedule.threshold_mode=abs", "optimizer.lr=0.5"]
    job += ["+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor"]
    job += ["+callbacks.rate.logging_interval=step", "trainer.max_steps=20", "trainer.val_check_interval=2"]
    training = interrupted(tmp_path / "run", *job)["training"]
    assert (training["stopped_at"], training["steps"], training["settings"]["schedule"]["mode"]) == (6, 20, "max")
    assert list(logged(tmp_path / "run", "val/miou")) == [2, 4, 6]
    assert logged(tmp_path / "run", "lr-AdamW/pg1") == pytest.approx(dict(enumerate([0.5] * 4 + [0.05] * 2)))
    (tmp_path / "run/results.json").unlink()
    outcome = run("train", *QUICK, *job, f"output_dir={tmp_path / 'run'}", "resume=true").ok()
    assert "Trained for 6 of 20 steps" in outcome.out
    assert checkpoint(tmp_path / "run")["global_step"] == 6
    other = ["callbacks.stop.patience=3", f"output_dir={tmp_path / 'run'}", "resume=true"]
    run("train", *QUICK, *job, *other).refused("Cannot resume", "callbacks.stop.patience")


class Tempered(nn.Module):
    """A loss with a parameter, which draws from numpy's generator and wants ignored pixels as 255."""

    ignore_index = 255

    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, logits, target):
        return functional.cross_entropy(logits * self.temperature * np.random.uniform(1, 2), target, ignore_index=255)


@pytest.mark.usefixtures("no_report")
def test_the_documented_yaml_and_a_loss_with_a_parameter_resume_exactly_with_any_workers(small, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/parts.yaml").write_text(blocks(PAGE, "yaml")[0])
    job = [*small, "experiment=parts", f"+loss._target_={__name__}.Tempered", "trainer.max_steps=5"]
    job += ["trainer.log_every_n_steps=1", "--config-dir=mine"]
    settings = train(tmp_path / "whole", *job, *witness("a"))["training"]["settings"]
    interrupted(tmp_path / "run", *job, *witness("b", 3), "num_workers=2")
    assert same_weights(tmp_path / "run", tmp_path / "whole")
    last = checkpoint(tmp_path / "run")
    assert last["loss"]["loss.user_loss.function.temperature"] != 1
    assert last["optimizer_states"][0]["param_groups"][0]["nesterov"] is True
    assert last["curves"] == checkpoint(tmp_path / "whole")["curves"]
    optimizer = torch.optim.SGD(stubs.Small().parameters(), lr=0.01)
    reference = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 5)
    for step in range(1, 6):
        optimizer.step()
        reference.step()
        assert logged(tmp_path / "run", "lr")[step] == pytest.approx(reference.get_last_lr()[0])
    assert settings["schedule"] == {"_target_": "torch.optim.lr_scheduler.OneCycleLR", "max_lr": 0.01, "total_steps": 5}
    assert "name" not in settings["optimizer"]


class TwoHeads(stubs.Small):
    def __init__(self):
        super().__init__()
        self.aux = nn.Conv2d(3, 2, 2, stride=2)
        nn.init.zeros_(self.aux.weight)

    def forward(self, images):
        logits = super().forward(images)
        return {"out": logits, "aux": self.aux(images)} if self.training else logits


def test_loggers_and_the_report_get_the_whole_run(small, tmp_path):
    job = [*small[:-1], f"+model._target_={__name__}.TwoHeads", "trainer.max_steps=4", "+ema=1", "seed=${ema}"]
    without_targets = ["+callbacks.idle.patience=1", "+callbacks.shown.count=1", "examples=${callbacks.shown.count}"]
    results = train(tmp_path / "run", *job, *without_targets)
    assert [text.split()[0] for text in results["warnings"] if "makes no callback" in text] == ["callbacks.idle"]
    assert checkpoint(tmp_path / "run")["state_dict"]["model.aux.weight"].any()
    assert results["training"]["settings"]["loss"].items() >= {"aux_outputs": 1, "aux_weight": 0.4}.items()
    assert logged(tmp_path / "run", "test/miou") == {4: results["metrics"]["miou"]}
    assert logged(tmp_path / "run", "test/iou/c1") == {4: results["per_class"]["c1"]["iou"]}
    by_class = [logged(tmp_path / "run", f"val/iou/{name}")[4] for name in ("c0", "c1")]
    assert np.mean(by_class) == pytest.approx(logged(tmp_path / "run", "val/miou")[4])
    config = yaml.safe_load((tmp_path / "run/logs/csv/version_0/hparams.yaml").read_text())
    assert (config["optimizer"]["lr"], config["seed"], "logger" in config) == (6e-4, 1, False)
    assert "diverged" not in results["warning_codes"]

    curves = json.loads((tmp_path / "run/logs/curves.json").read_text())
    assert {point["step"]: point["loss"] for point in curves["train"]} == logged(tmp_path / "run", "train/loss")
    assert "The star is best.ckpt" in (tmp_path / "run/report.html").read_text()
    (tmp_path / "run/logs/curves.json").write_text("{}")
    run("report", tmp_path / "run").refused("curves.json is damaged")


@pytest.mark.usefixtures("no_report")
def test_a_run_whose_loss_blows_up_but_stays_finite_says_so(small, tmp_path):
    job = ["optimizer.lr=30", "trainer.max_steps=4", "+schedule._target_=torch.optim.lr_scheduler.PolynomialLR"]
    results = train(tmp_path / "run", *small, *job, "schedule.power=2", "schedule.warmup=0.05")
    assert "diverged" in results["warning_codes"] == results_of(tmp_path / "run")["warning_codes"]
    assert [text.split()[0] for text in results["warnings"] if "no effect" in text] == ["schedule.warmup"]
    assert logged(tmp_path / "run", "lr")[2] == pytest.approx(30 / 4)


class Quitter(Callback):
    def on_train_start(self, trainer, module):
        trainer.should_stop = True


class Hoarder(Callback):
    def state_dict(self):
        return {"scores": np.zeros(2)}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["+loss._target_=torch.nn.CrossEntropyLoss", "+loss.label_smothing=0.1"], "Did you mean label_smoothing?"),
        (["+loss._target_=torch.nn.CrossEntropyLoss", "+loss.reduction=none"], "Return one number"),
        (["+augment._target_=torchvision.transforms.RandomHorizontalFlip"], "transforms.v2.RandomHorizontalFlip"),
        (["+augment._target_=albumentations.Normalize"], "segharness normalises"),
        (["+schedule._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "+schedule.mode=min"], "schedule.mode=max"),
        (["+callbacks.x._target_=does.not.Exist"], "Cannot import callbacks.x._target_"),
        (["+callbacks.x._target_=lightning.pytorch.callbacks.ModelCheckpoint"], "select_by"),
        (["+callbacks.x._target_=lightning.pytorch.callbacks.LearningRateMonitor", "logger=none"], "has no logger"),
        ([f"+callbacks.x._target_={__name__}.Hoarder"], "The state of callbacks.x holds a ndarray"),
        ([*STOP, "+callbacks.stop.monitor=val_miou"], "Did you mean val/miou?"),
        (["+augment._target_=torchvision.transforms.v2.RandomCrop", "+augment.size=99"], "failed on an image of 8 x 8"),
        ([f"+callbacks.x._target_={__name__}.Quitter"], "before its first validation"),
        (["ema.decay=1"], "ema.decay=1"),
    ],
)
def test_a_part_that_cannot_work_is_explained(small, overrides, words):
    run("train", *QUICK, *small, "trainer.max_steps=2", *overrides, "output_dir=run").refused(words)
