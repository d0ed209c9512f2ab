"""`segharness train`, from the command line to the scored checkpoint."""

import csv
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

from segharness import MetricInfo
from segharness.training import callbacks
from segharness.training.selection import ValidationScores
from tests import stubs
from tests.forks import Command
from tests.helpers import evaluate, results_of, run
from tests.models.tiny import save_segformer
from tests.stubs import oracle_data, own_model

pytestmark = pytest.mark.slow

TINY_UNET = ["model=unet", "model.encoder=tu-test_resnet", "model.pretrained=false"]
QUICK = ["batch_size=2", "num_workers=0", "logger=csv", "examples=0"]


def train(folder, *overrides):
    run("train", *QUICK, *overrides, f"output_dir={folder}").ok()
    return results_of(folder)


def checkpoint(folder, name="last"):
    return torch.load(folder / f"checkpoints/{name}.ckpt", weights_only=True)


def same_weights(first, second):
    weights = checkpoint(first)["state_dict"], checkpoint(second)["state_dict"]
    return all(torch.equal(tensor, weights[1][key]) for key, tensor in weights[0].items())


def logged(folder, column):
    rows = [row for file in sorted(folder.glob("logs/csv/*/metrics.csv")) for row in csv.DictReader(file.open())]
    return {int(row["step"]): float(row[column]) for row in rows if row.get(column)}


def split_data(root, sizes, bright=25):
    """Noisy stripes whose brightness gives the class. Returns the overrides for these splits."""
    overrides, random = ["dataset=folder", "dataset.classes=[c0,c1]"], np.random.default_rng(0)
    for split, size in sizes.items():
        truths = random.integers(2, size=(size, 1, 2)).repeat(8, 1).repeat(4, 2)
        oracle_data(root / split, truths, truths * bright + random.integers(8, size=truths.shape))
        overrides += [f"dataset.{split}.{kind}={root / split / kind}" for kind in ("images", "masks")]
    return overrides


@pytest.fixture
def small(tmp_path):
    stubs.CALLS.clear()
    return [*split_data(tmp_path, {"train": 5, "val": 5, "test": 3}), *own_model("Small")]


@pytest.mark.usefixtures("forked_ranks")
@pytest.mark.parametrize("processes", [1, 2])
def test_segformer_is_fine_tuned_on_real_frames_and_its_checkpoint_scores_the_same(shared_data, tmp_path, processes):
    data = ["dataset=coralscapes", f"dataset.root={shared_data / 'coralscapes'}"]
    job = [*data, "model=segformer", f"model.weights={shared_data / 'tiny_segformer'}", "trainer.max_steps=2"]
    job += [f"batch_size={2 // processes}", f"trainer.devices={processes}", "trainer.accelerator=cpu"]
    trained = train(tmp_path / "run", *job, "augment.crop=256")
    best = tmp_path / "run/checkpoints/best.ckpt"
    again = evaluate(tmp_path / "again", *data, "model=checkpoint", f"model.weights={best}", "examples=0")
    assert again["metrics"] == pytest.approx(trained["metrics"], abs=1e-6)
    assert again["protocol"] == trained["protocol"]
    assert (trained["protocol"]["inference"]["window"], trained["provenance"]["weights"]) == (1024, str(best))
    assert (trained["training"]["recipe"], trained["training"]["global_batch_size"]) == ("coralscapes_segformer", 2)
    assert any("global batch size is 2" in warning and "has 8" in warning for warning in trained["warnings"])
    assert (trained["exposure"]["known"], trained["exposure"]["zero_shot"]) == (False, False)
    assert logged(tmp_path / "run", "lr")[2] == 0
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["optimizer"]["lr"] == 6e-5


def test_a_semantic_model_overfits(small, tmp_path):
    results = train(
        tmp_path / "run", *small, "trainer.max_steps=60", "optimizer.lr=0.05", "augment.colour=0", "logger=default"
    )
    assert results["metrics"]["miou"] > 0.9
    losses = list(logged(tmp_path / "run", "train/loss").values())
    assert losses[-1] < losses[0] / 2
    assert list((tmp_path / "run/logs/tensorboard").rglob("events.out.*"))


def test_modes_steps_and_validation_of_one_epoch(small, tmp_path):
    train(tmp_path / "run", *small, "+model.pool=true", "trainer.max_epochs=1")
    validation, test = [(False, False, False, 1)] * 5, [(False, False, False, 1)] * 3
    assert [(True, True, True, 2)] * 2 + validation + test == stubs.CALLS
    assert checkpoint(tmp_path / "run")["state_dict"]["model.backbone.1.num_batches_tracked"] == 2


def test_the_last_step_is_validated_even_within_the_first_epoch(small, tmp_path):
    assert train(tmp_path / "one", *small, "trainer.max_steps=1")["training"]["step"] == 1
    train(tmp_path / "seven", *small, "trainer.max_steps=7", "trainer.val_check_interval=3")
    assert list(logged(tmp_path / "seven", "val/miou")) == [3, 6, 7]


def test_validation_follows_the_evaluation_protocol(small, tmp_path):
    protocol = ["inference=tiled", "inference.window=3", "inference.flip=true"]
    results = train(tmp_path / "run", *small, *protocol, "trainer.max_steps=4", "eval_split=validation")
    assert results["training"]["score"] == results["metrics"]["miou"]
    assert any("was chosen by its score on 5 of the 5" in warning for warning in results["warnings"])


class ScriptedScores(stubs.Small):
    """Makes the validation scores 0.2, 0.6 and 0.4, in whichever process it is built."""

    def __init__(self):
        super().__init__()
        scores = iter([0.2, 0.6, 0.4])
        callbacks.ValidationScores = SimpleNamespace(
            of=lambda *_: ValidationScores({"miou": next(scores)}, "miou", MetricInfo())
        )


def test_two_ranks_score_the_best_checkpoint_and_not_the_last(tmp_path, forked_ranks):
    job = [*split_data(tmp_path, {"train": 4, "val": 1, "test": 2}), f"+model._target_={__name__}.ScriptedScores"]
    results = train(tmp_path / "run", *job, "trainer.max_epochs=3", "trainer.devices=2", "trainer.accelerator=cpu")
    assert (results["training"]["step"], results["training"]["score"]) == (2, 0.6)
    assert results["provenance"]["weights"] == str(tmp_path / "run/checkpoints/best.ckpt")
    assert checkpoint(tmp_path / "run")["global_step"] == 3


def test_the_same_seed_gives_the_same_weights_with_any_workers(small, tmp_path):
    for name, overrides in {"a": [], "b": ["num_workers=2"], "c": ["seed=1"]}.items():
        train(tmp_path / name, *small, "trainer.max_steps=3", "augment.rotation=10", *overrides)
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize(("signal", "extra"), [("SIGKILL", []), ("SIGTERM", ["lora.rank=2"])])
def test_a_killed_run_resumes_to_the_weights_of_an_uninterrupted_one(small, tmp_path, signal, extra):
    job = [*small, *extra, "trainer.max_steps=8", "trainer.val_check_interval=3", "global_batch_size=4"]
    job += [f"+model.how={signal}", "+model.die_at=11", f"+model.only_if={tmp_path / 'armed'}", "checkpoint_minutes=0"]
    (tmp_path / "armed").touch()
    command = ["train", *QUICK, *job, f"output_dir={tmp_path / 'run'}"]
    stopped = Command(*command).finish() if signal == "SIGKILL" else run(*command)
    assert stopped.status == {"SIGKILL": -9, "SIGTERM": 143}[signal]
    (tmp_path / "armed").unlink()
    run(*command).refused("resume=true")
    run("evaluate", *small, command[-1], "resume=true").refused("holds a training run")
    run(*command, "resume=true", "optimizer.lr=1").refused("Cannot resume", "optimizer.lr")
    # The signal comes within the sixth step, which SIGTERM lets finish.
    assert f"Resuming after step {6 if signal == 'SIGTERM' else 5} of 8" in run(*command, "resume=true").ok().err
    assert results_of(tmp_path / "run")["metrics"] == train(tmp_path / "whole", *job)["metrics"]
    assert same_weights(tmp_path / "run", tmp_path / "whole")
    assert "already finished" in run(*command, "resume=true").ok().err


@pytest.mark.parametrize("option", ["freeze_backbone=true", "lora.rank=2"])
def test_freezing_and_lora_change_only_what_they_should(tmp_path, option):
    from segharness.models.segformer import load_segformer

    save_segformer(tmp_path / "start", ["c0", "c1"])
    data = oracle_data(tmp_path, *[np.random.default_rng(0).integers(2, size=(5, 64, 64))] * 2)
    train(
        tmp_path / "run", *data, "model=segformer", f"model.weights={tmp_path / 'start'}", option, "trainer.max_steps=2"
    )
    before = load_segformer(str(tmp_path / "start")).backbone.state_dict()
    after = load_segformer(str(tmp_path / "run/checkpoints/last.ckpt")).backbone.state_dict()
    changed = {key.split(".")[-2] for key in before if not torch.equal(before[key], after[key])}
    assert changed == ({"q_proj", "v_proj"} if "lora" in option else set())


def test_weights_for_other_classes_get_a_new_head_and_say_so(reef, tmp_path):
    save_segformer(tmp_path / "start", ["cat", "dog"])
    job = ["dataset=coralscapes", f"dataset.root={reef}", "model=segformer", f"model.weights={tmp_path / 'start'}"]
    results = train(tmp_path / "run", *job, "trainer.max_steps=1", "inference=whole")
    assert any("new head" in warning for warning in results["warnings"])
    assert len(results["protocol"]["outputs"]) == 40


def test_one_set_is_split_by_group_and_the_held_out_ids_are_recorded(tmp_path):
    truths = np.random.default_rng(0).integers(2, size=(10, 8, 8))
    (tmp_path / "facts.csv").write_text("id,farm\n" + "".join(f"{i},f{i // 2}\n" for i in range(10)))
    data = [*oracle_data(tmp_path, truths, truths), f"dataset.metadata={tmp_path / 'facts.csv'}", "dataset.group=farm"]
    results = train(tmp_path / "run", *data, *own_model("Small"), "trainer.max_steps=1")
    first, second = map(int, results["training"]["held_out"])
    assert (first % 2, second, results["protocol"]["split"]) == (0, first + 1, "val")
    assert any("held out, keeping each farm whole" in warning for warning in results["warnings"])

    weights = f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}"
    run("evaluate", *data, "model=checkpoint", weights, f"output_dir={tmp_path / 'a'}").refused("model=YOURS")
    everything = evaluate(tmp_path / "a", *data, *own_model("Small"), weights)
    part = evaluate(tmp_path / "b", *data, *own_model("Small"), weights, "dataset.split=val")
    assert any("its val split is 2 of its images" in warning for warning in part["warnings"])
    assert everything["exposure"]["seen_images"] == {"training": 8, "selection": 2}
    assert any("was trained on 8 of the 10" in warning for warning in everything["warnings"])


def test_seen_sites_are_warned_of_and_zero_shot_needs_a_known_history(reef, tmp_path):
    data = ["dataset=coralscapes", f"dataset.root={reef}"]
    assert train(tmp_path / "run", *data, *TINY_UNET, "trainer.max_steps=1")["exposure"]["zero_shot"] is False
    best = ["model=checkpoint", f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}"]
    moved = shutil.copytree(reef, tmp_path / "moved")
    for file in list(moved.rglob("test/site4/*.png")):
        file.rename(file.with_name(file.name.replace("site4_0", "site1_9")))
    warnings = evaluate(tmp_path / "moved run", data[0], f"dataset.root={moved}", *best)["warnings"]
    assert any("other images of the same site: site1" in warning for warning in warnings)

    save_segformer(tmp_path / "foreign", ["c0", "c1"])
    other = [*oracle_data(tmp_path, [np.eye(64)], [np.eye(64)]), "dataset.name=mine", "model=segformer"]
    other += [f"model.weights={tmp_path / 'foreign'}"]
    for number, (declared, expected) in enumerate([("null", False), ("[ade20k]", True), ("[ade20k,mine]", False)]):
        exposure = evaluate(tmp_path / str(number), *other, f"model.trained_on={declared}")["exposure"]
        assert exposure["zero_shot"] is expected


def test_further_datasets_are_checked_first_and_scored_last(small, tmp_path):
    oracle_data(tmp_path / "other", [np.eye(8)] * 2, [np.eye(8)] * 2)
    further = [
        "eval_datasets=[other]",
        "eval.other.dataset=folder",
        "eval.other.classes=[c0,c1]",
        "eval.other.name=other",
    ]
    further += [f"eval.other.{kind}={tmp_path / 'other' / kind}" for kind in ("images", "masks")]
    job = [
        "train",
        *QUICK,
        *small,
        *further,
        "trainer.max_steps=1",
        "dataset.name=mine",
        f"output_dir={tmp_path / 'run'}",
    ]
    run(*job, "eval.other.masks=/no/where").refused("eval.other.masks=/no/where")
    run(*job, "eval.other.classes=[x,y,z]").refused("2 outputs")
    run(*job, "eval.other.mask=x").refused("Did you mean masks?")
    run(*job, "dataset.test.masks=null").refused("has no labels")
    assert stubs.CALLS == []
    run(*job, "select_by=mIoU").refused("select_by=mIoU")
    assert not any(with_gradients for with_gradients, *_ in stubs.CALLS)
    run(*job, "eval.other.limit=1", "select_by=pixel_accuracy").ok()
    assert any("partial" in warning for warning in results_of(tmp_path / "run/other")["warnings"])
    assert not any("partial" in warning for warning in results_of(tmp_path / "run")["warnings"])
    assert results_of(tmp_path / "run/other")["num_samples"] == 1
    assert results_of(tmp_path / "run")["num_samples"] == 3


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["batch_size=6"], "too few for one batch"),
        (["batch_size=1", "+model.pool=true"], "batch_size=2"),
        (["optimizer.lr=1e6", "optimizer.name=SGD", "trainer.max_steps=40"], "Lower optimizer.lr"),
        (["select_by=mio"], "select_by=mio"),
        (["loss.class_weights=[1]"], "1 entries for 2 classes"),
        (["augment.scale=2"], "augment.scale=[0.5,2]"),
        (["freeze_backbone=no"], "freeze_backbone=no"),
        (["+trainer.limit_val_batches=1"], "dataset.limit"),
        (["trainer.max_steps=0"], "trainer.max_steps=0"),
    ],
)
def test_what_cannot_be_trained_is_explained(small, tmp_path, overrides, words):
    run("train", *QUICK, *small, "trainer.max_steps=2", *overrides, f"output_dir={tmp_path / 'run'}").refused(words)
    assert not (tmp_path / "run/results.json").exists()


def test_validation_halves_its_batch_when_memory_runs_out(small, tmp_path, monkeypatch):
    def forward(self, images, real=stubs.Small.forward):
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return real(self, images)

    monkeypatch.setattr(stubs.Small, "forward", forward)
    monkeypatch.setattr("segharness.engine.plan._AUTO_BATCH", {"cpu": 4})
    job = ["train", *QUICK, *small, "trainer.max_steps=4", "trainer.accelerator=cpu", f"output_dir={tmp_path / 'run'}"]
    run(*job, "batch_size=4").refused("Lower max_batch_size")
    # Once for both validations, and once for the final split.
    assert run(*job).ok().err.count("the batch size is now 2") == 2


def test_mixed_precision_trains_and_warns_on_a_cpu_without_bf16(small, tmp_path, monkeypatch):
    monkeypatch.setattr("segharness.engine.runtime.has_native_bf16", lambda: False)
    results = train(
        tmp_path / "run", *small, "trainer.max_steps=2", "trainer.precision=bf16-mixed", "trainer.accelerator=cpu"
    )
    assert results["protocol"]["precision"] == "bf16-mixed"
    assert any("no native bf16" in warning for warning in results["warnings"])


@pytest.mark.network
@pytest.mark.parametrize("model", [["model=unet"], ["model=dinov2_linear", "model.weights=facebook/dinov2-small"]])
def test_real_pretrained_backbones_train_and_count_as_generic(reef, tmp_path, model):
    job = ["dataset=coralscapes", f"dataset.root={reef}", *model, "inference=resized", "inference.size=[28,56]"]
    results = train(tmp_path / "run", *job, "trainer.max_steps=2")
    assert results["exposure"]["known"]
    assert results["training"]["settings"]["augment"]["resize"] == [28, 56]
