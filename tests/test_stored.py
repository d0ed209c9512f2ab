"""What earlier releases stored must still open. The files in stored/ are never regenerated: add a new version's."""

import json
import shutil

import pytest

import segharness
from segharness.files import to_json_types
from segharness.tasks.scoring import summarise
from tests.helpers import CHECKOUT, evaluate, results_of, run

STORED = CHECKOUT / "tests/stored"


@pytest.fixture(params=sorted(folder.name for folder in STORED.iterdir()))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / request.param, tmp_path / "stored"))
    return tmp_path / "stored"


@pytest.mark.parametrize("task", ["semantic", "instance", "image_sets"])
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


def test_a_checkpoint_gives_the_scores_that_it_gave(stored):
    data = ["dataset=folder", "dataset.images=data/images", "dataset.masks=data/masks", "dataset.classes=[land,water]"]
    model = ["model=checkpoint", "model.weights=semantic/checkpoints/best.ckpt"]
    results = evaluate("again", *data, "dataset.split=train", *model, "num_workers=0")
    assert results["metrics"]["miou"] == pytest.approx(results_of("semantic")["metrics"]["miou"], abs=1e-3)
    assert results["exposure"]["seen_images"]["training"] == results["num_samples"]


def test_an_unfinished_run_resumes(stored):
    job = ["dataset=folder", "dataset.masks=data/masks", "dataset.classes=[land,water]", "model=predictions"]
    outcome = run("evaluate", *job, "model.path=data/masks", "output_dir=unfinished", "resume=true").ok()
    assert "3 of 8 images are already scored" in outcome.err
    assert results_of("unfinished")["metrics"]["miou"] == 1


@pytest.mark.parametrize(("file", "folder"), [("semantic/results.json", "semantic"), ("sweep/sweep.json", "sweep")])
def test_a_newer_version_is_refused(stored, file, folder):
    (stored / file).write_text(json.dumps({**json.loads((stored / file).read_text()), "format_version": 99}))
    run("compare", folder, folder).refused("format version 99", "Upgrade")
