"""GeoJSON as the labels of a GeoTIFF."""

import json

import numpy as np
import pytest
import rasterio
from matplotlib.path import Path as Outline
from rasterio import warp

from segharness import FolderData, UserError
from segharness.data.formats.grid import Window
from segharness.data.remarks import collect_remarks
from tests.helpers import evaluate, run, save

UTM = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32616"}}
TRANSFORM = rasterio.Affine(0.5, 0.1, 733600, 0.1, -0.5, 3725000)
CLASSES = ["background", "road", "water"]


def geotiff(path, transform=TRANSFORM):
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(path, "w", "GTiff", 32, 24, 1, "EPSG:32616", transform, "uint8") as file:
        file.write(np.arange(24 * 32).reshape(1, 24, 32).astype(np.uint8))
    return path


def ring(pixels, degrees=False):
    xs, ys = zip(*(TRANSFORM @ tuple(point) for point in [*pixels, pixels[0]]), strict=True)
    return np.transpose(warp.transform("EPSG:32616", "EPSG:4326", xs, ys) if degrees else (xs, ys)).tolist()


def box(left, top, right, bottom):
    return ring([(left, top), (right, top), (right, bottom), (left, bottom)])


def feature(coordinates, kind="Polygon", **properties):
    return {"type": "Feature", "properties": properties, "geometry": {"type": kind, "coordinates": coordinates}}


def geojson(path, features, crs=UTM):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **({"crs": crs} if crs else {})}))
    return path


def drawn(folder, features, crs=UTM, classes=CLASSES, **keys):
    """The mask and the remarks. Each call has a file name of its own, so that none can depend on an earlier one."""
    labels = geojson(folder / f"{len(list(folder.iterdir()))}.geojson", features, crs)
    data = FolderData(classes, geotiff(folder / "a.tif"), labels, **keys)
    with collect_remarks() as remarks:
        return data.read_truth(data.split().items[0].truth, None)[0].numpy(), [remark["text"] for remark in remarks]


@pytest.mark.parametrize("degrees", [False, True])
def test_a_pixel_belongs_to_the_last_polygon_around_its_centre_in_any_window(tmp_path, degrees):
    triangles = np.random.default_rng(0).uniform(-5, 35, (12, 3, 2))
    centres = np.stack(np.meshgrid(np.arange(32) + 0.5, np.arange(24) + 0.5), axis=-1).reshape(-1, 2)
    expected = np.zeros((24, 32))
    for number, corners in enumerate(triangles):
        expected[Outline(corners).contains_points(centres).reshape(24, 32)] = number % 3
    features = [feature([ring(corners, degrees)], cover=CLASSES[n % 3].upper()) for n, corners in enumerate(triangles)]
    geotiff(tmp_path / "a.tif")
    geojson(tmp_path / "a.geojson", features, None if degrees else UTM)
    data = FolderData(CLASSES, root=tmp_path)
    (item,) = data.split().items
    assert np.array_equal(data.load(item).truth, expected)
    window = Window(5, 9, 11, 20)
    assert np.array_equal(item.truth.draw(data.labels, item.truth.grid().cropped(window)), expected[window.slices])


def test_holes_multipolygons_heights_and_class_values(tmp_path):
    with_heights = [[*point, 12.0] for point in box(20, 0, 22, 2)]
    features = [
        feature([box(0, 0, 10, 10)], code=2.0),
        feature([[box(0, 0, 8, 8), box(2, 2, 4, 4)], [with_heights]], "MultiPolygon", code="1"),
        feature([box(30, 0, 32, 1)], code=255),
        feature(box(0, 0, 9, 9), "LineString"),
        {"type": "Feature", "properties": None, "geometry": None},
    ]
    mask, remarks = drawn(tmp_path, features, class_property="code")
    assert np.bincount(mask.ravel()).tolist() == [24 * 32 - 106, 64, 40, 2]
    assert "points and lines are left out" in remarks[0]
    assert np.bincount(drawn(tmp_path, features, class_property="code", ignore=[0, 255])[0].ravel())[2] == 24 * 32 - 104


def test_what_is_assumed_of_geojson_is_said(tmp_path):
    features = [feature([box(0, 0, 4, 4)], use="road"), feature([box(4, 0, 6, 4)], use="rail")]
    mask, remarks = drawn(tmp_path, features, classes=["background", "road"])
    assert (mask.sum(), "dataset.class_property=use" in remarks[0]) == (24, True)
    assert drawn(tmp_path, features, classes=["background", "road"], class_property=None)[1] == []
    assert "count as road" in drawn(tmp_path, features, classes=["road", "rail"])[1][0]
    assert "no crs is stated" in drawn(tmp_path, features[:1], crs=None)[1][0]
    assert not drawn(tmp_path, [])[0].any()


@pytest.mark.parametrize(
    ("features", "keys", "cause"),
    [
        ([feature([box(0, 0, 4, 4)], use="x")], {}, r"class_property=NAME \(the file has use\)"),
        ([feature([box(0, 0, 4, 4)], use="x")], {"class_property": "used"}, "Did you mean use"),
        ([feature([box(0, 0, 4, 4)], Class="rail")], {}, r"features\[0\] has Class 'rail'"),
        ([feature([box(0, 0, 4, 4)], old="road", new="water")], {}, "Several properties"),
        ([feature([box(0, 0, 4, 4)[:2]], use="road")], {}, "no valid geometry"),
        ([feature([1, 2], "Point")], {}, "no polygon"),
        ([feature([box(900, 0, 904, 4)], use="road")], {}, "No polygon .* lies on"),
        ([feature([box(0, 0, 4, 4)], use="road")], {"crs": {"type": "link", "properties": {"href": "a.prj"}}}, "EPSG"),
        ([feature([box(0, 0, 4, 4)], use="road")], {"crs": "EPSG:4326"}, "cannot be transformed"),
        ([feature([box(0, 0, 4, 4)], use="road")], {"crs": "EPSG:999999"}, "does not exist"),
    ],
)
def test_faulty_geojson_is_refused_with_its_cause(tmp_path, features, keys, cause):
    with pytest.raises(UserError, match=cause):
        drawn(tmp_path, features, **keys)


def test_geojson_that_is_named_like_no_image_must_be_given_itself(tmp_path):
    geotiff(tmp_path / "scene.tif")
    geojson(tmp_path / "roads.geojson", [])
    with pytest.raises(UserError, match=r"dataset\.masks=.*roads\.geojson"):
        FolderData(CLASSES, root=tmp_path).split()


def test_masks_beside_geojson_are_the_labels(tmp_path):
    geotiff(tmp_path / "images/a.tif")
    save(tmp_path / "masks/a.png", np.full((24, 32), 2))
    geojson(tmp_path / "masks/a.geojson", [])
    data = FolderData(CLASSES, root=tmp_path)
    assert data.load(data.split().items[0]).truth.unique().tolist() == [2]


def test_one_geojson_file_labels_many_tiles_in_a_run_and_an_audit(tmp_path):
    for number in range(2):
        geotiff(tmp_path / f"images/{number}.tif", TRANSFORM @ rasterio.Affine.translation(32 * number, 0))
        save(tmp_path / f"predicted/{number}.png", np.ones((24, 32)))
    features = [feature([box(16, 0, 40, 24)])]
    labels = geojson(tmp_path / "all.geojson", features)
    data = ["dataset=folder", f"dataset.images={tmp_path}/images", f"dataset.masks={labels}"]
    data += ["dataset.classes=[background,building]", "num_workers=0"]
    results = evaluate(tmp_path / "run", *data, "model=predictions", f"model.path={tmp_path}/predicted")
    assert results["per_class"]["building"]["iou"] == pytest.approx(24 / 64)

    geojson(labels, [*features, feature([[[0, 0]]]), feature([0, 0], "Point")])
    run("audit", *data, f"output_dir={tmp_path}/audit")
    audit = json.loads((tmp_path / "audit/audit.json").read_text())
    assert audit["splits"]["all"]["classes"]["building"]["amount"] == 24 * 24
    assert any("features[1]" in finding["message"] for finding in audit["findings"])
    assert "geojson" in {finding["kind"] for finding in audit["findings"]}
