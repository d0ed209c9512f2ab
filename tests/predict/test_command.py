"""`segharness predict`, through the real command."""

import csv
import json
import shutil

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage
from torch import nn

import segharness
from segharness.data.coralscapes import LABELS as REEF
from segharness.data.formats.video import read_video
from tests.helpers import CHECKOUT, evaluate, records_of, results_of, run, save
from tests.manual import commands
from tests.models.tiny import save_segformer
from tests.predict.test_readers import save_video, zone_area
from tests.stubs import STEP, Oracle, own_model

NAMES = ["sand", "=coral", "id"]
MODEL = [*own_model("Oracle", outputs=3), "model.classes=[sand,'=coral',id]", "num_workers=0"]
BLOBS = ["+model._target_=tests.predict.test_command.Blobs", "num_workers=0"]


class Blobs(nn.Module):
    """Finds each patch that is not black, with its brightness as the score. It states no task."""

    mean, std, classes = (0, 0, 0), (1, 1, 1), ("cap",)

    def forward(self, images):
        outputs = []
        for image in images:
            ids, found = ndimage.label(image[0].numpy())
            masks = torch.from_numpy(ids) == torch.arange(1, found + 1)[:, None, None]
            scores = (masks * image[0]).amax((1, 2))
            outputs.append({"boxes": torch.zeros(found, 4), "labels": 0 * scores, "scores": scores, "masks": masks})
        return outputs


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def predict(folder, *overrides):
    run("predict", *overrides, f"output_dir={folder}").ok()
    return results_of(folder)


def shares(masks):
    pixels = np.bincount(np.ravel(list(masks)), minlength=256)[:3]
    return pixels / pixels.sum()


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """30 photos of two sites and a damaged one. The model takes each photo's first row for coral."""
    root, random = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    truths, predictions = {}, {}
    for number in range(30):
        name = f"{'north' if number < 12 else 'south'}/{number}"
        truths[name] = (random.random((8, 12)) < random.uniform(0.1, 0.7)).astype(np.uint8)
        truths[name][-1, -1] = 2 * (number == 3)
        predictions[name] = np.vstack([np.ones((1, 12), np.uint8), truths[name][1:]])
        save(root / f"photos (1)/{name}.png", predictions[name] * STEP)
    (root / "photos (1)/north/broken.jpg").write_text("not a photo")
    (root / "depths.csv").write_text("id,depth\n" + "".join(f"{name},{len(name)} m\n" for name in truths))
    job = [f"input={root / 'photos (1)'}", *MODEL, "subset=15", f"dataset.metadata={root / 'depths.csv'}"]
    outcome = run("predict", *job, "batch_size=4", "examples=2", f"output_dir={root / 'run'}").ok()
    return root, job, outcome, truths, predictions


def test_shares_and_totals_are_those_of_the_masks(survey):
    root, _, outcome, _, predictions = survey
    results, rows = results_of(root / "run"), rows_of(root / "run/summary.csv")
    assert [results["estimates"][name]["model"] for name in NAMES] == pytest.approx(shares(predictions.values()))
    assert [row["id"] for row in rows] == list(predictions)
    for row in rows:
        found = [float(row[column]) for column in ("sand", "'=coral", "class id")]
        assert found == pytest.approx(shares([predictions[row["id"]]]))
        assert np.array_equal(Image.open(root / f"run/predictions/{row['id']}.png"), predictions[row["id"]])
        assert (root / f"run/overlays/{row['id']}.jpg").is_file()
    north = results["totals"]["folder"]["north"]
    assert north["estimates"]["sand"] == pytest.approx(shares(list(predictions.values())[:12])[0])
    assert results["totals"]["depth"]["7 m"]["num_samples"] == 10
    assert {row["by"] for row in rows_of(root / "run/totals.csv")} == {"folder", "depth"}
    assert all(entry["low"] is entry["corrected"] is None for entry in results["estimates"].values())
    assert "uncorrected model predictions" in outcome.out


def test_an_unreadable_file_is_listed_and_the_totals_say_that_they_lack_it(survey):
    root, _, outcome, _, _ = survey
    results = results_of(root / "run")
    assert [entry["id"] for entry in results["predict"]["unreadable"]] == ["north/broken"]
    assert results["totals"]["folder"]["north"]["unreadable"] == 1
    assert "unreadable_input" in results["warning_codes"]
    assert "broken.jpg" in outcome.err
    assert "30 images, without 1 unreadable input" in outcome.out


def test_a_file_that_gives_no_image_counts_against_its_own_site(tmp_path):
    for name in ("north/a/1.png", "north/b/2.png", "south/a/3.png"):
        save(tmp_path / "in" / name, [0, 5])
    # The raw file is the photo beside it.
    for name in ("north/a/1.CR2", "north/b/2.mp4", "south/a/4.HEIC", "south/a/5.heic"):
        (tmp_path / "in" / name).write_text("not a photo")
    (tmp_path / "zones.csv").write_text("id,zone\n1,deep\n2,deep\n3,deep\n4,deep\n5.heic,shallow\n")
    found = segharness.predict(Oracle(3), tmp_path / "in", dataset={"metadata": tmp_path / "zones.csv"})
    lacking = {
        kind: {value: (totals["num_samples"], totals["unreadable"]) for value, totals in by_value.items()}
        for kind, by_value in found.results["totals"].items()
    }
    assert lacking == {
        "top folder": {"north": (2, 1), "south": (1, 2)},
        "folder": {"north/a": (1, 0), "north/b": (1, 1), "south/a": (1, 2)},
        "zone": {"deep": (3, 2), "shallow": (0, 1)},
        "video": {"north/b/2": (0, 1)},
    }
    assert "4.HEIC is in a format that cannot be read" in found.results["warnings"][0]


def test_a_prediction_is_not_compared_as_a_run(survey, tmp_path):
    scored = CHECKOUT / "tests/stored/v1/semantic"
    run("compare", survey[0] / "run", scored).refused("from segharness predict")
    run("export", scored, survey[0] / "run", "--output-dir", tmp_path).refused("from segharness predict")


def test_the_report_reopens_and_a_newer_format_is_refused(survey, tmp_path):
    copy = shutil.copytree(survey[0] / "run", tmp_path / "run")
    page = (copy / "report.html").read_text()
    (copy / "report.html").unlink()
    run("report", copy).ok()
    assert (copy / "report.html").read_text() == page
    assert all(title in page for title in ("Gallery", "To check", "Unreadable", "Totals"))
    results = results_of(copy)
    results["predict"]["format_version"] += 1
    (copy / "results.json").write_text(json.dumps(results))
    run("report", copy).refused("Upgrade segharness")


def test_labels_correct_a_finished_run_without_the_model_running_again(survey, tmp_path):
    root, job, _, truths, _ = survey
    copy, listed = shutil.copytree(root / "run", tmp_path / "run"), rows_of(root / "run/to_label.csv")
    for row in listed:
        # Without their folders, as a labelling tool exports them.
        save(tmp_path / f"labels/{row['id'].split('/')[1]}.png", truths[row["id"]])
    shutil.rmtree(copy / "predictions")
    again = [*job, f"labels={tmp_path / 'labels'}", "resume=true"]
    results, truth = predict(copy, *again), shares(truths.values())
    coral = results["estimates"]["=coral"]
    assert coral["low"] < truth[1] < coral["high"] < coral["model"]
    assert coral["labels_alone"]["value"] == pytest.approx(shares(truths[row["id"]] for row in listed)[1])
    assert coral["high"] - coral["low"] < (coral["labels_alone"]["high"] - coral["labels_alone"]["low"]) / 2
    assert (coral["few_images"], results["estimates"]["id"]["few_images"]) == (False, True)
    assert results["predict"]["labelled"]["as_listed"]
    assert "random subset" in (copy / "report.html").read_text()
    assert not (copy / "predictions").exists()

    (tmp_path / f"labels/{listed[0]['id'].split('/')[1]}.png").unlink()
    assert "labels_not_random" in predict(copy, *again, "subset=20")["warning_codes"]
    longer = rows_of(copy / "to_label.csv")
    assert (len(longer), longer[:15]) == (20, listed)
    save(tmp_path / f"labels/{listed[0]['id']}.png", np.zeros((4, 4)))
    run("predict", *again, f"output_dir={copy}").refused("never resized")


def test_predictions_equal_evaluate_s_and_coral_cover_too(reef, tmp_path):
    save_segformer(tmp_path / "model", REEF.outputs)
    model = ["model=segformer", f"model.weights={tmp_path / 'model'}", "num_workers=0", "examples=0"]
    model += ["inference=tiled", "inference.window=48"]
    images, masks = tmp_path / "images", tmp_path / "masks"
    for folder, kind in [(images, "leftImg8bit"), (masks, "gtFine")]:
        folder.mkdir()
        for number, path in enumerate(sorted((reef / kind / "test").rglob("*.png"))[:3]):
            shutil.copy(path, folder / f"{number}.png")
    (tmp_path / "classes.json").write_text(json.dumps(dict(zip(REEF.names, REEF.values, strict=True))))
    own_data = ["dataset=folder", f"dataset.images={images}", f"dataset.masks={masks}", "dataset.ignore=0"]
    own_data.append(f"dataset.classes={tmp_path / 'classes.json'}")
    scored = evaluate(tmp_path / "scored", *own_data, *model, "save_predictions=true")
    results = predict(tmp_path / "run", f"input={images}", f"labels={masks}", *model, "overlays=false")
    for name in ("0.png", "1.png", "2.png"):
        assert np.array_equal(*(Image.open(tmp_path / each / "predictions" / name) for each in ("scored", "run")))
    pixels = sum(np.bincount(np.ravel(Image.open(path)), minlength=40) for path in masks.iterdir())
    live, benthic = pixels[[6, 17, 21, 22, 25, 27, 28, 31, 34, 36]], np.delete(pixels, [0, 7, 8, 9, 13, 14])
    assert live.sum() > 0
    assert results["cover"]["live"]["corrected"] == pytest.approx(live.sum() / benthic.sum())
    assert scored["cover"]["live"]["truth"] == pytest.approx(live.sum() / benthic.sum())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Frame n is all of the class n."""
    frames = [np.full((32, 48, 3), STEP * number, np.uint8) for number in range(9)]
    return save_video(tmp_path_factory.mktemp("clip") / "dive.mp4", frames)


def test_a_video_that_is_stopped_resumes_on_two_ranks(clip, tmp_path, forked_ranks):
    model = own_model("Oracle", outputs=9, fail_on=4, how="interrupt", only_if=tmp_path / "stop")
    job = [f"input={clip}", "every=2", *model, "subset=2", f"output_dir={tmp_path / 'run'}"]
    (tmp_path / "stop").touch()
    assert run("predict", *job, "num_workers=0").status == 130
    (tmp_path / "stop").unlink()
    run("predict", *job, "resume=true", "trainer=two_cpus", "num_workers=1").ok()
    rows = rows_of(tmp_path / "run/summary.csv")
    assert [(row["id"], float(row["seconds"])) for row in rows] == [(f"dive_{n:06}", n / 25) for n in range(0, 9, 2)]
    assert [row[f"class {2 * position}"] for position, row in enumerate(rows)] == ["1.0"] * 5
    assert read_video(tmp_path / "run/overlays/dive.mp4").seconds == pytest.approx(np.arange(5) * 2 / 25)
    listed = {row["id"] for row in rows_of(tmp_path / "run/to_label.csv")}
    assert {path.stem for path in (tmp_path / "run/to_label").iterdir()} == listed
    assert "Along the video" in (tmp_path / "run/report.html").read_text()
    export = ["export", tmp_path / "run", "--output-dir", tmp_path / "paper"]
    run(*export, "--scores", "miou").refused("plots but no scores")
    run(*export).ok()
    assert "class 8" in (tmp_path / "paper/figures/dive-of-the-pixels.svg").read_text()


def save_scene(path, values, **profile):
    transform = rasterio.Affine(1e-3, 0, 10, 0, -1e-3, 60)
    height, width = values.shape[1:]
    options = {"count": len(values), "dtype": "uint8", "crs": "EPSG:4326", "transform": transform, **profile}
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(path, "w", "GTiff", width, height, **options) as file:
        file.write(values.astype(np.uint8))


def test_a_large_scene_is_read_by_window_and_its_no_data_has_no_area(tmp_path, monkeypatch):
    monkeypatch.setattr("segharness.data.inputs._LARGE_SCENE", 100)
    monkeypatch.setattr("segharness.data.inputs._WINDOW", 16)
    classes = np.ones((1, 40, 48))
    classes[:, 30:], classes[:, :, 28:] = 2, 0
    save_scene(tmp_path / "in/bay.tif", classes.repeat(3, 0) * STEP, nodata=0)
    (tmp_path / "in/torn.tif").write_bytes(b"II*\0")
    save_scene(tmp_path / "labels/bay.tif", np.where(classes == 0, 255, 2))
    job = [f"input={tmp_path / 'in'}", f"labels={tmp_path / 'labels'}", *MODEL, "inference.window=16"]
    results = predict(tmp_path / "run", *job, "examples=1")
    areas = [results["estimates"][name]["square_metres"] for name in NAMES]
    assert areas == pytest.approx([0, zone_area(59.97, 60, 0.028), zone_area(59.96, 59.97, 0.028)], rel=1e-6)
    assert results["estimates"]["id"]["corrected"] == 1
    assert (results["num_samples"], len(results["predict"]["to_label"])) == (9, 6)
    assert "torn.tif" in results["predict"]["unreadable"][0]["error"]
    with rasterio.open(tmp_path / "run/predictions/bay.tif") as mask:
        assert (mask.crs, mask.bounds.top) == ("EPSG:4326", 60)
        assert np.array_equal(mask.read(), classes)
    assert (tmp_path / "run/overlays/bay.jpg").is_file()


def test_objects_are_counted_measured_and_read_back(tmp_path):
    for number in range(5):
        photo = np.zeros((12, 40))
        photo[8:10, :2] = 60  # below the score threshold
        for position in range(number):
            photo[1:4, 6 * position : 6 * position + 2] = 200
        save(tmp_path / f"beds/{number}.png", photo)
    job = [f"input={tmp_path / 'beds'}", *BLOBS, "examples=1"]
    results, rows = predict(tmp_path / "run", *job), rows_of(tmp_path / "run/summary.csv")
    assert (results["estimates"]["cap"]["model"], results["estimates"]["cap"]["total"]) == (2, 10)
    assert [(row["count"], row["mean_area_px"]) for row in rows] == [("0", ""), *((str(n), "6.0") for n in range(1, 5))]
    assert len(rows_of(tmp_path / "run/objects.csv")) == 10

    annotations = tmp_path / "run/predictions/annotations.json"
    coco = COCO(annotations)
    assert [coco.annToMask(annotation).sum() for annotation in coco.anns.values()] == [6] * 10
    # The file numbers its images from 1, and the photos' names count from 0.
    saved = ["model=predictions", f"model.path={tmp_path / 'run/predictions'}", "num_workers=0", "examples=0"]
    scored = evaluate(tmp_path / "scored", "dataset=coco", f"dataset.annotations={annotations}", *saved)
    assert scored["metrics"]["f1"] == 1

    lower = predict(tmp_path / "lower", *job, "metrics.score_threshold=0.1", f"labels={annotations}")
    assert (lower["estimates"]["cap"]["model"], lower["estimates"]["cap"]["corrected"]) == (3, 2)
    assert not lower["warnings"]


def test_from_python(survey):
    model = Oracle(3).train()
    found = segharness.predict(model, survey[0] / "photos (1)/south", dataset={"classes": NAMES})
    south = results_of(survey[0] / "run")["totals"]["folder"]["south"]
    assert found.estimates["sand"]["model"] == south["estimates"]["sand"]
    assert found.records[0]["counts"] == records_of(survey[0] / "run")[12]["counts"]
    assert model.training
    assert "no confidence interval" in found._repr_html_()


def test_confidence_is_the_mean_top_probability_of_the_image_without_padding(tmp_path):
    grey = np.random.default_rng(0).integers(0, 11, (6, 10))
    logits = -np.abs(grey[..., None] / STEP - np.arange(3))
    expected = (np.exp(logits).max(-1) / np.exp(logits).sum(-1)).mean()
    found = segharness.predict(Oracle(3), save(tmp_path / "a.png", grey), inference={"mode": "tiled", "window": 16})
    assert found.records[0]["counts"]["confidence"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("flip", [False, True])
def test_a_window_s_confidence_leaves_out_its_margins_and_no_data(flip, tmp_path):
    grey = np.random.default_rng(0).integers(1, 11, (12, 20))
    grey[:, :3] = 0
    save_scene(tmp_path / "bay.tif", np.stack([grey] * 3), nodata=0)
    odds = np.exp(-np.abs(grey[..., None] / STEP - np.arange(3)))
    top = np.where(grey, odds.max(-1) / odds.sum(-1), np.nan)
    inference = {"mode": "tiled", "window": 8, "stride": 5, "flip": flip}
    found = segharness.predict(Oracle(3), tmp_path, dataset={"window": 12}, inference=inference)
    expected = [np.nanmean(top[:, :12]), top[:, 12:].mean()]
    assert [record["counts"]["confidence"] for record in found.records] == pytest.approx(expected, rel=1e-5)


def test_no_data_that_is_in_no_share_draws_no_warning(tmp_path):
    bands = np.full((3, 4, 4), STEP)
    bands[:, 0] = 7
    save_scene(tmp_path / "edge.tif", bands, nodata=7, dtype="uint16")
    found = segharness.predict(Oracle(3), tmp_path, dataset={"bands": [1, 2, 3], "white_level": 255})
    assert (found.records[0]["no_data"], found.results["warnings"]) == (4, [])
    bands[1, 1] = 7
    save_scene(tmp_path / "edge.tif", bands, nodata=7, dtype="uint16")
    found = segharness.predict(Oracle(3), tmp_path, dataset={"bands": [1, 2, 3], "white_level": 255})
    assert found.results["warning_codes"] == ["no_data"]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["input=foto.png"], ["does not exist", "photo.png"]),
        (["input=empty"], ["holds no image"]),
        (["input=bad.png"], ["bad.png is corrupt"]),
        (["input=photo.png", "every=0"], ["every=0"]),
        (["input=photo.png", "labels=empty"], ["no labels for the input"]),
        (["input=photo.png", "output_dir=mine"], ["summary.csv"]),
        (["dataset=coralscapes"], ["input=PATH"]),
        (["seed=1"], ["input=PATH"]),
    ],
)
def test_mistakes_are_refused(overrides, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "photo.png", [0, 5])
    for name in ("empty", "mine"):
        (tmp_path / name).mkdir()
    for name in ("bad.png", "mine/summary.csv"):
        (tmp_path / name).write_text("mine")
    run("predict", *MODEL, *overrides).refused(*words)


def test_the_manual_s_commands_run(clip, tmp_path, monkeypatch):
    """A model that reads the answer off the pixels stands in for each one."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, "transect.mp4")
    save(tmp_path / "masks/transect_000000.png", np.zeros((32, 48)))
    save(tmp_path / "beds/1.png", [0, 5])
    save_scene(tmp_path / "scene.tif", np.ones((1, 4, 4)))
    for name, *arguments in commands(CHECKOUT / "docs/predict.md"):
        kept = [argument for argument in arguments if not argument.startswith("model")]
        run(name, *kept, *(BLOBS if "model=sam" in arguments else MODEL), "examples=0").ok()
    assert results_of("runs/transect")["estimates"]["sand"]["corrected"] == 1
