"""Cityscapes, against its official evaluation script."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import segharness
from segharness.data.ade20k import ADE20K
from segharness.data.cityscapes import LABELS, Cityscapes
from segharness.inference.mask_pairing import MaskPairing, mask_files
from tests.helpers import CHECKOUT, evaluate, records_of, results_of, run, save
from tests.manual import commands
from tests.models.tiny import save_segformer

OFFICIAL_KEYS = {
    "miou": "averageScoreClasses",
    "iiou": "averageScoreInstClasses",
    "category_miou": "averageScoreCategories",
    "category_iiou": "averageScoreInstCategories",
}
QUICK = ["dataset=cityscapes", "num_workers=0", "examples=0"]
SIZE = (24, 32)


def draw(root, seed, frames=6, split="val"):
    """Frames with all 34 label ids, overlapping objects, crowds and caravans, and masks that are half right."""
    random = np.random.default_rng(seed)

    def box():
        top, left = random.integers(SIZE)
        return np.s_[top : top + random.integers(1, 12), left : left + random.integers(1, 12)]

    for number in range(frames):
        instances = random.integers(34, size=(6, 8)).repeat(4, axis=0).repeat(4, axis=1)
        for index in range(random.integers(8) if number else 0):
            instances[box()] = 1000 * random.integers(24, 34) + index
        truth = np.where(instances >= 1000, instances // 1000, instances)
        predicted = truth.copy()
        for lowest in random.choice([0, 24], 25):
            predicted[box()] = random.integers(lowest, 34)
        city = ["bonn", "ulm"][number % 2]
        name = f"{city}_{number:06}_000019"
        save(root / f"gtFine/{split}/{city}/{name}_gtFine_labelIds.png", truth)
        save(root / f"gtFine/{split}/{city}/{name}_gtFine_instanceIds.png", instances, np.uint16)
        save(root / f"leftImg8bit/{split}/{city}/{name}_leftImg8bit.png", random.integers(256, size=(*SIZE, 3)))
        save(root / f"predicted/{name}_leftImg8bit.png", predicted)
    return root


@pytest.fixture
def official(monkeypatch):
    """Scores a folder of predictions as the test server does."""
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as script

    monkeypatch.setattr(np, "in1d", lambda values, among: np.isin(values, among).ravel(), raising=False)
    monkeypatch.setattr(script.args, "quiet", True)
    monkeypatch.setattr(script.args, "JSONOutput", False)

    def score(root, predictions, city="*"):
        script.args.predictionPath, script.args.predictionWalk = str(predictions), None
        truths = [str(path) for path in root.glob(f"gtFine/val/{city}/*_labelIds.png")]
        return script.evaluateImgLists(
            [script.getPrediction(script.args, path) for path in truths], truths, script.args
        )

    return score


def assert_official(metrics, expected):
    for key, official_key in OFFICIAL_KEYS.items():
        assert metrics[key] == pytest.approx(expected[official_key], abs=1e-12), key


def saved(root, folder="predicted"):
    return [*QUICK, f"dataset.root={root}", "model=predictions", f"model.path={root / folder}"]


def test_the_tables_are_the_official_ones():
    from cityscapesscripts.helpers.labels import labels

    scored = sorted((label for label in labels if not label.ignoreInEval), key=lambda label: label.trainId)
    assert [(label.name, label.id, label.color) for label in scored] == list(
        zip(LABELS.names, LABELS.values, LABELS.colours, strict=True)
    )
    assert list(LABELS.ignored) == [label.id for label in labels if label.ignoreInEval and label.id >= 0]
    assert LABELS.outputs == list(LABELS.names)


def test_real_predictions_get_the_official_scores(shared_data, tmp_path):
    job = [f"dataset.root={shared_data / 'cityscapes'}", f"model.path={shared_data / 'cityscapes_predictions'}"]
    outcome = run("evaluate", *QUICK, "model=predictions", *job, f"output_dir={tmp_path}").ok()
    results = results_of(tmp_path)
    expected = json.loads((shared_data / "expected.json").read_text())["cityscapes/espnet"]
    assert {key: results["metrics"][key] for key in OFFICIAL_KEYS} == pytest.approx(expected, abs=1e-8)
    assert {city: scores["num_samples"] for city, scores in results["slices"]["city"].items()} == {
        "aachen": 8,
        "frankfurt": 1,
    }
    assert "class_numbering" not in results["warning_codes"]
    assert "category iIoU" in outcome.out
    assert "Categories" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_random_frames_with_crowds_and_ignored_ids_get_the_official_scores(seed, tmp_path, official):
    root = draw(tmp_path, seed)
    results = evaluate(tmp_path / "run", *saved(root))
    expected = official(root, root / "predicted")
    assert_official(results["metrics"], expected)
    assert_official(results["slices"]["city"]["ulm"]["metrics"], official(root, root / "predicted", "ulm"))
    for ours, key, theirs in [
        ("per_class", "iiou", "classInstScores"),
        ("per_category", "iou", "categoryScores"),
        ("per_category", "iiou", "categoryInstScores"),
    ]:
        for name, scores in results[ours].items():
            value = np.nan if scores[key] is None else scores[key]
            assert value == pytest.approx(expected[theirs][name], abs=1e-12, nan_ok=True), name


def test_train_ids_work_when_declared_and_draw_a_hint_when_not(tmp_path, official):
    root = draw(tmp_path / "data", 0)
    for path in (root / "predicted").iterdir():
        indices = LABELS.encode(np.asarray(Image.open(path)), path) % 19
        save(root / "train_ids" / path.name, indices)
        save(path, LABELS.decode(indices))
    declared = evaluate(tmp_path / "declared", *saved(root, "train_ids"), "model.encoding=train_ids")
    assert_official(declared["metrics"], official(root, root / "predicted"))
    assert "class_numbering" not in declared["warning_codes"]
    undeclared = run("evaluate", *saved(root, "train_ids"), f"output_dir={tmp_path / 'undeclared'}").ok()
    assert "model.encoding=train_ids" in undeclared.out + undeclared.err
    save(next((root / "train_ids").iterdir()), np.full(SIZE, 255))
    run("evaluate", *saved(root, "train_ids"), f"output_dir={tmp_path / 'void'}").refused("model.encoding=train_ids")


def test_a_live_model_s_submission_gets_the_same_scores_from_the_official_script(tmp_path, official):
    root = draw(tmp_path / "data", 1)
    draw(root, 2, frames=2, split="test")
    model = ["model=segformer", f"model.weights={save_segformer(tmp_path / 'net', LABELS.names[::-1])}"]
    job = [*QUICK, f"dataset.root={root}", *model, "inference.window=32"]
    results = evaluate(tmp_path / "val", *job, "submission=true")
    zipfile.ZipFile(tmp_path / "val/submission.zip").extractall(tmp_path / "sent")
    assert_official(results["metrics"], official(root, tmp_path / "sent"))
    assert results["protocol"]["inference"]["mode"] == "tiled"

    run("evaluate", *job, "dataset.split=test", f"output_dir={tmp_path / 'no'}").refused("no public labels")
    results = evaluate(tmp_path / "test", *job, "dataset.split=test", "submission=true")
    assert results["metrics"] == {}
    assert results["warning_codes"].count("submission_refused") == 2  # too few frames, and too small
    archive = zipfile.ZipFile(tmp_path / "test/submission.zip")
    assert archive.namelist() == ["bonn_000000_000019_leftImg8bit.png", "ulm_000001_000019_leftImg8bit.png"]
    assert Image.open(io.BytesIO(archive.read(archive.namelist()[0]))).mode == "L"


def test_scores_that_cannot_be_had_are_left_out_with_a_warning(tmp_path):
    root = draw(tmp_path / "data", 3)
    whole = evaluate(tmp_path / "whole", *saved(root))
    assert "instance_ids" in records_of(tmp_path / "whole")[0]["digests"]  # by which resuming sees a changed file
    merge = "dataset.class_map={rider:person}"
    run("rescore", tmp_path / "whole", merge, f"output_dir={tmp_path / 'rescored'}").ok()
    merged, rescored = evaluate(tmp_path / "merged", *saved(root), merge), results_of(tmp_path / "rescored")
    assert merged["metrics"] == rescored["metrics"]
    assert merged["metrics"].keys() & OFFICIAL_KEYS.keys() == {"miou"}
    assert "scores_left_out" in merged["warning_codes"]

    swap = "dataset.class_map={car:auto,person:rider,rider:person}"
    run("rescore", tmp_path / "whole", swap, f"output_dir={tmp_path / 'swapped'}").ok()
    renamed = evaluate(tmp_path / "renamed", *saved(root), swap, "submission=true")
    assert renamed["metrics"] == results_of(tmp_path / "swapped")["metrics"] == whole["metrics"]
    assert renamed["per_class"]["auto"]["iiou"] == whole["per_class"]["car"]["iiou"]

    next(root.rglob("*_instanceIds.png")).unlink()
    partial = evaluate(tmp_path / "partial", *saved(root))
    assert partial["metrics"] == {key: value for key, value in whole["metrics"].items() if "iiou" not in key}
    assert "scores_left_out" in partial["warning_codes"]
    assert "category mIoU" in run("compare", tmp_path / "whole", tmp_path / "partial").ok().out


@pytest.mark.parametrize(
    ("ids", "dtype", "fault"),
    [
        (np.full((2, 2), 26000), np.uint16, "is 2 x 2"),
        (np.full(SIZE, 26), np.uint8, "8 bits"),
        (np.full(SIZE, 7001), np.uint16, "7001"),
        (np.full(SIZE, 40000), np.uint16, "40000"),
    ],
)
def test_a_damaged_instance_file_is_named(ids, dtype, fault, tmp_path):
    data = Cityscapes(str(draw(tmp_path, 0, frames=1)))
    path = save(next(tmp_path.rglob("*_instanceIds.png")), ids, dtype)
    with pytest.raises(segharness.UserError, match=fault) as raised:
        data.load_for_scoring(data.split().items[0])
    assert str(path) in str(raised.value)


def test_a_saved_mask_may_have_any_suffix_but_a_frame_has_only_one(tmp_path):
    root = draw(tmp_path / "data", 0, frames=2)
    data = Cityscapes(str(root))
    frames = data.split().items

    def paired():
        return MaskPairing(root / "predicted", data, mask_files(root / "predicted")).pair(frames)

    renamed = {
        frame: path.rename(path.with_name(f"{frame}{suffix}.png"))
        for (frame, path), suffix in zip(paired().items(), ["_leftImg8bit_pred", "-final"], strict=True)
    }
    assert paired() == renamed
    save(root / f"predicted/{frames[0].id}_color.png", [0])
    with pytest.raises(segharness.UserError, match="Several files could be"):
        paired()


def test_a_flattened_copy_has_the_same_samples(tmp_path):
    nested = [(item.id, item.tags) for item in Cityscapes(str(draw(tmp_path, 0))).split().items]
    for path in list(tmp_path.glob("*/val/*/*.png")):
        shutil.move(path, path.parents[1])
    data = Cityscapes(str(tmp_path))
    assert [(item.id, item.tags) for item in data.split().items] == nested
    assert "average_sizes" in data.scoring(data.split())


def test_the_commands_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = draw(draw(tmp_path / "DATA", 0, frames=1, split="test"), 0, frames=1)
    (root / "predicted").rename("MASKS")
    save(root / "images/validation/a.jpg", np.zeros((2, 128, 3)))
    save(root / "annotations/validation/a.png", np.ones((2, 128)))
    for command in commands(CHECKOUT / "docs/benchmarks.md"):
        if "dataset=loveda" in command:
            continue  # test_manual_commands.py runs those.
        stand_in = []
        if "model=segformer" in command:
            labels = LABELS if "dataset=cityscapes" in command else ADE20K.labels
            stand_in = [f"model.weights={save_segformer(tmp_path / 'net', labels.names)}", "inference=whole"]
        run(*(word for word in command if not word.startswith("model.weights=")), *stand_in, *QUICK[1:]).ok()
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 3
