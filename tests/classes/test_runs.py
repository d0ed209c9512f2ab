"""Class maps through the commands: live, on saved masks, in rescore and in training."""

import shlex

import numpy as np
import pytest
import yaml
from PIL import Image

from segharness.analysis.published import published_rows
from segharness.data.coralscapes import LABELS as REEF_LABELS
from segharness.data.folder import FolderData
from segharness.scores import cover
from segharness.tasks.semantic.rescoring import mapped_protocol
from segharness.training.checkpoint import read_metadata
from tests.helpers import evaluate, records_of, results_of, run, save, saved_masks
from tests.stubs import oracle_data, own_model

MAP = "dataset.class_map={c1:mid,c3:mid,c4:null}"
NEW_VALUE = np.full(256, 255)
NEW_VALUE[:4] = [0, 1, 2, 1]
SCORES = ("metrics", "per_class", "intervals", "confusion", "ignored_pixels", "absent_classes")

_random = np.random.default_rng(0)
TRUTHS = _random.choice([0, 1, 2, 3, 4, 255], (6, 8, 8))
PREDICTED = np.where((_random.random(TRUTHS.shape) < 0.6) & (TRUTHS < 5), TRUTHS, _random.integers(5, size=(6, 8, 8)))


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    monkeypatch.setattr("segharness.cli.jobs.session.write_report", lambda folder: None)
    monkeypatch.setattr("segharness.analysis.report.write_report", lambda folder: None)


def scores_of(results):
    return {key: results[key] for key in SCORES}


def iou_by_hand(truths, predicted, classes):
    scored = truths != 255
    return [
        ((truths == c) & (predicted == c)).sum() / (((truths == c) | (predicted == c)) & scored).sum() for c in classes
    ]


def rescore(source, target, *overrides):
    run("rescore", source, *overrides, f"output_dir={target}").ok()
    return results_of(target)


def test_merging_live_and_in_rescore_equals_masks_that_were_merged_beforehand(tmp_path):
    live = [*oracle_data(tmp_path, TRUTHS, PREDICTED, 5), *own_model("Oracle", outputs=5), "examples=1"]
    beforehand = saved_masks(tmp_path / "merged", NEW_VALUE[TRUTHS], NEW_VALUE[PREDICTED], ["c0", "mid", "c2"])
    expected = evaluate(tmp_path / "beforehand", *beforehand, "examples=0")
    assert expected["metrics"]["miou"] == pytest.approx(
        np.mean(iou_by_hand(NEW_VALUE[TRUTHS], NEW_VALUE[PREDICTED], range(3)))
    )
    plain = evaluate(tmp_path / "plain", *live, "metrics=boundary")
    # Release 0.1 had no such key, so it was written with a plus.
    mapped = evaluate(tmp_path / "mapped", *live, f"+{MAP}", "save_predictions=true")
    rescored = rescore(tmp_path / "plain", tmp_path / "rescored", MAP)
    assert scores_of(mapped) == scores_of(rescored) == scores_of(expected)
    assert rescored["protocol"] == mapped["protocol"]
    assert records_of(tmp_path / "rescored") == records_of(tmp_path / "mapped")
    assert "scores_left_out" in rescored["warning_codes"]
    for example in yaml.safe_load((tmp_path / "rescored/examples/index.json").read_text()):
        picture = np.asarray(Image.open(tmp_path / "rescored/examples" / example["files"]["truth"]))
        assert (picture == np.minimum(NEW_VALUE[TRUTHS[int(example["id"])]], 3)).all()

    saved = [*live[:5], "model=predictions", f"model.path={tmp_path / 'mapped/predictions'}", "examples=0"]
    assert scores_of(evaluate(tmp_path / "saved", *saved, MAP)) == scores_of(expected)

    # Renaming and leaving out of the mean keep every score, and a second step starts from the first.
    renamed = rescore(tmp_path / "plain", tmp_path / "renamed", "dataset.class_map={c1:mid}")
    assert renamed["metrics"] == plain["metrics"]
    second_step = ["dataset.class_map={c3:mid,c4:null}", "dataset.exclude_from_mean=[c0]"]
    without = rescore(tmp_path / "renamed", tmp_path / "without", *second_step)
    ious = [expected["per_class"][name]["iou"] for name in ("mid", "c2")]
    assert without["metrics"]["miou"] == pytest.approx(np.mean(ious))
    assert without["metrics"]["miou_all_classes"] == expected["metrics"]["miou"]
    dataset = yaml.safe_load((tmp_path / "without/config.yaml").read_text())["dataset"]
    assert (dataset["class_map"], dataset["exclude_from_mean"]) == ({"c1": "mid", "c3": "mid", "c4": None}, ["c0"])

    run("rescore", tmp_path / "plain", "dataset.class_map={c1:c0,c3:mid,c4:null,c2:mid}").ok()
    (other,) = tmp_path.glob("plain-class_map-*")
    run("compare", tmp_path / "mapped", other).refused("different dataset.class_map", "c1 is mid against c0")
    run("compare", tmp_path / "mapped", tmp_path / "plain").refused("different dataset.class_map")
    run("compare", tmp_path / "mapped", tmp_path / "without").refused("different dataset.exclude_from_mean")
    run("compare", tmp_path / "mapped", tmp_path / "rescored").ok()
    run("rescore", tmp_path / "mapped", "dataset.class_map={midd:c0}").refused("Did you mean mid")
    run("rescore", tmp_path / "mapped", "dataset.class_map=null").refused("cannot undo")
    run("rescore", tmp_path / "mapped", "metrics.box_ap=true").refused("does not apply", "dataset.class_map")


def test_the_audit_counts_the_mapped_classes(tmp_path):
    data = oracle_data(tmp_path, TRUTHS, PREDICTED, 5)
    printed = run("audit", *data, MAP, "examples=0", f"output_dir={tmp_path / 'audit'}").out
    share = (NEW_VALUE[TRUTHS] == 1).sum() / (NEW_VALUE[TRUTHS] != 255).sum()
    assert ["mid", f"{100 * share:.2f}"] in [line.split() for line in printed.splitlines()]


def test_ignored_pixels_can_be_a_class_outside_the_mean_and_be_ignored_again(tmp_path):
    predicted = np.where(PREDICTED == 4, 255, PREDICTED)
    job = [*saved_masks(tmp_path, TRUTHS, predicted, 5), "examples=0", "dataset.exclude_from_mean=[unlabelled]"]
    as_class = evaluate(tmp_path / "run", *job)["metrics"]["miou"]
    assert as_class == pytest.approx(np.mean(iou_by_hand(np.minimum(TRUTHS, 5), np.minimum(predicted, 5), range(5))))
    ignored = rescore(tmp_path / "run", tmp_path / "again", "dataset.class_map={unlabelled:null}")
    assert ignored["metrics"]["miou"] == pytest.approx(np.mean(iou_by_hand(TRUTHS, predicted, range(5))))
    assert "class_map" not in ignored["protocol"]["labels"]


def test_several_mask_values_are_one_class(tmp_path):
    job = [*saved_masks(tmp_path, TRUTHS, PREDICTED, 3), "dataset.values=[0,[1,3],2]", "dataset.ignore=[4,255]"]
    ious = [scores["iou"] for scores in evaluate(tmp_path / "run", *job, "examples=0")["per_class"].values()]
    assert ious == pytest.approx(iou_by_hand(NEW_VALUE[TRUTHS], NEW_VALUE[PREDICTED], range(3)))


def test_a_model_or_masks_of_another_dataset_are_scored_through_their_own_map(tmp_path):
    data = [*oracle_data(tmp_path, NEW_VALUE[TRUTHS], PREDICTED, 3), "examples=0"]
    live = [*own_model("Oracle", outputs=5), "model.classes=[c0,oak,c2,elm,sky]"]
    run("evaluate", *data, *live, f"output_dir={tmp_path / 'refused'}").refused("model.class_map")
    saved = saved_masks(tmp_path / "saved", TRUTHS, PREDICTED, 5)[3:5]
    for name, model in {
        "live": [*live, "model.class_map={c1:[oak,elm],sky:null}"],
        "files": [*saved, "model.class_map={3:c1,4:null}"],
    }.items():
        ious = [scores["iou"] for scores in evaluate(tmp_path / name, *data, *model)["per_class"].values()]
        assert ious == pytest.approx(iou_by_hand(NEW_VALUE[TRUTHS], NEW_VALUE[PREDICTED], range(3)))


class WithTrainIds(FolderData):
    """Like Cityscapes: each train id is also a valid, ignored value."""

    def prediction_encodings(self):
        return {"train_ids": self.labels.renumbered(range(5), [255])}


def test_saved_masks_in_other_values_are_read_as_declared_and_draw_a_hint_otherwise(tmp_path):
    job = [*saved_masks(tmp_path, np.minimum(TRUTHS + 10, 255), PREDICTED, 5), "dataset.values=[10,11,12,13,14]"]
    job += ["examples=0"]
    run("evaluate", *job, f"output_dir={tmp_path / 'refused'}").refused("would fit model.encoding=indices")
    run("evaluate", *job, "model.encoding=indeces", f"output_dir={tmp_path / 'typo'}").refused("Did you mean indices")
    job += [f"dataset._target_={__name__}.WithTrainIds", "dataset.ignore=[0,1,2,3,4,255]"]
    assert any("model.encoding=train_ids" in text for text in evaluate(tmp_path / "hint", *job)["warnings"])
    for encoding, masks in {"train_ids": PREDICTED, "plus_one": PREDICTED + 11, "[4,3,2,1,0]": 4 - PREDICTED}.items():
        for number, mask in enumerate(masks):
            save(tmp_path / f"predicted/{number}.png", mask)
        results = evaluate(tmp_path / f"run{len(encoding)}", *job, f"model.encoding={encoding}")
        assert results["metrics"]["miou"] == pytest.approx(np.mean(iou_by_hand(TRUTHS, PREDICTED, range(5))))
        assert "class_numbering" not in results["warning_codes"]


def test_a_mapped_benchmark_stands_beside_no_published_rows(tmp_path, monkeypatch):
    values = np.random.default_rng(1).integers(40, size=(2, 3, 16, 16))
    for number, (truth, predicted) in enumerate(zip(*values, strict=True)):
        save(tmp_path / f"reef/gtFine/test/site1/site1_000001_00000{number}_gtFine.png", truth)
        save(tmp_path / f"predicted/site1_000001_00000{number}.png", predicted)
    sizes = property(lambda self: {"test": 3}, lambda self, value: None)
    monkeypatch.setattr("segharness.data.coralscapes.Coralscapes.published_sizes", sizes)
    job = ["dataset=coralscapes", f"dataset.root={tmp_path / 'reef'}", "model=predictions", "examples=0"]
    job += [f"model.path={tmp_path / 'predicted'}", "num_workers=0"]
    plain = evaluate(tmp_path / "plain", *job)
    assert "published" in plain
    live = evaluate(tmp_path / "live", *job, "dataset.class_map=coralscapes_health")
    rescored = rescore(tmp_path / "plain", tmp_path / "rescored", "dataset.class_map=coralscapes_health")
    assert scores_of(live) == scores_of(rescored)
    for results in (live, rescored):
        assert not results["protocol"]["benchmark"]
        assert not {"published", "cover"} & set(results)
        assert "scores_left_out" in results["warning_codes"]
    excluded = evaluate(tmp_path / "excluded", *job, "dataset.exclude_from_mean=[dark]")
    back = rescore(tmp_path / "excluded", tmp_path / "back", "dataset.exclude_from_mean=[]")
    assert (published_rows(excluded), published_rows(back)) == ([], published_rows(plain))
    assert (back["protocol"], rescored["protocol"]) == (plain["protocol"], live["protocol"])
    corrupted = {**excluded["protocol"], "corruption": {}}
    assert not mapped_protocol(corrupted, {"exclude_from_mean": []})["benchmark"]
    # A map that keeps cover's kinds apart keeps the cover.
    bleached = ",".join(name for name in REEF_LABELS.names if "bleached" in name)
    kept = rescore(tmp_path / "plain", tmp_path / "kept", f"dataset.class_map={{bleached:[{bleached}],dark:human}}")
    assert kept["cover"] == plain["cover"]
    assert set(cover.metric_info(plain["protocol"])) - set(kept["metrics"]) == {"dark_as_coral", "coral_as_dark"}


def test_training_learns_the_mapped_classes_and_its_checkpoint_names_the_map(tmp_path):
    data = oracle_data(tmp_path, TRUTHS, PREDICTED, 5)
    splits = [key.replace("dataset.", f"dataset.{split}.", 1) for key in data[1:3] for split in ("train", "val")]
    steps = ["trainer.max_steps=1", "batch_size=2", "logger=none", "examples=0", "augment.crop=8"]
    model = own_model("Small", outputs=5)
    run("train", data[0], *data[3:], *splits, *model, MAP, *steps, f"output_dir={tmp_path / 'run'}").ok()
    checkpoint = tmp_path / "run/checkpoints/best.ckpt"
    metadata = read_metadata(str(checkpoint))
    names = ["c0", "mid", "c2"]
    assert metadata["classes"] == names
    assert metadata["train_pixels"] == {name: (NEW_VALUE[TRUTHS] == index).sum() for index, name in enumerate(names)}
    job = [*data, *model, f"model.weights={checkpoint}", "examples=0"]
    run("evaluate", *job, f"output_dir={tmp_path / 'refused'}").refused(f"trained with {shlex.quote(MAP)}")
    assert evaluate(tmp_path / "again", *job, MAP)["metrics"] == results_of(tmp_path / "run")["metrics"]
    other_map = evaluate(tmp_path / "other", *job, "dataset.class_map={c1:mid,c4:mid,c3:null}")
    assert "other_class_map" in other_map["warning_codes"]
