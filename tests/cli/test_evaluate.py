"""What `segharness evaluate` does with users' files and mistakes."""

import gc
import json
import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import matthews_corrcoef

from segharness.engine.module import SampleReader
from tests.helpers import CHECKOUT, evaluate, records_of, run, save, saved_masks
from tests.models.tiny import save_segformer
from tests.stubs import Oracle, oracle_data, own_model

TRUTHS = [[0, 0, 1, 1]] * 3
PREDICTIONS = [[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]


@pytest.fixture
def saved(tmp_path):
    return saved_masks(tmp_path, TRUTHS, PREDICTIONS, 2)


@pytest.fixture
def live(tmp_path):
    return [*oracle_data(tmp_path, TRUTHS, PREDICTIONS), *own_model("Oracle")]


def refusal(tmp_path, *overrides):
    outcome = run("evaluate", *overrides, f"output_dir={tmp_path / 'run'}")
    assert not (tmp_path / "run/results.json").exists()
    return outcome


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("dataset.limt=1", "Did you mean dataset.limit?"),
        ("batchsize=1", "Did you mean batch_size?"),
        ("flip=true", "Did you mean inference.flip?"),
        ("model=runs/a/best.ckpt", "add model.weights=runs/a/best.ckpt"),
        ("infrence=whole", "Did you mean inference?"),
        ("dataset=coralscape", "Did you mean coralscapes?"),
        ("model=segfromer", "Did you mean segformer?"),
        ("+dataset.colors=1", "Did you mean colours?"),
        ("dataset.masks=/no/such/folder", "/no/such/folder: the folder does not exist"),
        ("dataset.split=tset", "dataset.split=tset"),
        ("dataset.limit=0", "dataset.limit=0"),
        ("batch_size=many", "batch_size=many"),
        ("num_workers=-1", "num_workers=-1"),
        ("seed=1,2", "--multirun"),
        ("resume=yes", "resume=yes"),
        ("inference.window=8", "inference=tiled"),
        ("trainer.precision=33", "33"),
        ("trainer.accelerator=abacus", "abacus"),
        ("dataset.classes=[a,a]", "repeat: a"),
        ("dataset.classes=null", "dataset.classes=["),
        ("model.path=null", "model.path"),
        ("submission=true", "no test server"),
        ("limits.pixels=3", "limits.pixels=4"),
        ("stray", "key=value"),
    ],
)
def test_a_wrong_setting_is_named(saved, tmp_path, override, words):
    group = override.partition("=")[0]
    refusal(tmp_path, *(own for own in saved if not own.startswith(f"{group}=")), override).refused(words)


def test_the_dataset_and_the_model_must_be_chosen(tmp_path):
    refusal(tmp_path, "model=unet").refused("dataset=NAME", "coralscapes")
    refusal(tmp_path, "datset=folder").refused("Did you mean dataset?")
    refusal(tmp_path, "dataset=/data/tiles").refused("folder", "add dataset.root=/data/tiles")
    refusal(tmp_path, "--dataset", "folder").refused("not --key value")
    run("train", "lr=0.01").refused("Did you mean optimizer.lr?")
    run("train", "epochs=3").refused("Did you mean trainer.max_epochs?")
    run("evalute").refused("Did you mean evaluate?")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda root: (root / "masks/2.png").write_bytes((root / "masks/2.png").read_bytes()[:45]), "2.png is corrupt"),
        (lambda root: save(root / "masks/2.png", [0, 0, 1, 7]), "2.png holds values outside the label space: 7"),
        (lambda root: save(root / "predicted/2.png", [0, 0, 1, 7]), "predicted/2.png holds values outside"),
        (lambda root: save(root / "predicted/2.png", [0, 1]), "model.resize=true"),
        (lambda root: (root / "predicted/2.png").unlink(), "no prediction for 1 of 3 samples: 2"),
        (lambda root: [file.unlink() for file in (root / "masks").iterdir()], "test split of folder is empty"),
    ],
)
def test_a_bad_file_stops_the_run_with_no_result(saved, tmp_path, damage, words, workers):
    damage(tmp_path)
    refusal(tmp_path, *saved, f"num_workers={workers}").refused(words)


def test_unpaired_and_unequal_files_are_refused(live, tmp_path):
    save(tmp_path / "images/1.png", [0, 0])
    refusal(tmp_path, *live).refused("1 x 2", "1 x 4", "images/1.png")
    (tmp_path / "masks/1.png").unlink()
    refusal(tmp_path / "again", *live).refused("1 image without labels", "images/1.png")


def test_smaller_predictions_are_stretched_only_when_asked(saved, tmp_path):
    save(tmp_path / "predicted/0.png", [0, 1])
    assert evaluate(tmp_path / "run", *saved, "model.resize=true")["metrics"]["miou"] == 1


def test_a_limit_marks_the_result_as_partial(saved, tmp_path):
    results = evaluate(tmp_path / "run", *saved, "dataset.limit=2")
    assert (results["num_samples"], results["partial"]) == (2, True)
    assert any("partial" in warning for warning in results["warnings"])


@pytest.mark.slow
def test_counts_are_the_same_for_any_batch_size_and_workers(live, tmp_path):
    for number, overrides in enumerate([[], ["batch_size=2"], ["batch_size=7"], ["num_workers=2"]]):
        assert evaluate(tmp_path / f"run{number}", *live, *overrides)["metrics"]["miou"] == 0.5
        assert records_of(tmp_path / f"run{number}") == records_of(tmp_path / "run0")


def test_a_finished_run_is_never_overwritten(saved, tmp_path):
    folder = tmp_path / "run"
    evaluate(folder, *saved, "seed=1")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    run("evaluate", *saved, "seed=2", f"output_dir={folder}").refused("finished run")
    run("evaluate", "-m", *saved, "seed=2,3", f"output_dir={folder}").refused("finished run")
    assert "already finished" in run("evaluate", *saved, "seed=1", f"output_dir={folder}", "resume=true").ok().err
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_folder_with_the_user_s_own_files_is_left_alone(saved, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("mine")
    refusal(tmp_path, *saved).refused("has its own config.yaml")
    run("evaluate", *saved, f"output_dir={tmp_path / 'run/config.yaml/below'}").refused("Cannot write")


@pytest.mark.parametrize("name", ["récif", "reef (1)", "2024", "a=b,c", "it's [x]", "null.d", "back\\slash"])
def test_paths_and_names_need_no_quotes(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    save(tmp_path / name / "a.png", [0, 1, 2])
    job = ["dataset=folder", f"dataset.masks={name}", "model=predictions", f"model.path=~/{name}"]
    results = evaluate(f"{name} run", *job, "dataset.classes=[2024, forêt dense,'a, b']")
    assert list(results["per_class"]) == ["2024", "forêt dense", "a, b"]
    assert {path.name for path in tmp_path.iterdir()} == {name, f"{name} run"}


def test_masks_of_0_and_255_are_never_a_silent_perfect_score(tmp_path):
    job = saved_masks(tmp_path, [[0, 0, 255, 255]], [[0, 0, 0, 0]], 2)
    assert any("dataset.values=[0,255]" in warning for warning in evaluate(tmp_path / "a", *job)["warnings"])
    assert evaluate(tmp_path / "b", *job, "dataset.values=[0,255]")["metrics"]["miou"] == 0.25


def test_each_column_of_the_metadata_is_a_slice(saved, tmp_path):
    (tmp_path / "facts.csv").write_text("id,depth,diver\n0.png,deep,A\n1,shallow,A\n2,shallow,B\n")
    slices = evaluate(tmp_path / "run", *saved, f"dataset.metadata={tmp_path / 'facts.csv'}")["slices"]
    found = {(k, v): (own["num_samples"], own["metrics"]["miou"]) for k in slices for v, own in slices[k].items()}
    assert found == {
        ("depth", "deep"): (1, 0),
        ("depth", "shallow"): (2, 1),
        ("diver", "A"): (2, 1 / 3),
        ("diver", "B"): (1, 1),
    }


def test_a_split_without_labels_is_accepted_only_for_saving_predictions(live, tmp_path):
    refusal(tmp_path, *live, "dataset.masks=null").refused("has no labels", "save_predictions=true")
    assert evaluate(tmp_path / "run", *live, "dataset.masks=null", "save_predictions=true")["metrics"] == {}
    assert np.asarray(Image.open(tmp_path / "run/predictions/0.png")).tolist() == [PREDICTIONS[0]]


def test_the_worst_median_and_best_images_are_kept_as_thumbnails(tmp_path):
    predictions = [[0] * 10 + [1] * (10 - wrong) + [0] * wrong for wrong in (3, 0, 9, 5, 7)]
    job = oracle_data(tmp_path, [[0] * 10 + [1] * 10] * 5, predictions)
    evaluate(tmp_path / "run", *job, *own_model("Oracle"), "examples=1")
    index = json.loads((tmp_path / "run/examples/index.json").read_text())
    assert [(example["rank"], example["id"]) for example in index] == [("worst", "2"), ("median", "3"), ("best", "1")]
    assert np.asarray(Image.open(tmp_path / "run/examples" / index[0]["files"]["prediction"])).tolist() == [
        predictions[2]
    ]


def test_a_checkpoint_s_processor_neither_resizes_nor_shifts_labels(tmp_path):
    folder = tmp_path / "segformer"
    save_segformer(folder, ["c0", "c1"])
    processor = {"do_reduce_labels": True, "do_resize": True, "size": {"height": 512, "width": 512}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    mask = np.tile([0, 0, 1, 1], (64, 24))
    results = evaluate(
        tmp_path / "run", *oracle_data(tmp_path, [mask], [mask]), "model=segformer", f"model.weights={folder}"
    )
    assert [own["support"] for own in results["per_class"].values()] == [3072, 3072]
    assert results["protocol"]["inference"]["mode"] == "whole"


def test_a_model_for_other_classes_is_refused_before_any_image(live, tmp_path):
    save_segformer(tmp_path / "segformer", ["cat", "dog"])
    job = [*live[:-1], "model=segformer", f"model.weights={tmp_path / 'segformer'}"]
    refusal(tmp_path, *job).refused("'cat' against 'c0'", "model.classes=ordered")
    refusal(tmp_path, *live, "+model.outputs=3").refused("3 outputs", "2 classes")
    assert not (tmp_path / "run/journal").exists()
    assert evaluate(tmp_path / "run", *job, "model.classes=[c1,c0]")["protocol"]["outputs"] == ["c1", "c0"]


@pytest.mark.parametrize("state", [{"foo.sharpness": torch.ones(())}, {"other": torch.ones(())}])
def test_weights_that_do_not_fit_are_refused(live, tmp_path, state):
    torch.save(state, tmp_path / "epoch=1.ckpt")
    refusal(tmp_path, *live, f"model.weights={tmp_path / 'epoch=1.ckpt'}").refused("sharpness", *state)


@pytest.mark.slow
def test_random_weights_are_scored_only_on_purpose_and_with_a_warning(live, tmp_path):
    job = [*live[:-1], "model=unet", "model.encoder=tu-test_resnet", "model.pretrained=false"]
    refusal(tmp_path, *job).refused("No unet weights are published", "model.allow_untrained=true")
    assert any("untrained" in w for w in evaluate(tmp_path / "run", *job, "model.allow_untrained=true")["warnings"])
    assert any("untrained" in w for w in evaluate(tmp_path / "own", *live[:-1], *own_model("Small"))["warnings"])
    save_segformer(tmp_path / "backbone", ["a"], head=False)
    headless = evaluate(tmp_path / "headless", *live[:-1], "model=segformer", f"model.weights={tmp_path / 'backbone'}")
    assert any("untrained" in warning for warning in headless["warnings"])


class Careless(Oracle):
    """Handed over in training mode, where it predicts nothing."""

    def __init__(self):
        super().__init__()
        self.norm, self.dropout = torch.nn.BatchNorm2d(2), torch.nn.Dropout(1)

    def forward(self, images):
        return self.dropout(self.norm(super().forward(images)))


def test_a_model_is_scored_in_evaluation_mode(tmp_path, monkeypatch):
    model = Careless().train()
    monkeypatch.setattr("tests.stubs.Oracle", lambda: model)
    job = [*oracle_data(tmp_path, TRUTHS[:1], TRUTHS[:1]), *own_model("Oracle")]
    assert [evaluate(tmp_path / name, *job)["metrics"]["miou"] for name in "ab"] == [1, 1]
    assert model.norm.num_batches_tracked == 0


def test_the_batch_halves_when_memory_runs_out(live, tmp_path, monkeypatch):
    def forward(self, images, real=Oracle.forward):
        if len(images) > 1:
            raise torch.OutOfMemoryError
        return real(self, images)

    monkeypatch.setattr(Oracle, "forward", forward)
    refusal(tmp_path, *live, "batch_size=2").refused("out of memory", "batch_size=auto")
    monkeypatch.setattr("segharness.engine.plan._AUTO_BATCH", {"cpu": 4})
    results = evaluate(tmp_path / "run", *live)
    assert (results["metrics"]["miou"], results["provenance"]["batch_size"]) == (0.5, 1)


def test_a_dead_loader_worker_is_explained(live, tmp_path, monkeypatch):
    def die(*_):
        raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Bus error.")

    monkeypatch.setattr("segharness.engine.module.SampleReader.__call__", die)
    refusal(tmp_path, *live).refused("num_workers=0", "shared memory")


class KilledAtThird(SampleReader):
    def __call__(self, item):
        if item.id == "2":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(item)


@pytest.mark.slow
def test_a_loader_worker_that_is_killed_ends_the_run_and_the_others(live, tmp_path, monkeypatch):
    # torch would wait five seconds for each worker.
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.5)
    with monkeypatch.context() as patch:
        patch.setattr("segharness.engine.plan.SampleReader", KilledAtThird)
        refusal(tmp_path, *live, "num_workers=2").refused("A DataLoader worker died", "resume=true")
    gc.collect()
    # torch ends a worker that lingers, and does not wait for it.
    for worker in multiprocessing.active_children():
        worker.join(10)
    assert not multiprocessing.active_children()
    assert evaluate(tmp_path / "run", *live, "resume=true")["metrics"]["miou"] == 0.5


def test_torchmetrics_run_beside_the_records_without_slices_or_resume(live, tmp_path):
    extra = "+metrics.extra.{}._target_=torchmetrics.{}".format
    job = [
        *live,
        "metrics=mcc",
        extra("auroc", "classification.MulticlassAUROC"),
        "+metrics.extra.auroc.inputs=probabilities",
    ]
    job += [extra("dice", "segmentation.DiceScore"), extra("recalls", "Recall"), "+metrics.extra.recalls.task=binary"]
    results = evaluate(tmp_path / "run", *job, "dataset.ignore=null")
    assert results["metrics"]["mcc"] == pytest.approx(matthews_corrcoef(np.ravel(TRUTHS), np.ravel(PREDICTIONS)))
    assert [results["metrics"][key] for key in ("auroc", "dice", "recalls")] == pytest.approx([2 / 3] * 3)
    assert "mcc" not in results["intervals"]
    refusal(tmp_path / "resumed", *job, "resume=true").refused("keeps no records")


@pytest.mark.slow
def test_help_imports_no_torch():
    code = "import runpy, sys\ntry: runpy.run_path('evaluate.py', run_name='__main__')\n"
    code += "finally: assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code, "--help"], cwd=CHECKOUT, capture_output=True, text=True, check=True
    )
    assert "dataset=coralscapes" in done.stdout
