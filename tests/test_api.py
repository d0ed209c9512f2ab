import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

import segharness
from segharness.data.folder import FolderData
from tests.helpers import evaluate, saved_masks
from tests.stubs import Oracle, ShareOfOnes, oracle_data

RANDOM = np.random.default_rng(0)
TRUTHS = RANDOM.integers(0, 3, (8, 6, 6))
PREDICTIONS = np.where(RANDOM.random(TRUTHS.shape) < 0.3, 0, TRUTHS)
CLASSES = ["c0", "c1", "c2"]


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(segharness, name).__doc__ for name in segharness.__all__)
    assert not hasattr(segharness, "no_such_name")


def test_arrays_score_as_scikit_learn_does_and_leave_out_ignored_pixels():
    truths = TRUTHS.copy()
    truths[:, 0] = 255
    run = segharness.score(iter(truths), torch.from_numpy(PREDICTIONS), CLASSES)
    expected = jaccard_score(truths[:, 1:].ravel(), PREDICTIONS[:, 1:].ravel(), average=None)
    assert [own["iou"] for own in run.per_class.values()] == pytest.approx(expected)
    assert run.intervals["miou"]["low"] < run.metrics["miou"] == pytest.approx(expected.mean())
    assert f"miou {100 * expected.mean():.1f} [" in repr(run)


def test_arrays_compare_with_a_run_of_the_command(tmp_path):
    results = evaluate(tmp_path / "run", *saved_masks(tmp_path, TRUTHS, PREDICTIONS, 3))
    same = segharness.score(TRUTHS, PREDICTIONS, CLASSES)
    assert same.metrics == segharness.load(tmp_path / "run").metrics == results["metrics"]
    assert segharness.compare(tmp_path / "run", same).as_dict()["comparisons"][0]["p_value"] == 1
    perfect = segharness.score(TRUTHS, TRUTHS, CLASSES, name="perfect")
    assert segharness.compare(same, perfect).verdict.startswith("perfect is better than run 1")


def test_arrays_get_slices_groups_and_a_folder_that_is_never_overwritten(tmp_path):
    options = {"slices": {"site": list("aaaabbbb")}, "group": "site", "output_dir": tmp_path}
    run = segharness.score(TRUTHS, PREDICTIONS, CLASSES, **options)
    half = segharness.score(TRUTHS[4:], PREDICTIONS[4:], CLASSES)
    assert run.slices["site"]["b"]["metrics"]["miou"] == half.metrics["miou"]
    assert segharness.load(tmp_path).results["groups"] == {"kind": "site", "count": 2}
    with pytest.raises(segharness.UserError, match="finished run"):
        segharness.score(TRUTHS, TRUTHS, CLASSES, **options)


@pytest.mark.parametrize(
    ("truths", "predictions", "options", "words"),
    [
        (TRUTHS, PREDICTIONS[:-1], {}, "Sample 7 has no prediction"),
        (TRUTHS, PREDICTIONS / 2, {}, "argmax"),
        (TRUTHS[0], PREDICTIONS[0], {}, "list of masks"),
        (TRUTHS, PREDICTIONS[:, 1:], {}, "Resize"),
        (TRUTHS, PREDICTIONS + 256, {}, "outside the label space"),
        ([], [], {}, "no masks"),
        (TRUTHS, PREDICTIONS, {"ids": "abcdefgg"}, "ids"),
        (TRUTHS, PREDICTIONS, {"ids": "abcdefghh"}, "ids"),
        (TRUTHS, PREDICTIONS, {"slices": {"site": ["a"]}}, "site"),
        (TRUTHS, PREDICTIONS, {"group": "site"}, "not among the slices"),
    ],
)
def test_bad_arrays_are_refused(truths, predictions, options, words):
    with pytest.raises(segharness.UserError, match=words):
        segharness.score(truths, predictions, CLASSES, **options)


def test_a_model_scores_as_its_masks_do_and_keeps_its_mode(tmp_path):
    oracle_data(tmp_path, TRUTHS, PREDICTIONS, 3)
    data, model = FolderData(CLASSES, tmp_path / "images", tmp_path / "masks"), Oracle(3).train()
    run = segharness.evaluate(model, data, metrics=[ShareOfOnes()])
    assert model.training
    assert run.path is None
    assert run.metrics["miou"] == segharness.score(TRUTHS, PREDICTIONS, CLASSES).metrics["miou"]
    assert run.intervals["share_of_ones"]["low"] < (PREDICTIONS == 1).mean() < run.intervals["share_of_ones"]["high"]
    tiles = {"mode": "tiled", "window": 4}
    tiled = segharness.evaluate(model, data, inference=tiles, metrics=[ShareOfOnes()], output_dir=tmp_path / "run")
    assert (tmp_path / "run" / "report.html").is_file()
    own = segharness.compare(run, tiled, metric="share_of_ones")
    assert "has no paired test" in own.verdict
    assert "inference.window (null against 4)" in own.contrasts[0].protocol_differences
    with pytest.raises(segharness.UserError, match="no key tile"):
        segharness.evaluate(model, data, inference={"tile": 4})


def test_a_list_of_runs_and_a_plain_dataset_are_refused():
    with pytest.raises(segharness.UserError, match="A list is not a run"):
        segharness.compare(["a", "b"])
    with pytest.raises(segharness.UserError, match="list, not a SegmentationData"):
        segharness.evaluate(torch.nn.Identity(), list(TRUTHS))
