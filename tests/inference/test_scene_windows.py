"""`dataset.window`: a scene's windows give what the whole scene gives."""

import json

import numpy as np
import pytest
import rasterio
import torch
from scipy import ndimage
from sklearn.metrics import jaccard_score
from torch import nn

from segharness import FolderData, UserError
from segharness.data.mosaic import join_windows, save_window
from segharness.data.options import DataOptions
from segharness.data.sample import File, Item, Sample
from segharness.data.scenes import hold_out_strip, warn_of_slow_files
from segharness.data.user_labels import user_labels
from segharness.data.windows import Scene
from segharness.engine.module import predict_batch
from segharness.files import digest
from segharness.inference.protocol import InferenceSettings
from segharness.inference.semantic import SemanticPredictor
from segharness.inference.windows import WindowPredictor
from segharness.limits import adjusted_limits
from tests.helpers import evaluate, records_of, results_of, run, save, warning_texts
from tests.rasters import PLACE, geotiff
from tests.stubs import STEP, own_model

THREE = user_labels(list("abc"))
TILES = ["inference=tiled", "inference.window=16", "inference.stride=12"]


class Contextual(nn.Module):
    """Each logit depends on all of its tile and on its place there, so that any other tile shows."""

    classes = (None,) * 3

    def __init__(self, bands=3, shrink=1):
        super().__init__()
        self.mean, self.std, self.shrink = (0.5,) * bands, (0.25,) * bands, shrink

    def forward(self, images):
        logits = (images[:, -3:].cumsum(2).cumsum(3) + images.sum((1, 2, 3), keepdim=True)).sin()
        return logits[:, :, :: self.shrink, :: self.shrink]


def test_windows_are_predicted_as_in_the_whole_scene():
    rng = np.random.default_rng(0)
    for _ in range(100):
        size, tile, side = tuple(rng.integers(1, 28, 2).tolist()), int(rng.integers(3, 13)), int(rng.integers(5, 20))
        stride = int(rng.choice([tile, rng.integers(tile // 2 + 1, tile + 1), max(tile // 3, 2)]))
        blend, flip = str(rng.choice(["uniform", "gaussian"])), bool(rng.integers(2))
        inference = InferenceSettings("tiled", tile, stride, blend, flip=flip)
        needs = frozenset(["confidence", "probabilities"] if rng.random() < 0.25 else [])
        arguments = Contextual(shrink=int(rng.integers(1, 3))), THREE, inference, needs
        image = torch.from_numpy(rng.integers(256, size=(3, *size), dtype=np.uint8))
        (whole,) = SemanticPredictor(*arguments).predict([Sample("s", image, None, size)])

        predictor = WindowPredictor(*arguments)
        predictor.batch_size = int(rng.integers(1, 5))
        items = [Item(window.id, None, None, window=window) for window in Scene("s", size).windows(side)]
        windows = [item.window for item in predictor.with_margins(items)]
        samples = [Sample(w.id, image[:, *w.with_margins.slices], None, w.size, window=w) for w in windows]
        times_scored = torch.zeros(size)
        for window, output in zip(windows, predict_batch(predictor, samples), strict=True):
            area = window.area.slices
            times_scored[area] += 1
            assert torch.equal(output.prediction.labels, whole.labels[area]), (size, side, inference)
            assert torch.equal(output.sample.image, image[:, *area])
            assert max(window.with_margins[2:]) < side + 2 * tile
            if needs:
                torch.testing.assert_close(output.prediction.probabilities, whole.probabilities[:, *area])
                torch.testing.assert_close(output.prediction.confidence, whole.confidence[area])
        assert (times_scored == 1).all()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(("side", "names"), [(100, 3), (256, 3), (300, 300)])
def test_windows_join_into_one_tiff_across_its_blocks(tmp_path, side, names):
    labels = user_labels([f"c{number}" for number in range(names)], ignore=[])
    scene, path = Scene("s", (530, 610)), tmp_path / "s.tif"
    indices = np.random.default_rng(0).integers(names, size=scene.size)
    *windows, left_out = scene.windows(side)
    for window in windows:
        save_window(tmp_path, window, indices[window.area.slices], labels)
    for _ in range(2):  # as after a crash between joining and results.json
        join_windows(tmp_path, windows, labels, lambda _: path)
    assert list(tmp_path.iterdir()) == [path]
    with rasterio.open(path) as file:
        indices[left_out.area.slices] = file.nodata
        assert np.array_equal(file.read(1), indices)
    with pytest.raises(UserError, match="a window of s, is missing or damaged"):
        join_windows(tmp_path, windows, labels, lambda _: tmp_path / "other.tif")
    assert list(tmp_path.iterdir()) == [path]


def folders(root):
    paths = [f"dataset.{kind}={root / kind}" for kind in ("images", "masks")]
    return ["dataset=folder", *paths, "dataset.classes=[a,b,c]", "num_workers=0"]


def windowed(side, **keys):
    data = FolderData(list("abc"), **keys)
    data.options = DataOptions(window=side)
    return data


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Two scenes of five 16-bit bands, whose labels have a corner of no-data."""
    root, rng = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    for name, size in [("north", (45, 50)), ("south", (20, 33))]:
        truth = rng.integers(3, size=size, dtype=np.uint8)
        truth[:5, :30] = 9
        geotiff(root / f"masks/{name}.tif", truth, nodata=9, **PLACE)
        geotiff(root / f"images/{name}.tif", rng.integers(1000, size=(5, *size), dtype=np.uint16), **PLACE)
    return root


BANDS = ["dataset.bands=[5,1,2,4]", "dataset.white_level=1000"]
LIVE = [*BANDS, f"+model._target_={__name__}.Contextual", "+model.bands=4"]


def test_scenes_score_and_save_as_they_do_whole_and_are_groups(scenes, tmp_path):
    job = [*folders(scenes), *LIVE, *TILES, "inference.flip=true", "save_predictions=true"]
    whole = evaluate(tmp_path / "whole", *job, "examples=0")
    results = evaluate(tmp_path / "run", *job, "dataset.window=20", "examples=1")
    assert results["confusion"] == whole["confusion"]
    assert (results["num_samples"], results["groups"]) == (11, {"kind": "scene", "count": 2})
    assert {name: scores["num_samples"] for name, scores in results["slices"]["scene"].items()} == {
        "north": 9,
        "south": 2,
    }
    assert results["protocol"]["reading"]["window"] == 20
    assert "window" not in whole["protocol"]["reading"]
    warnings = dict(zip(results["warning_codes"], results["warnings"], strict=True))
    assert "Neighbouring windows are correlated" in warnings["windows_alike"]
    assert warnings["no_data"] in whole["warnings"]
    first = records_of(tmp_path / "run")[0]
    assert (first["id"], first["digests"]["image"]) == ("north@y0_x0", digest(File(scenes / "images/north.tif").read()))

    saved = tmp_path / "run/predictions"
    assert sorted(path.name for path in saved.iterdir()) == ["north.tif", "south.tif"]
    with rasterio.open(saved / "north.tif") as file, rasterio.open(tmp_path / "whole/predictions/north.tif") as other:
        assert (file.crs, file.transform, file.nodata) == (PLACE["crs"], PLACE["transform"], 255)
        assert (file.profile["tiled"], file.colormap(1)[1][:3]) == (True, THREE.colours[1])
        assert np.array_equal(file.read(), other.read())
    # Every file is past this limit, so none is read whole.
    again = [*folders(scenes), *BANDS, "model=predictions", f"model.path={saved}", "limits.pixels=600"]
    assert evaluate(tmp_path / "again", *again, "dataset.window=24", "examples=1")["confusion"] == whole["confusion"]
    run("evaluate", *again, f"output_dir={tmp_path / 'large'}").refused("limit on pixels", "dataset.window=")


@pytest.mark.usefixtures("forked_ranks")
def test_one_orthomosaic_is_resumed_on_two_ranks_into_one_file(tmp_path):
    truth, predicted = np.random.default_rng(0).integers(2, size=(2, 40, 56), dtype=np.uint8)
    predicted[-1, -1] = 2
    image = geotiff(tmp_path / "ortho.tif", predicted * STEP, **PLACE)
    masks, flag, folder = geotiff(tmp_path / "labels.tif", truth, **PLACE), tmp_path / "flag", tmp_path / "run"
    data = ["dataset=folder", f"dataset.images={image}", f"dataset.masks={masks}", "dataset.classes=[a,b,c]"]
    job = [*data, *own_model("Oracle", outputs=3, fail_on=2, only_if=flag), "dataset.window=16", "inference.window=8"]
    job += ["save_predictions=true", "examples=0", "num_workers=0", "trainer.accelerator=cpu", f"output_dir={folder}"]
    flag.touch()
    with pytest.raises(ZeroDivisionError):
        run("evaluate", *job)
    assert not (folder / "predictions/ortho.tif").exists()
    flag.unlink()
    original = masks.read_bytes()
    geotiff(masks, 1 - truth, **PLACE)
    run("evaluate", *job, "resume=true").refused("changed after it was scored")
    masks.write_bytes(original)
    # The first window is then left to one rank, and the last to the other.
    (journal,) = (folder / "journal").glob("*.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[1:]))
    run("evaluate", *job, "resume=true", "trainer.devices=2").ok()

    results = results_of(folder)
    assert results["metrics"]["miou"] == pytest.approx(jaccard_score(truth.ravel(), predicted.ravel(), average="macro"))
    assert results["intervals"]["miou"]["low"] < results["metrics"]["miou"] < results["intervals"]["miou"]["high"]
    assert [path.name for path in (folder / "predictions").iterdir()] == ["ortho.tif"]
    with rasterio.open(folder / "predictions/ortho.tif") as file:
        assert np.array_equal(file.read(1), predicted)
    saved = ["model=predictions", f"model.path={(folder / 'predictions/ortho.tif').rename(tmp_path / 'mine.tif')}"]
    again = run(
        "evaluate", *data, *saved, "dataset.window=30", "num_workers=0", f"output_dir={tmp_path / 'again'}"
    ).ok()
    assert "4 windows of 30 pixels" in again.out
    assert results_of(tmp_path / "again")["confusion"] == results["confusion"]


def test_any_labels_give_the_windows_of_their_whole_mask(tmp_path):
    class Inverted(FolderData):
        def read_truth(self, source, image_size):
            truth, size, content = super().read_truth(source, image_size)
            return 2 - truth, size, content

    rng = np.random.default_rng(0)
    image = geotiff(tmp_path / "images/a.tif", rng.integers(256, size=(3, 30, 41), dtype=np.uint8), **PLACE)
    save(tmp_path / "masks/a.png", rng.integers(3, size=(30, 41)))
    ring = [PLACE["transform"] @ corner for corner in [(2.2, 3.1), (39.7, 9.4), (17.3, 28.9), (2.2, 3.1)]]
    feature = {"type": "Feature", "properties": {"class": "c"}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    (tmp_path / "a.geojson").write_text(json.dumps({"features": [feature], "crs": "EPSG:32633"}))
    for kind, labels in [(FolderData, "a.geojson"), (FolderData, "masks"), (Inverted, "masks")]:
        data = kind(list("abc"), image.parent, tmp_path / labels)
        whole = data.load(data.split().items[0])
        assert whole.truth.any()
        with adjusted_limits({"pixels": 1000}), pytest.raises(UserError, match=r"dataset\.window=2048"):
            data.load(data.split().items[0], with_image=False)
        data = kind(list("abc"), image.parent, tmp_path / labels)
        data.options = DataOptions(window=16)
        assert len(data.split().items) == 6
        for item in data.split().items:
            sample, area = data.load(item), item.window.area.slices
            assert torch.equal(sample.truth, whole.truth[area])
            assert torch.equal(sample.image, whole.image[:, *area])


def test_what_windows_cannot_do_is_refused(scenes, tmp_path):
    class OwnLoad(FolderData):
        def load(self, item, with_image=True):
            raise NotImplementedError

    job = [*folders(scenes), "dataset.window=20", f"output_dir={tmp_path / 'run'}"]
    run("evaluate", *job, *LIVE, "inference=whole").refused("inference=whole needs the whole scene")
    geotiff(tmp_path / "half/north.tif", np.zeros((22, 25), np.uint8))
    geotiff(tmp_path / "half/south.tif", np.zeros((20, 33), np.uint8))
    half = ["model=predictions", f"model.path={tmp_path / 'half'}", "model.resize=true"]
    run("evaluate", *job, *half).refused("is 22 x 25, but its scene is 45 x 50")
    for settings, remedy in [({"short_side": 9}, "short_side=false"), ({"scales": [1, 2]}, r"scales=\[1\]")]:
        with pytest.raises(UserError, match=remedy):
            WindowPredictor(Contextual(), THREE, InferenceSettings("tiled", 8, **settings)).with_margins([])
    with pytest.raises(UserError, match="is 45 x 50, but its labels"):
        windowed(20, images=scenes / "images", masks=tmp_path / "half").split()
    with pytest.raises(UserError, match="from the one scene north, which is 2 windows long"):
        windowed(25, images=scenes / "images/north.tif", masks=scenes / "masks/north.tif").split("val")
    data = OwnLoad(list("abc"), scenes / "images")
    data.options = DataOptions(window=20)
    with pytest.raises(UserError, match="a `load` of its own"):
        data.split()


def test_files_that_are_decoded_whole_for_each_window_are_warned_of(tmp_path):
    values = np.zeros((600, 9000), np.uint8)
    files = [geotiff(tmp_path / "striped.tif", values), geotiff(tmp_path / "tiled.tif", values, tiled=True)]
    with warning_texts() as texts:
        warn_of_slow_files([(File(path), values.shape) for path in [*files, tmp_path / "plain.png"]], 512)
    assert [name in texts[0] for name in ("striped.tif", "tiled.tif", "plain.png")] == [True, False, True]


def test_held_out_windows_never_touch_those_that_are_trained_on(scenes):
    data = windowed(20, images=scenes / "images", masks=scenes / "masks")
    train, val = ({item.tags["scene"] for item in data.split(name).items} for name in ("train", "val"))
    assert sorted([*train, *val]) == ["north", "south"]
    rng = np.random.default_rng(0)
    for seed in range(40):
        size, side, fraction = (int(rng.integers(1, 60)), int(rng.integers(30, 60))), int(rng.integers(3, 12)), 0.3
        items = [Item(window.id, None, None, window=window) for window in Scene("s", size).windows(side)]
        with warning_texts():
            splits = hold_out_strip(items, fraction, seed)
        train, val = (np.zeros(size, bool) for _ in range(2))
        for covered, name in [(train, "train"), (val, "val")]:
            for item in splits[name]:
                covered[item.window.area.slices] = True
        assert train.any()
        assert ndimage.distance_transform_edt(~train)[val].min() == side + 1
        assert abs(val.mean() - fraction) <= side / max(size)
        assert val[0, 0] == seed % 2


def test_training_on_one_scene_knows_which_part_it_saw(scenes, tmp_path):
    paths = [f"dataset.{kind}={scenes / kind / 'north.tif'}" for kind in ("images", "masks")]
    job = ["dataset=folder", *paths, "dataset.classes=[a,b,c]", "dataset.bands=[1,2,3]", "dataset.white_level=1000"]
    job += [*own_model("Small", outputs=3), "inference.window=16", "examples=0", "num_workers=0"]
    training = ["trainer.max_steps=2", "batch_size=4", "logger=none", f"output_dir={tmp_path / 'run'}"]
    run("train", *job, "dataset.window=12", *training).ok()
    results = results_of(tmp_path / "run")
    assert {name.partition("_")[2] for name in results["training"]["held_out"]} == {"x36", "x48"}
    assert (results["training"]["train_images"], results["exposure"]["seen_images"]["training"]) == (8, 0)
    assert "validation_in_training" not in results["warning_codes"]
    assert any("a strip of 14 pixels at its right" in text for text in results["warnings"])
    weights = f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}"
    # Of four columns, two meet the 24 pixels that were trained on, and two the strip.
    cut_anew = evaluate(tmp_path / "anew", *job, weights, "dataset.window=15")
    assert cut_anew["exposure"]["seen_images"] == {"training": 6, "selection": 6}


def test_the_audit_names_a_faulty_window(tmp_path):
    rng = np.random.default_rng(0)
    for name in "bc":
        geotiff(tmp_path / f"images/{name}.tif", rng.integers(256, size=(3, 32, 33), dtype=np.uint8), **PLACE)
    data = [*folders(tmp_path), "dataset.window=16", "limits.pixels=1000"]
    geotiff(tmp_path / "masks/b.tif", np.pad(np.uint8([[7]]), [(20, 11), (3, 29)]), **PLACE)
    geotiff(tmp_path / "masks/c.tif", np.zeros((5, 5), np.uint8))
    assert run("audit", *data, "examples=1", f"output_dir={tmp_path / 'audit'}").status == 1
    findings = json.loads((tmp_path / "audit/audit.json").read_text())["findings"]
    kinds = {finding["kind"]: finding for finding in findings}
    assert kinds["unknown_values"]["id"] == "b@y16_x0"
    assert "c.tif are 5 x 5" in kinds["size_mismatch"]["message"]
    assert "empty_mask" not in kinds
