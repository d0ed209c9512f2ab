import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
import yaml
from bs4 import BeautifulSoup
from sklearn.metrics import jaccard_score

import segharness
from segharness.data.folder import FolderData
from tests.helpers import CHECKOUT, evaluate, saved_masks, warning_texts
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


STORED = CHECKOUT / "tests/stored/v1"


def test_every_built_in_dataset_is_public():
    public = {getattr(segharness, name) for name in segharness.__all__}
    for file in (CHECKOUT / "conf/dataset").glob("*.yaml"):
        config = yaml.safe_load(file.read_text())
        module, _, name = config.get("dataset", config)["_target_"].rpartition(".")
        assert getattr(import_module(module), name) in public, file.name


@pytest.mark.slow
def test_scoring_loading_comparing_and_showing_import_no_torch(tmp_path):
    code = f"""
import sys, segharness
run = segharness.score([[[0, 1]], [[1, 1]]], [[[0, 1]], [[0, 1]]], ["a", "b"], output_dir={str(tmp_path)!r})
segharness.compare(run, segharness.load(run.path))
run._repr_html_()
assert not {{"torch", "lightning", "torchmetrics"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_ignore_beside_a_label_space_is_not_dropped_in_silence():
    with warning_texts() as texts:
        segharness.score(TRUTHS, PREDICTIONS, segharness.LabelSpace.of(CLASSES), ignore=2)
    assert any("ignore has no effect" in text for text in texts)


@pytest.mark.slow
def test_a_loaded_model_scores_as_the_command_does_and_remembers_what_it_saw(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    job = ["dataset=folder", "dataset.images=data/images", "dataset.masks=data/masks", "dataset.classes=[land,water]"]
    job += ["model=checkpoint", "model.weights=semantic/checkpoints/best.ckpt", "dataset.split=train", "num_workers=0"]
    expected = evaluate("again", *job, "examples=0")
    model = segharness.load_model("semantic")
    assert not model.training
    run = segharness.evaluate(model, FolderData(["land", "water"], "data/images", "data/masks"), split="train")
    assert run.metrics == pytest.approx(expected["metrics"])
    assert "trained_on_scored_images" in run.results["warning_codes"]


def test_only_a_checkpoint_of_a_built_in_model_loads(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "plain.pt")
    torch.save({"state_dict": {"a": torch.ones(1)}, "segharness": {"format_version": 1}}, tmp_path / "mine.ckpt")
    for given, words in [
        (tmp_path, "no file .*best.ckpt"),
        (tmp_path / "plain.pt", "load_state_dict"),
        (tmp_path / "mine.ckpt", "not built in"),
        (None, "not a path"),
    ]:
        with pytest.raises(segharness.UserError, match=words):
            segharness.load_model(given)


def shown(run):
    """A notebook's view of the run, and its tables' rows by their first cells."""
    page = BeautifulSoup(run._repr_html_(), "html.parser")
    rows = [[cell.text for cell in row.find_all("td")] for row in page.select("tbody tr")]
    return page, {name.removesuffix(" †"): cells for name, *cells in rows}


def test_a_run_shows_itself_and_names_stay_text():
    names = ["<b>sand</b>", "$1 & $2", "<img src=x>\x1b"]
    slices = {"<i>site": ["</table>"] * 8}
    run = segharness.score(TRUTHS, PREDICTIONS, [*names, "<hr>"], name="<script>1</script>", slices=slices)
    page, rows = shown(run)
    assert {tag.name for tag in page.find_all()} == {"div", "h4", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert page.h4.text == "<script>1</script>"
    assert "mathjax_ignore" in page.div["class"]
    low, high = (100 * run.intervals["miou"][end] for end in ("low", "high"))
    assert rows["mIoU, %"] == [f"{100 * run.metrics['miou']:.1f} [{low:.1f}, {high:.1f}]"]
    assert rows["$1 & $2"][0].startswith(f"{100 * run.per_class['$1 & $2']['iou']:.1f}")
    assert {"<b>sand</b>", "<img src=x>\\x1b", "</table>"} <= set(rows)
    assert any(text.text.startswith("Warning") and "<hr>" in text.text for text in page.find_all("p"))


@pytest.mark.parametrize(("task", "row"), [("semantic", "miou, %"), ("instance", "f1, %"), ("image_sets", "fid")])
def test_a_run_of_the_last_release_shows_itself(task, row):
    run = segharness.load(STORED / task)
    assert f" {shown(run)[1][row][0]}," in repr(run)
