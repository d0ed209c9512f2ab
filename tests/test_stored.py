"""What earlier releases stored must still open. The files in stored/ are never regenerated: add a new release's."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import segharness
from segharness.files import to_json_types
from segharness.tasks.scoring import summarise
from tests.helpers import CHECKOUT, evaluate, results_of, run

STORED = CHECKOUT / "tests/stored"
DATA = ["dataset=folder", "dataset.images=data/images", "dataset.masks=data/masks", "dataset.classes=[land,water]"]
MODEL = ["model=checkpoint", "model.weights=semantic/checkpoints/best.ckpt", "num_workers=0"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """All releases' files in one folder, since the later ones were made from the data and the checkpoint of v1."""
    for release in STORED.iterdir():
        shutil.copytree(release, tmp_path / "stored", dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.mark.parametrize("task", ["semantic", "instance", "image_sets", "corrupted"])
def test_a_run_opens_and_its_records_give_its_scores(stored, task):
    opened = segharness.load(task)
    assert len(opened.records) == opened.results["num_samples"]
    again = to_json_types(summarise(opened.records, opened.results["protocol"]).scores["metrics"])
    assert {key: again[key] for key in opened.metrics} == pytest.approx(opened.metrics)
    run("report", task).ok()
    assert task == "image_sets" or "data:image/jpeg" in (stored / task / "report.html").read_text()


def test_runs_compare_and_rescore(stored):
    run("compare", "semantic", "semantic", "--json", "same.json").ok()
    assert json.loads((stored / "same.json").read_text())["comparisons"][0]["delta"] == 0
    run("compare", "sweep").ok()
    run("rescore", "instance", "metrics.score_threshold=0", "output_dir=lower").ok()
    assert results_of("lower")["metrics"]["recall"] > results_of("instance")["metrics"]["recall"]


def test_rescoring_replaces_a_warning_that_an_earlier_release_worded_otherwise(stored):
    old = results_of("corrupted")
    old["warnings"][old["warning_codes"].index("small_sample")] = "Few images."
    (stored / "corrupted/results.json").write_text(json.dumps(old))
    run("rescore", "corrupted", "dataset.exclude_from_mean=[water]", "output_dir=again").ok()
    new = results_of("again")
    assert "Few images." not in new["warnings"]
    assert sorted(new["warning_codes"]) == sorted(old["warning_codes"])


def test_a_checkpoint_gives_the_scores_that_it_gave(stored):
    results = evaluate("again", *DATA, "dataset.split=train", *MODEL)
    assert results["metrics"]["miou"] == pytest.approx(results_of("semantic")["metrics"]["miou"], abs=1e-3)
    assert results["exposure"]["seen_images"]["training"] == results["num_samples"]


def test_an_unfinished_run_resumes(stored):
    job = ["dataset=folder", "dataset.masks=data/masks", "dataset.classes=[land,water]", "model=predictions"]
    outcome = run("evaluate", *job, "model.path=data/masks", "output_dir=unfinished", "resume=true").ok()
    assert "3 of 8 images are already scored" in outcome.err
    assert results_of("unfinished")["metrics"]["miou"] == 1


def test_a_stopped_training_run_resumes_to_the_weights_that_its_release_reached_without_a_stop(stored, monkeypatch):
    monkeypatch.syspath_prepend(stored)
    job = ["+model._target_=stopped_net.Net", "batch_size=2", "optimizer.lr=0.01", "logger=csv", "examples=0"]
    job += ["trainer.max_steps=8", "trainer.val_check_interval=2", "trainer.accelerator=cpu", "num_workers=0"]
    job += ["augment.colour=0.3", "augment.rotation=10", "augment.crop=12"]
    outcome = run("train", *DATA, *job, "output_dir=stopped", "resume=true").ok()
    assert "Resuming after step 2" in outcome.err
    weights = torch.load("stopped/checkpoints/last.ckpt")["state_dict"]
    # A step moves a weight by up to 0.01. Another processor may round a few augmented pixels otherwise.
    torch.testing.assert_close(dict(weights), load_file("uninterrupted.safetensors"), atol=2e-4, rtol=0)


def test_a_checkpoint_keeps_its_bands_its_class_map_and_its_averaged_weights(stored):
    model = ["model=checkpoint", "model.weights=trained/checkpoints/best.ckpt", "dataset.class_map={water:lake}"]
    results = evaluate("again", *DATA, "dataset.split=train", *model, "num_workers=0", "examples=0")
    assert results["protocol"]["reading"]["bands"] == [3, 2, 1]
    assert results["metrics"]["miou"] == pytest.approx(results_of("trained")["metrics"]["miou"], abs=1e-3)


def test_cost_and_conditions_are_shown(stored):
    run("export", "corrupted", "--only", "table", "--output-dir", "paper").ok()
    assert str(results_of("corrupted")["cost"]["parameters"]) in (stored / "paper/table.csv").read_text()
    run("report", "corrupted").ok()
    assert "brightness" in (stored / "corrupted/report.html").read_text()


def test_a_robustness_run_opens_and_its_records_give_the_stored_comparison(stored):
    run("report", "robustness").ok()
    mpc = json.loads((stored / "robustness/robustness.json").read_text())["mpc"]
    assert f"{100 * mpc:.1f}" in (stored / "robustness/report.html").read_text()
    run("compare", "robustness", "robustness", "--json", "again.json").ok()
    again, before = (json.loads((stored / name).read_text()) for name in ("again.json", "robustness-comparison.json"))
    assert again.keys() >= before.keys()
    assert again["verdict"] == before["verdict"]


@pytest.mark.parametrize(("folder", "name"), [("prediction", "water"), ("object-counts", "cap")])
def test_a_prediction_opens(stored, folder, name):
    run("report", folder).ok()
    assert name in (stored / folder / "report.html").read_text()


def test_a_prediction_takes_more_labels(stored):
    before = results_of("prediction")["estimates"]["water"]
    job = ["input=data/images", *MODEL, "examples=1", "overlays=false", "output_dir=prediction", "resume=true"]
    run("predict", *job, "labels=data/masks").ok()
    water = results_of("prediction")["estimates"]["water"]
    assert water["model"] == before["model"]
    assert water["corrected"] == pytest.approx(np.mean([Image.open(path) for path in stored.glob("data/masks/*")]))


@pytest.mark.parametrize("file", ["semantic/results.json", "sweep/sweep.json", "robustness/robustness.json"])
def test_a_newer_version_is_refused(stored, file):
    folder = file.partition("/")[0]
    (stored / file).write_text(json.dumps({**json.loads((stored / file).read_text()), "format_version": 99}))
    run("compare", folder, folder).refused("format version 99", "Upgrade")
