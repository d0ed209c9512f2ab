"""Georeferenced, multi-band and smoothed files, through the real commands."""

import json

import numpy as np
import pytest
import rasterio

from segharness.data.alignment import check_alignment
from segharness.data.formats.images import read_image
from segharness.data.formats.masks import read_class_mask, write_class_geotiff
from segharness.data.formats.tiff import read_grid
from segharness.data.remarks import collect_remarks, remark_warnings
from segharness.data.sample import File
from segharness.data.user_labels import user_labels
from segharness.errors import UserError
from tests.helpers import evaluate, run, save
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
