"""What labelling tools export, read as it is: class files, folders of masks, labelme's JSON and polygons as masks."""

import base64
import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageDraw

from segharness import ClassMasks, CocoData, FolderData, LabelmeData, UserError, YoloData
from segharness.data.faults import collect_faults
from segharness.data.user_labels import user_labels
from tests.data import test_geojson
from tests.helpers import CHECKOUT, evaluate, results_of, run, save, warning_texts
from tests.manual import commands

TRUTH = np.tile(np.repeat([0, 1, 2], [16, 8, 8]), (32, 1))
PREDICTED = np.tile(np.repeat([0, 1, 2], [12, 12, 8]), (32, 1))
PHOTO = np.random.default_rng(0).integers(0, 256, (32, 32, 3))
COLOURS = np.array([[0, 0, 0], [250, 50, 83], [51, 221, 255]])
ROBOFLOW = "Pixel Value, Class\n0, background\n1, road\n2, water"
CVAT = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroad:250,50,83::\nwater:51,221,255::\n"
LABELME = "__ignore__\n_background_\nroad\nwater\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def ids(data, split=None):
    return [item.id for item in data.split(split).items]


def truth_of(data, position=0):
    return data.load(data.split().items[position]).truth


@pytest.mark.parametrize(("name", "text"), [("_classes.csv", ROBOFLOW), ("labelmap.txt", CVAT), ("a.txt", LABELME)])
def test_a_tools_class_file_shifts_no_name(tmp_path, name, text):
    save(tmp_path / "masks/a.png", COLOURS[TRUTH] if text == CVAT else TRUTH)
    save(tmp_path / "predicted/a.png", PREDICTED)
    data = ["dataset=folder", f"dataset.masks={tmp_path / 'masks'}", f"dataset.classes={write(tmp_path / name, text)}"]
    predictions = ["model=predictions", f"model.path={tmp_path / 'predicted'}", "num_workers=0", "examples=0"]
    results = evaluate(tmp_path / "run", *data, *predictions)
    assert results["per_class"]["road"]["iou"] == pytest.approx(2 / 3)
    assert results["metrics"]["miou"] == pytest.approx(0.80556, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ('sep=;\r\n"Class";"Pixel Value";\r\nsea;7,0;\r\n;;\r\n"a;b";0;', ("a;b", "sea"), (0, 7)),
        ("Pixel Value, Class\n0, tree, dead\n1, 2", ("tree, dead", "2"), (0, 1)),
        ("# label : color (RGB)\nsign:stop:1, 2, 3:pole:\n# more\nsky:0,0,9::", ("sign:stop", "sky"), (0, 1)),
        ('sep=;\n"# label:color_rgb";;\n"a:0";"0";"0::"\n;;\nb:1.0;2;3::', ("a", "b"), (0, 1)),
        ("tree, dead\nroad\nclass 3", ("tree, dead", "road", "class 3"), (0, 1, 2)),
        ("class 1\nclass 2", ("class 1", "class 2"), (0, 1)),
    ],
)
def test_class_files_as_people_save_them(tmp_path, text, names, values):
    with warning_texts() as warnings:
        labels = user_labels(str(write(tmp_path / "classes.txt", text)))
    assert (labels.names, labels.values, warnings) == (names, values, [])


@pytest.mark.parametrize(
    "text", ["id,name\n0,road\n1,water", "0 road\n1 water", "road 1\nwater 2", "# mine\nroad", "Class\nroad"]
)
def test_an_unknown_table_stays_one_name_a_line_with_a_warning(tmp_path, text):
    with warning_texts() as warnings:
        labels = user_labels(str(write(tmp_path / "classes.txt", text)))
    assert list(labels.names) == text.splitlines()
    assert "looks like a table" in warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(ROBOFLOW + "\nx, y", "line 5"), (CVAT + "sky:1,2::", "line 5"), (CVAT + "sky:0,0,0::", "colours must differ")],
)
def test_a_faulty_class_file_is_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"classes.txt.*{cause}"):
        user_labels(str(write(tmp_path / "classes.txt", text)))


def test_labelmes_ignored_pixels_are_255_in_png_and_minus_1_in_arrays(tmp_path):
    path = str(write(tmp_path / "labels.txt", LABELME))
    assert user_labels(path).encode(np.array([-1, 255, 0, 2]), "").tolist() == [3, 3, 0, 2]
    by_hand = user_labels(path, values=[255, 0, 1, 2], ignore=255)
    assert (by_hand.names, by_hand.values) == (("_background_", "road", "water"), (0, 1, 2))


def test_a_workbook_as_metadata_is_called_a_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "sites.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    save(tmp_path / "masks/a.png", TRUTH)
    data = ["dataset=folder", f"dataset.masks={tmp_path}/masks", "dataset.classes=[a,b,c]"]
    data += [f"dataset.metadata={tmp_path}/sites.xlsx", "model=predictions", f"model.path={tmp_path}/masks"]
    run("evaluate", *data, f"output_dir={tmp_path}/run").refused("sites.xlsx is a workbook", "as CSV")


def roboflow_export(root, splits):
    for split in splits:
        write(root / split / "_classes.csv", ROBOFLOW)
        for number in range(3):
            save(root / split / f"{split}{number}_jpg.rf.0a.jpg", PHOTO)
            save(root / split / f"{split}{number}_jpg.rf.0a_mask.png", TRUTH)


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_an_export_with_one_split_is_scored_on_all_of_it(tmp_path, split):
    roboflow_export(tmp_path / "export", [split])
    for root in (tmp_path, tmp_path / "export", tmp_path / "export" / split):
        data = FolderData(root=root)
        assert ids(data) == [f"{split}{number}_jpg.rf.0a" for number in range(3)]
        assert data.labels.names == ("background", "road", "water")
    assert np.array_equal(truth_of(data), TRUTH)


def test_roboflows_splits_are_kept_apart(tmp_path):
    roboflow_export(tmp_path, ["train", "valid"])
    data = FolderData(root=tmp_path)
    assert (ids(data)[0], len(ids(data, "train"))) == ("valid0_jpg.rf.0a", 3)
    with pytest.raises(UserError, match=r"no test split.*train, val"):
        data.split("test")
    write(tmp_path / "valid/_classes.csv", ROBOFLOW.replace("road", "rail"))
    with pytest.raises(UserError, match="name different classes"):
        FolderData(root=tmp_path)


def test_cvats_export_gives_colours_and_subsets(tmp_path):
    write(tmp_path / "labelmap.txt", CVAT)
    for name in ("day 1/a.b", "c", "d"):
        save(tmp_path / f"SegmentationClass/{name}.png", COLOURS[TRUTH])
        save(tmp_path / f"SegmentationObject/{name}.png", PHOTO)
    write(tmp_path / "ImageSets/Segmentation/default.txt", "day 1/a.b\nc\nd\n")
    data = FolderData(root=tmp_path)
    assert ids(data) == ["c", "d", "day 1/a.b"]
    assert np.array_equal(truth_of(data), TRUTH)
    assert np.array_equal(data.labels.colours, COLOURS)

    write(tmp_path / "ImageSets/Segmentation/Train.txt", "c\n")
    write(tmp_path / "ImageSets/Segmentation/Validation.txt", "day 1/a.b\r\n")
    with warning_texts() as warnings:
        assert ids(FolderData(root=tmp_path)) == ["day 1/a.b"]
    assert "leave out 1 mask" in warnings[0]


@pytest.mark.parametrize(
    ("images", "masks", "val"),
    [
        ("img_dir/{}", "ann_dir/{}", "val"),
        ("images/{}", "annotations/{}", "validation"),
        ("{}/images", "{}/masks", "val"),
    ],
)
def test_mmsegmentations_folders_are_scored_on_the_split_with_labels(tmp_path, images, masks, val):
    for split in ("train", val, "test"):
        save(tmp_path / images.format(split) / f"{split}.png", PHOTO)
    for split in ("train", val):
        save(tmp_path / masks.format(split) / f"{split}.png", TRUTH)
    with pytest.raises(UserError, match="no class file"):
        FolderData(root=tmp_path)
    data = FolderData(["a", "b", "c"], root=tmp_path)
    assert (ids(data), ids(data, "train"), data.split("test").labelled) == ([val], ["train"], False)
    assert np.array_equal(truth_of(data), TRUTH)


def shape(label, kind, points, **more):
    return {"label": label, "shape_type": kind, "points": points, "group_id": None, **more}


def box(label, left, top, right, bottom, **more):
    return shape(label, "rectangle", [[right, top], [left, bottom]], **more)


def in_base64(pixels):
    stream = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def labelme_file(path, shapes, **more):
    content = {"shapes": shapes, "imagePath": f"{path.stem}.png", "imageHeight": 32, "imageWidth": 32, **more}
    return write(path, content)


def test_every_labelme_shape_is_what_pillow_draws_on_the_whole_image(tmp_path):
    random = np.random.default_rng(1)
    counts = {"polygon": 5, "oriented_rectangle": 4, "rectangle": 2, "circle": 2, "line": 2, "linestrip": 4, "point": 1}
    shapes, expected = [], []
    for kind, corners in list(counts.items()) * 20:
        points = random.uniform(-20, 110, (corners, 2))
        picture = Image.new("L", (90, 70))
        pen, xy = ImageDraw.Draw(picture), [tuple(point) for point in points]
        if kind in ("circle", "point"):
            radius = 5 if kind == "point" else np.linalg.norm(points[0] - points[1])
            pen.ellipse([*(points[0] - radius), *(points[0] + radius)], 1)
        elif kind == "rectangle":
            pen.rectangle([*points.min(axis=0), *points.max(axis=0)], 1)
        elif kind.startswith("line"):
            pen.line(xy, 1, 10, "curve" if kind == "linestrip" else None)
        else:
            pen.polygon(xy, 1)
        shapes.append(shape("a", kind, points.tolist()))
        expected.append(np.asarray(picture))
    shapes.append(shape("a", "mask", [[-1, 68], [1, 70]], mask=in_base64([[1, 1, 0], [1, 0, 1], [1, 1, 1]])))
    expected.append(np.zeros((70, 90)))
    expected[-1][[68, 69], [0, 1]] = 1
    labelme_file(tmp_path / "a.json", shapes, imageHeight=70, imageWidth=90)
    assert np.array_equal(truth_of(LabelmeData(tmp_path)).masks(), expected)


def test_labelmes_groups_are_objects_and_its_order_decides_a_class_mask(tmp_path):
    shapes = [box("road", 0, 0, 9, 9, group_id=0), box("water", 5, 0, 14, 9, group_id=0), box("road", 0, 20, 1, 21)]
    shapes += [box("road", 14, 0, 19, 9, group_id=0), box("_background_", 0, 0, 0, 9), box("__ignore__", 1, 0, 1, 9)]
    labelme_file(tmp_path / "a.json", shapes)
    objects = truth_of(LabelmeData(tmp_path))
    assert (objects.labels.tolist(), objects.runs.areas().tolist()) == ([0, 1, 0], [160, 100, 4])
    masks = ClassMasks(LabelmeData(tmp_path))
    assert masks.labels.names == ("_background_", "road", "water")
    assert truth_of(masks)[0].tolist() == [0, 3] + [1] * 3 + [2] * 9 + [1] * 6 + [0] * 12


def test_labelmes_images_are_found_wherever_it_keeps_them(tmp_path):
    shapes = [box("road", 0, 0, 3, 3)]
    labelme_file(tmp_path / "json/embedded.json", shapes, imageData=in_base64(PHOTO), imageHeight=None, imageWidth=None)
    labelme_file(tmp_path / "json/relative.json", shapes, imagePath="..\\photos\\1.png")
    labelme_file(tmp_path / "json/moved.json", shapes, imagePath="C:\\work\\photos\\2.png")
    labelme_file(tmp_path / "json/renamed.json", shapes, imagePath="IMG_7.jpg")
    write(tmp_path / "json/notes.json", {"about": "something else"})
    for name in ("photos/1", "photos/2", "json/renamed", "json/nothing"):
        save(tmp_path / f"{name}.png", PHOTO)
    data = LabelmeData(tmp_path)
    with warning_texts() as warnings:
        assert ids(data) == ["embedded", "moved", "relative", "renamed"]
    assert "nothing.png" in warnings[0]
    assert all(np.array_equal(data.load(item).image.permute(1, 2, 0), PHOTO) for item in data.split().items)
    assert len(truth_of(LabelmeData(tmp_path, unlabelled="empty"), 2)) == 0
    labelme_file(tmp_path / "json/renamed.json", shapes, imagePath="nothing.png")
    with pytest.raises(UserError, match="which exists too"):
        LabelmeData(tmp_path).split()


def test_labels_that_were_typed_in_two_ways_draw_a_warning(tmp_path):
    labelme_file(tmp_path / "a.json", [box(label, 0, 0, 3, 3) for label in ("road", "Road ", "sky")])
    with warning_texts() as warnings:
        assert LabelmeData(tmp_path).labels.names == ("Road", "road", "sky")
    assert "'Road', 'road' in" in warnings[0]


def test_each_faulty_labelme_shape_is_named(tmp_path):
    faulty = {
        "a polygon of 2 points": shape("road", "polygon", [[0, 0], [5, 5]]),
        "shape_type 'cuboid'": shape("road", "cuboid", [[0, 0]]),
        "among its points": shape("road", "point", [[0, None]]),
        "far outside": shape("road", "circle", [[0, 0], [1e9, 0]]),
        "mask is not an image": shape("road", "mask", [[0, 0], [1, 1]]),
        "has no label": 7,
        "Did you mean road?": box("raod", 0, 0, 3, 3),
    }
    labelme_file(tmp_path / "a.json", [*faulty.values(), box("road", 0, 0, 3, 3)])
    write(tmp_path / "labels.txt", LABELME)
    with collect_faults() as faults:
        assert len(truth_of(LabelmeData(tmp_path))) == 1
    for number, (cause, (_, message)) in enumerate(zip(faulty, faults, strict=True)):
        assert f"a.json: shapes[{number}]" in message
        assert cause in message


def test_labelmes_json_given_to_another_dataset_is_called_by_its_name(tmp_path):
    path = labelme_file(tmp_path / "a.json", [box("road", 0, 0, 3, 3)])
    save(tmp_path / "a.jpg", PHOTO)
    for attempt in (
        lambda: FolderData(["a", "b"], masks=tmp_path),
        lambda: FolderData(["a", "b"], images=tmp_path, masks=tmp_path),
        lambda: FolderData(root=tmp_path),
        lambda: CocoData(path),
    ):
        with pytest.raises(UserError, match=r"labelme's JSON.*dataset=labelme"):
            attempt().split()


def test_coco_as_class_masks_keeps_its_ids_and_puts_crowds_behind(tmp_path):
    def annotation(category, left, right, crowd=0):
        polygon = [[left, 0, right, 0, right, 2, left, 2]]
        return {"image_id": 1, "category_id": category, "segmentation": polygon, "iscrowd": crowd}

    content = {
        "images": [{"id": 1, "file_name": "a.png", "height": 2, "width": 8}],
        "categories": [{"id": 3, "name": "cup"}, {"id": 7, "name": "table"}],
        "annotations": [annotation(3, 0, 2), annotation(7, 1, 5), annotation(3, 4, 7, crowd=1)],
    }
    path = write(tmp_path / "coco.json", content)
    for overlap, row in [("last", [3, 7, 7, 7, 7, 3, 3, 0]), ("smallest", [3, 3, 7, 7, 7, 3, 3, 0])]:
        data = ClassMasks(CocoData(path), overlap)
        assert data.labels.names == ("background", "cup", "table")
        assert data.labels.decode(truth_of(data).numpy()).tolist() == [row] * 2


def test_yolo_as_class_masks_counts_from_1(tmp_path):
    write(tmp_path / "data.yaml", "names: [road, water]\ntest: images")
    write(tmp_path / "labels/a.txt", "0 .5 0 .75 0 .75 1 .5 1\n1 .75 0 1 0 1 1 .75 1")
    save(tmp_path / "images/a.png", PHOTO)
    data = ClassMasks(YoloData(str(tmp_path)))
    assert data.labels.values == (0, 1, 2)
    assert np.array_equal(truth_of(data), TRUTH)


def test_polygons_are_scored_audited_and_trained_on_as_class_masks(tmp_path):
    for name in "abc":
        labelme_file(tmp_path / f"data/{name}.json", [box("road", 16, 0, 23, 31), box("water", 24, 0, 31, 31)])
        save(tmp_path / f"data/{name}.png", PHOTO)
        save(tmp_path / f"predicted/{name}.png", PREDICTED)
    data = ["dataset=labelme", f"dataset.root={tmp_path / 'data'}", "dataset.task=semantic", "num_workers=0"]
    results = evaluate(tmp_path / "run", *data, "model=predictions", f"model.path={tmp_path / 'predicted'}")
    assert results["metrics"]["miou"] == pytest.approx(0.80556, abs=1e-5)

    run("audit", *data, f"output_dir={tmp_path / 'audit'}").ok()
    audit = json.loads((tmp_path / "audit/audit.json").read_text())
    assert audit["splits"]["all"]["classes"]["road"]["amount"] == 3 * 256

    masks = ClassMasks(LabelmeData(tmp_path / "data")).configure_loaders(batch_size=2)
    images, targets = masks.as_tensors(next(iter(masks.train_dataloader())))
    assert (images.shape, targets.unique().tolist()) == ((2, 3, 32, 32), [0, 1, 2])


@pytest.mark.slow
def test_the_commands_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    roboflow_export(tmp_path / "roboflow", ["test"])
    labelme_file(tmp_path / "labelme/a.json", [box("road", 0, 0, 9, 9)])
    write(tmp_path / "results.json", [])
    photos = [save(tmp_path / f"coco/train/{number}.png", PHOTO) for number in range(3)]
    images = [{"id": number, "file_name": path.name} for number, path in enumerate(photos)]
    objects = [{"image_id": number, "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]]} for number in range(3)]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "road"}]}
    write(tmp_path / "coco/train/_annotations.coco.json", coco)
    test_geojson.geotiff(tmp_path / "scenes/a.tif")
    test_geojson.geojson(tmp_path / "FILE.geojson", [test_geojson.feature([test_geojson.box(0, 0, 9, 9)])])
    save(tmp_path / "predicted/a.png", np.ones((24, 32)))
    tiny = ["model.pretrained=false", "model.encoder=tu-test_resnet", "trainer.max_steps=1", "batch_size=2"]
    stand_ins = [
        ["dataset.root=roboflow", "model.path=roboflow_predicted"],
        ["dataset.root=labelme"],
        ["dataset.root=coco", *tiny, "logger=none"],
        ["dataset.images=scenes", "model.path=predicted"],
    ]
    for number in range(3):
        save(tmp_path / f"roboflow_predicted/test{number}_jpg.rf.0a.png", PREDICTED)
    documented = commands(CHECKOUT / "docs/datasets.md", "Exports of labelling tools")
    for number, (command, own) in enumerate(zip(documented, stand_ins, strict=True)):
        given = [word for word in command if not word.endswith("=DIR")]
        run(*given, *own, "num_workers=0", "examples=0", f"output_dir={number}").ok()
    assert results_of("0")["metrics"]["miou"] == pytest.approx(0.80556, abs=1e-5)
    assert list(results_of("2")["per_class"]) == ["background", "road"]
