"""Georeferenced, multi-band and smoothed files, through the real commands."""

import json

import numpy as np
import pytest
import rasterio
from torch import nn

from segharness.data.alignment import check_alignment
from segharness.data.formats.grid import Window
from segharness.data.formats.images import read_image, read_size
from segharness.data.formats.masks import read_class_mask, write_class_geotiff
from segharness.data.formats.tiff import read_grid
from segharness.data.multiband import read_sample_image
from segharness.data.options import DataOptions
from segharness.data.remarks import collect_remarks, remark_warnings
from segharness.data.sample import File
from segharness.data.user_labels import user_labels
from segharness.data.windows import Scene, SceneWindow
from segharness.errors import UserError
from tests.helpers import evaluate, results_of, run, save
from tests.rasters import PLACE, geotiff

TRUTH = np.tile(np.repeat(np.uint8([0, 1, 2]), [16, 8, 8]), (32, 1))
PREDICTION = np.tile(np.repeat(np.uint8([0, 1, 2]), [12, 12, 8]), (32, 1))
THREE = user_labels(list("abc"))
FURTHER_EAST = {**PLACE, "transform": rasterio.Affine.translation(4, 0) * PLACE["transform"]}


def dataset(root):
    return ["dataset=folder", f"dataset.masks={root / 'masks'}", "dataset.classes=[a,b,c]"]


def scoring(root, predicted):
    return [*dataset(root), "model=predictions", f"model.path={predicted}", "num_workers=0", "examples=0"]


def warned(read, *arguments, **options):
    with collect_remarks() as remarks:
        pixels = read(*arguments, **options)
    return pixels, " ".join(warning.text for warning in remark_warnings(remarks))


def warnings_of(results, code):
    return " ".join(
        text for text, kind in zip(results["warnings"], results["warning_codes"], strict=True) if kind == code
    )


class BandsAsLogits(nn.Module):
    def forward(self, images):
        return images


def test_the_usual_pair_scores_the_same_in_any_type_and_is_saved_on_its_grid(tmp_path):
    def with_row(mask, dtype, value):
        return np.vstack([mask.astype(dtype), np.full((1, 32), value, dtype)])

    for name, dtype, unlabelled, options in [
        ("two-bit", "uint8", 3, {"nbits": 2, "nodata": 3}),
        ("signed", "int8", -1, {}),
        ("float", "float32", np.nan, {"nodata": np.nan}),
    ]:
        geotiff(tmp_path / f"masks/{name}.tif", with_row(TRUTH, dtype, unlabelled), **options, **PLACE)
        geotiff(tmp_path / f"predicted/{name}.tif", with_row(PREDICTION, dtype, 0), **options)
    job = [*scoring(tmp_path, tmp_path / "predicted"), "dataset.ignore=-1", "save_predictions=true"]
    results = evaluate(tmp_path / "run", *job)
    assert results["metrics"]["miou"] == pytest.approx(29 / 36)
    assert "no-data marks 64 pixels" in results["warnings"][results["warning_codes"].index("no_data")]
    saved = tmp_path / "run/predictions/float.tif"
    with rasterio.open(saved) as file:
        assert (file.crs, file.transform, file.nodata) == (PLACE["crs"], PLACE["transform"], 255)
        assert file.colormap(1)[1][:3] == THREE.colours[1]
    assert np.array_equal(read_class_mask(File(saved), THREE)[:32], PREDICTION)


@pytest.mark.parametrize(("values", "ignore"), [([0, 1, 2], 255), ([1, 300, 7], 0), ([0, 255, 9], -1)])
def test_a_written_geotiff_reads_back(tmp_path, values, ignore):
    labels, indices = user_labels(list("abc"), values, ignore=ignore), np.uint8([[0, 1, 2, 3]])
    grid = read_grid(File(geotiff(tmp_path / "scene.tif", indices, **PLACE)))
    write_class_geotiff(tmp_path / "a.tif", indices, labels, grid)
    assert np.array_equal(read_class_mask(File(tmp_path / "a.tif"), labels), indices)
    assert read_grid(File(tmp_path / "a.tif")) == grid


def test_a_prediction_on_another_grid_is_refused(tmp_path):
    truth = File(geotiff(tmp_path / "masks/a.tif", TRUTH, **PLACE))
    shifted = File(geotiff(tmp_path / "predicted/a.tif", TRUTH, **FURTHER_EAST))
    outcome = run("evaluate", *scoring(tmp_path, tmp_path / "predicted"), f"output_dir={tmp_path / 'run'}")
    assert outcome.status == 2
    assert all(words in " ".join(outcome.err.split()) for words in ("(500004, 4000000)", "(500000, 4000000)"))
    assert "dataset.check_grids=false" in warned(check_alignment, shifted, [truth], strict=False)[1]


def test_the_audit_knows_the_faults_of_rasters(tmp_path):
    bands = np.random.default_rng(0).integers(0, 256, (4, 32, 32)).astype(np.uint8)
    geotiff(tmp_path / "images/a.tif", bands, **PLACE)
    geotiff(tmp_path / "masks/a.tif", TRUTH, nodata=0, **FURTHER_EAST)
    run("audit", *dataset(tmp_path), f"dataset.images={tmp_path / 'images'}", f"output_dir={tmp_path / 'audit'}")
    findings = json.loads((tmp_path / "audit/audit.json").read_text())["findings"]
    messages = {finding["kind"]: finding["message"] for finding in findings}
    assert "8.0 pixels apart" in messages["different_grids"]
    assert "does not see band 4" in messages["bands_left_out"]
    assert "512 pixels of the class a" in messages["no_data_scored"]


def test_real_rasters_are_read(shared_data):
    image, labels = (File(shared_data / f"floods/Spain_7370579_{kind}Hand.tif") for kind in ("S2", "Label"))
    with pytest.raises(UserError, match=r"has 13 bands.*1 \(B1\), 2 \(B2\).*dataset\.bands=\[4,3,2\]"):
        read_image(image)
    with rasterio.open(image.path) as file:
        expected = file.read([4, 3, 2]).clip(0, 3000).transpose(1, 2, 0) * (255 / 3000)
    assert np.abs(read_image(image, 3000, [4, 3, 2]) - expected).max() < 0.501
    assert warned(check_alignment, labels, [image], strict=True)[1] == ""
    buildings = shared_data / "buildings_geojson"
    mask = read_class_mask(File(buildings / "sample_fp_mask_from_geojson.tif"), user_labels(["a", "b"], [0, 255]))
    assert mask.sum() == 33_818
    assert read_image(File(buildings / "sample_geotiff.tif"), 4095).shape == (*mask.shape, 3)


def test_three_deep_bands_are_rgb(tmp_path):
    file = File(geotiff(tmp_path / "a.tif", np.uint16([0, 9, 255]).reshape(3, 1, 1) * 257))
    assert read_image(file).tolist() == [[[0, 9, 255]]]


def test_a_transparent_area_with_a_class_s_value_draws_a_warning(tmp_path):
    file = File(save(tmp_path / "a.png", np.dstack([TRUTH, (TRUTH > 0) * 255])))
    mask, warning = warned(read_class_mask, file, THREE)
    assert np.array_equal(mask, TRUTH)
    assert "512 pixels of the class a" in warning
    assert "dataset.ignore=[0,255]" in warning


@pytest.mark.parametrize("kind", ["grey", "colour", "float"])
def test_soft_edges_are_settled_by_a_key_and_counted(tmp_path, kind):
    levels = np.uint8([[0, 60, 200, 255]])
    if kind == "grey":
        path, labels = save(tmp_path / "a.png", levels), user_labels(["a", "b"], [0, 255])
    elif kind == "float":
        path, labels = geotiff(tmp_path / "a.tif", levels / 255), user_labels(["a", "b"])
    else:
        path = save(tmp_path / "a.png", np.dstack([levels, levels * 0, levels * 0]))
        labels = user_labels(list("abc"), colours=[[0, 0, 0], [255, 0, 0], [64, 0, 0]])
    with pytest.raises(UserError, match=r"these 2 pixels.*dataset\.soft_edges=nearest"):
        read_class_mask(File(path), labels)
    for rule, expected in [("nearest", [0, 0, 1, 1]), ("ignore", [0, labels.void, labels.void, 1])]:
        mask, warning = warned(read_class_mask, File(path), labels, soft_edges=rule)
        assert mask.tolist() == [expected]
        assert "2 pixels" in warning


def test_an_array_is_an_image_with_its_bands_first_or_last(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 6, 3)).astype(np.uint8)
    for array in (pixels, pixels.transpose(2, 0, 1)):
        np.save(tmp_path / "a.npy", array)
        assert np.array_equal(read_image(File(tmp_path / "a.npy")), pixels)


def test_the_keys_reach_the_readers_and_the_protocol(tmp_path):
    save(tmp_path / "masks/a.png", [0, 60, 255, 255])
    save(tmp_path / "predicted/a.png", [0, 0, 200, 255])
    data = ["dataset=folder", f"dataset.masks={tmp_path / 'masks'}", "dataset.classes=[a,b]", "dataset.values=[0,255]"]
    model = ["model=predictions", f"model.path={tmp_path / 'predicted'}", "num_workers=0", "examples=0"]
    results = evaluate(tmp_path / "run", *data, *model, "dataset.soft_edges=nearest")
    assert results["metrics"]["miou"] == 1
    assert results["protocol"]["reading"] == {"white_level": None, "palette": "auto", "soft_edges": "nearest"}
    assert "2 pixels" in results["warnings"][results["warning_codes"].index("soft_edges")]


def test_files_of_other_tools_give_the_usual_score_and_say_what_is_left_out(tmp_path):
    colours = np.moveaxis(np.eye(3, dtype=np.uint8)[PREDICTION] * 255, -1, 0)
    geotiff(tmp_path / "images/infrared.tif", [*colours, PREDICTION + 9], **PLACE)
    geotiff(tmp_path / "masks/infrared.tif", TRUTH.astype("float64"), nodata=0, **PLACE)
    geotiff(tmp_path / "images/deep.tif", colours.astype("uint16") * 257)
    (tmp_path / "images/deep.tfw").write_text("1\n0\n0\n-1\n50\n50\n")
    geotiff(tmp_path / "masks/deep.tif", TRUTH.astype("int64"))
    with rasterio.open(geotiff(tmp_path / "images/scaled.tif", colours, **PLACE), "r+") as file:
        file.scales, file.offsets = [0.5] * 3, [-1] * 3
    geotiff(tmp_path / "masks/scaled.tif", TRUTH, compress="lerc")
    geotiff(tmp_path / "images/transparent.tif", colours)
    save(tmp_path / "masks/transparent.png", np.dstack([TRUTH, (TRUTH > 0) * 255]))
    job = [*dataset(tmp_path), f"dataset.images={tmp_path / 'images'}", "num_workers=0", "examples=0"]
    job += ["model=module", f"model.target={__name__}.BandsAsLogits", "model.mean=[0]", "model.std=[1]"]
    results = evaluate(tmp_path / "run", *job)
    assert results["metrics"]["miou"] == pytest.approx(29 / 36)
    assert "infrared.tif, the model does not see band 4" in warnings_of(results, "bands_left_out")
    assert warnings_of(results, "no_data_scored").count("set dataset.ignore=[0,255]") == 2
    assert "deep.tif, the georeferencing is in a world file" in warnings_of(results, "raster_metadata")
    assert "scaled.tif, the tags for scale (0.5) and offset (-1)" in warnings_of(results, "raster_metadata")

    geotiff(tmp_path / "images/deep.tif", np.zeros((13, 32, 32), np.int16), interleave="band", compress="lzw")
    run("evaluate", *job, f"output_dir={tmp_path / 'refused'}").refused("has 13 bands", "12, 13", "dataset.bands=")


def test_training_on_arrays_warns_of_its_files_before_the_first_step(tmp_path):
    (tmp_path / "images").mkdir()
    for name in "abc":
        np.save(tmp_path / f"images/{name}.npy", np.where(TRUTH == 2, np.nan, np.stack([PREDICTION] * 5)))
        geotiff(tmp_path / f"masks/{name}.tif", TRUTH, nodata=0)
    job = [*dataset(tmp_path), f"dataset.images={tmp_path / 'images'}", "dataset.bands=all", "model=module"]
    job += ["model.target=torch.nn.Conv2d", "model.args={in_channels:5,out_channels:3,kernel_size:1}"]
    job += ["trainer.max_steps=1", "batch_size=2", "augment.crop=32", "inference=whole", "logger=none"]
    outcome = run("train", *job, "num_workers=0", "examples=0", f"output_dir={tmp_path / 'run'}").ok()
    before = outcome.err.partition("Training for")[0]
    assert "marks 1,024 pixels of the class a" in before
    assert ".npy, the image has no data in 256 pixels" in before
    assert "In 2 files" in warnings_of(results_of(tmp_path / "run"), "no_data_scored")


@pytest.mark.parametrize(
    ("count", "marking", "bands"),
    [(4, {"alpha": "yes"}, None), (3, {"nodata": 0}, None), (3, {"nodata": 0}, "all"), (2, {"nodata": 0}, "all")],
)
def test_an_empty_border_is_counted_once_however_the_scene_is_cut(tmp_path, count, marking, bands):
    pixels = np.full((count, 8, 8), 255, np.uint8)
    pixels[:, :3], pixels[0, 5] = 0, 0
    file, scene = File(geotiff(tmp_path / "a.tif", pixels, **marking)), Scene("a", (8, 8))
    with_margins = [SceneWindow(scene, window.area, Window(0, 0, 8, 8)) for window in scene.windows(4)]
    for windows in ([None], with_margins):
        counted = 0
        for window in windows:
            with collect_remarks() as remarks:
                read_sample_image(file, DataOptions(bands=bands), window)
            counted += sum(remark["pixels"] for remark in remarks if remark["code"] == "no_data")
        assert counted == 24


def test_a_windows_blends_take_a_class_of_the_whole_mask_and_a_predictions_no_data_is_missed(tmp_path):
    table = np.uint8([[0, 0, 0], [255, 0, 0], [190, 0, 0]])
    colours = table[np.minimum(TRUTH, 1)]
    colours[:, 16] = (200, 0, 0)  # the only red of the left windows, and nearest to a class that is nowhere
    geotiff(tmp_path / "masks/a.tif", np.moveaxis(colours, -1, 0))
    geotiff(tmp_path / "predicted/a.tif", np.where(TRUTH == 2, 9, TRUTH).astype(np.uint8), nodata=9)
    job = [*scoring(tmp_path, tmp_path / "predicted"), f"dataset.colours={table.tolist()}", "dataset.window=17"]
    results = evaluate(tmp_path / "run", *job, "dataset.soft_edges=nearest")
    assert [results["per_class"][name]["iou"] for name in "ab"] == [1, 0.5]
    assert "32 pixels" in warnings_of(results, "soft_edges")
    assert "256 pixels, read as no prediction" in warnings_of(results, "no_data")


def test_a_black_window_of_a_deep_colour_mask_is_a_colour(tmp_path):
    labels = user_labels(["a", "b"], colours=[[255, 0, 0], [0, 0, 0]])
    file = File(geotiff(tmp_path / "a.tif", np.uint16([[[0, 65535]], [[0, 0]], [[0, 0]]])))
    assert read_class_mask(file, labels, window=Window(0, 0, 1, 1)).tolist() == [[1]]


def test_a_prediction_without_a_grid_needs_its_mask_and_image_to_agree(tmp_path):
    prediction = File(save(tmp_path / "a.png", TRUTH))
    truth, image = (File(geotiff(tmp_path / f"{n}.tif", TRUTH, **grid)) for n, grid in enumerate([FURTHER_EAST, PLACE]))
    check_alignment(prediction, [truth, None], strict=True)
    with pytest.raises(UserError, match="different grids"):
        check_alignment(prediction, [truth, image], strict=True)


def test_what_release_0_1_read_as_grey_is_read_so_with_a_warning(tmp_path):
    two_bands = geotiff(tmp_path / "a.tif", [TRUTH, PREDICTION])
    picture, warning = warned(read_image, File(two_bands))
    assert np.array_equal(picture, np.dstack([TRUTH] * 3))
    assert "does not see band 2" in warning
    picture, warning = warned(
        read_image, File(geotiff(tmp_path / "b.tif", np.uint16([[0, 65535]]), photometric="miniswhite"))
    )
    assert picture[..., 0].tolist() == [[0, 255]]
    assert "min-is-white" in warning


def test_a_mask_array_of_any_kind_has_a_size(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((3, 5), bool))
    np.savez(tmp_path / "b.npz", np.zeros((1, 3, 5), np.uint8))
    assert read_size(File(tmp_path / "a.npy")) == read_size(File(tmp_path / "b.npz")) == (3, 5)


def test_keys_for_class_masks_are_named_on_instances(tmp_path):
    folder = save(tmp_path / "masks/a.png", TRUTH).parent
    job = ["dataset=instance_masks", f"dataset.masks={folder}", "model=predictions", f"model.path={folder}"]
    keys = {"dataset.soft_edges": "ignore", "dataset.palette": "index", "dataset.check_bands": "false"}
    results = evaluate(tmp_path / "run", *job, *map("=".join, keys.items()), "num_workers=0", "examples=0")
    assert all(f"{key} has no effect" in warnings_of(results, "no_effect") for key in keys)
