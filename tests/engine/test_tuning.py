"""`metrics.score_threshold=val`. The splits' best thresholds differ, so a score tells which one was used."""

import json

import pytest
import yaml

from segharness.errors import UserError
from segharness.results.journal import Journal
from tests.helpers import evaluate, results_of, run
from tests.scenes import TrainablePainter, coco, entry, grid, paint, painter, predictions, write

pytestmark = pytest.mark.slow
VAL = "metrics.score_threshold=val"
SCORES = [240, 200, 160, 102, 80, 40]
"""Of 255. The first few detections of each image are right."""
RIGHT = {"train": 6, "val": 4, "test": 2, "target_val": 1, "target_test": 5}
CHOSEN = 0.4
"""The fourth score."""


def write_split(root, name, first_id=1, right=None):
    images, masks = range(first_id, first_id + 3), grid(6, side=10, step=16)
    for image in images:
        # The splits must not be duplicates of each other.
        paint(root / name / f"bed{image}.png", masks, scores=[240 + list(RIGHT).index(name), *SCORES[1:]])
    labelled = masks[: RIGHT[name]] if right is None else right
    return write(root / name / "labels.json", coco([entry(mask, n) for n in images for mask in labelled], images))


def splits(key="dataset", **files):
    return [f"+{key}.{split}.annotations={file}" for split, file in files.items()]


@pytest.fixture
def data(tmp_path):
    """The splits use the same ids."""
    TrainablePainter.sizes.clear()
    return ["dataset=coco", *splits(**{name: write_split(tmp_path, name) for name in ("train", "val", "test")})]


@pytest.fixture
def live(data, tmp_path):
    return [*data, *painter(tmp_path, target="TrainablePainter"), "examples=0"]


def assert_tuned(results, right=2):
    """Four detections of each image pass."""
    assert results["protocol"]["metrics"]["score_threshold"] == CHOSEN
    tuning = results["protocol"]["tuning"]
    assert (tuning["split"], tuning["num_samples"], tuning["values"]) == ("val", 3, {"score_threshold": CHOSEN})
    assert results["metrics"]["f1"] == pytest.approx(2 * min(right, 4) / (4 + right))


def test_the_threshold_comes_from_validation_and_equals_giving_the_number(live, tmp_path):
    out = run("evaluate", *live, VAL, "examples=1", f"output_dir={tmp_path / 'tuned'}").ok().out
    assert "score at least 0.4 (chosen on 3 val images of coco)" in " ".join(out.split())
    tuned, given = (
        results_of(tmp_path / "tuned"),
        evaluate(tmp_path / "given", *live, f"metrics.score_threshold={CHOSEN}"),
    )
    assert_tuned(tuned)
    assert tuned["f1_curve"]["best"]["f1"] == 1
    assert (tuned["metrics"], tuned["warnings"]) == (given["metrics"], given["warnings"])
    assert "tuning" not in given["protocol"]
    assert (given["exposure"]["zero_shot"], tuned["exposure"]["zero_shot"]) == (True, False)
    assert evaluate(tmp_path / "tuned", *live, VAL, "resume=true") == tuned

    run("rescore", tmp_path / "given", VAL).refused("runs no model", "segharness evaluate", "dataset.split=val")
    run("rescore", tmp_path / "tuned", "metrics.iou_threshold=0.6", f"output_dir={tmp_path / 'kept'}").ok()
    assert_tuned(results_of(tmp_path / "kept"))
    assert yaml.safe_load((tmp_path / "kept/config.yaml").read_text())["metrics"]["score_threshold"] == CHOSEN
    run("rescore", tmp_path / "tuned", "metrics.score_threshold=0.7", f"output_dir={tmp_path / 'replaced'}").ok()
    assert "tuning" not in results_of(tmp_path / "replaced")["protocol"]


def test_two_processes_choose_the_same(live, tmp_path, forked_ranks):
    assert_tuned(evaluate(tmp_path / "run", *live, VAL, "trainer.devices=2"))


def test_a_run_that_stopped_in_validation_resumes_there(live, tmp_path, monkeypatch):
    add, added = Journal.add, []

    def stop_at_the_fifth(self, record):
        if len(added) == 4:
            raise UserError("The disk is full.")
        added.append(add(self, record))

    job = ["evaluate", *live, f"output_dir={tmp_path / 'run'}"]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", stop_at_the_fifth)
        run(*job, VAL).refused("disk is full")
    run(*job, "resume=true").refused("score_threshold")
    image = tmp_path / "val/bed1.png"
    content = image.read_bytes()
    paint(image, [])
    run(*job, VAL, "resume=true").refused("image of bed1 changed")
    image.write_bytes(content)
    TrainablePainter.sizes.clear()
    run(*job, VAL, "resume=true").ok()
    assert len(TrainablePainter.sizes) == 2
    assert_tuned(results_of(tmp_path / "run"))


def test_scoring_the_validation_split_takes_one_pass_and_is_called_optimistic(live, tmp_path):
    results = evaluate(tmp_path / "run", *live, VAL, "dataset.split=val")
    assert_tuned(results, right=4)
    assert len(TrainablePainter.sizes) == 3
    assert "tuned_on_scored_images" in results["warning_codes"]


def test_without_a_match_on_validation_the_default_stays(live, tmp_path):
    write_split(tmp_path, "val", right=grid(9, side=10, step=16)[-1:])
    results = evaluate(tmp_path / "run", *live, VAL)
    assert results["protocol"]["metrics"]["score_threshold"] == 0.5
    assert "threshold_not_chosen" in results["warning_codes"]


def test_data_without_separate_validation_images_is_refused(tmp_path):
    file = write_split(tmp_path, "test")
    job = ["evaluate", "dataset=coco", *painter(tmp_path), f"output_dir={tmp_path / 'run'}"]
    run(*job, f"dataset.annotations={file}", VAL).refused("tuned on what is scored", "dataset.val")
    run(*job, *splits(test=file), VAL).refused("needs a validation split", "a number")
    run(*job, *splits(test=file), "metrics.score_threshold=test").refused("from 0 to 1", "also take val")


def test_saved_predictions_need_both_splits_under_distinct_ids(data, tmp_path):
    def job(name, images):
        masks = grid(6, side=10, step=16)
        results = [entry(mask, n, score=score / 255) for n in images for mask, score in zip(masks, SCORES, strict=True)]
        file = write(tmp_path / f"{name}.json", results)
        return run("evaluate", *data, *predictions(file), VAL, f"output_dir={tmp_path / name}")

    job("shared", range(1, 4)).refused("share the image ids", "dataset.split=val")
    write_split(tmp_path, "val", first_id=4)
    job("test_only", range(1, 4)).refused("needs results for the validation images")
    job("both", range(1, 7)).ok()
    assert_tuned(results_of(tmp_path / "both"))


@pytest.mark.parametrize("devices", [1, 2])
def test_training_tunes_on_its_own_data_and_further_datasets_stay_zero_shot(live, tmp_path, devices, forked_ranks):
    files = {split: write_split(tmp_path, f"target_{split}") for split in ("val", "test")}
    target = ["eval_datasets=[farm]", "+eval.farm.dataset=coco", "+eval.farm.name=farm", *splits("eval.farm", **files)]
    job = ["train", *live, *target, VAL, "dataset.name=beds", "trainer.max_steps=1", "batch_size=1", "logger=none"]
    job += [f"trainer.devices={devices}", f"output_dir={tmp_path / 'run'}"]
    run(*job).ok()
    results, farm = results_of(tmp_path / "run"), results_of(tmp_path / "run/farm")
    assert_tuned(results)
    assert results["training"]["score"] == 1
    assert_tuned(farm, right=5)
    assert farm["protocol"]["tuning"]["dataset"] == "beds"
    assert farm["exposure"]["zero_shot"]
    assert yaml.safe_load((tmp_path / "run/farm/config.yaml").read_text())["metrics"]["score_threshold"] == CHOSEN
    if devices == 1:
        run(*job, "resume=true").ok()
        assert json.loads((tmp_path / "run/results.json").read_text()) == results
        assert not (tmp_path / "run/journal").exists()
