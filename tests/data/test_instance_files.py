"""COCO, YOLO and id-mask files, as tools and people really write them."""

import contextlib
import copy
import json
import random

import numpy as np
import pytest
from PIL import Image

from segharness.data.coco import CocoData
from segharness.data.instance_masks import InstanceMasks
from segharness.data.yolo import YoloData
from segharness.errors import UserError
from segharness.limits import adjusted_limits
from tests.helpers import evaluate, run, save
from tests.scenes import coco, entry, exactly, grid, paint, predictions, saved, score, square, summary_of, write

POLYGON = "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5"
TRIANGLE = {"image_id": 1, "category_id": 2, "segmentation": [[20, 20, 40, 20, 40, 40]], "bbox": [20, 20, 20, 20]}
CLEAN = coco([entry(square(0, 0), area=16), {**TRIANGLE, "area": 200}], images=[1, 2], categories=["cap", "pied é"])


def contents(data, split=None):
    """Each image's objects, as (class, area)."""
    samples = [data.load(item) for item in data.split(split).items]
    return [
        [(data.labels.names[c], int(m.sum())) for c, m in zip(s.truth.labels, s.truth.masks(), strict=True)]
        for s in samples
    ]


def changed(key, change):
    content = copy.deepcopy(CLEAN)
    content[key] = [change(own) for own in content[key]]
    return content


def without(*keys):
    return changed("annotations", lambda own: {key: value for key, value in own.items() if key not in keys})


def named(pattern):
    return changed("images", lambda own: own | {"file_name": pattern.format(own["file_name"])})


COCO_VARIANTS = {
    "byte-order mark and CRLF": ("\ufeff\n" + json.dumps(CLEAN, indent=1) + "\n\n").replace("\n", "\r\n").encode(),
    "UTF-16": json.dumps(CLEAN, ensure_ascii=False).encode("utf-16"),
    "Windows-1252": json.dumps(CLEAN, ensure_ascii=False).encode("cp1252"),
    "ids as strings": changed(
        "annotations", lambda own: own | {"image_id": "1", "category_id": str(own["category_id"])}
    ),
    "sizes as text": changed("images", lambda own: own | {"id": str(own["id"]), "height": "64", "width": 64.0}),
    "no sizes": changed("images", lambda own: own | {"height": None, "width": None}),
    "no optional keys": without("id", "area", "bbox", "iscrowd"),
    "iscrowd as a boolean": changed("annotations", lambda own: own | {"iscrowd": False}),
    "CVAT": changed("categories", lambda own: own | {"supercategory": ""}),
    "own supercategory": changed("categories", lambda own: own | {"supercategory": own["name"]}),
    "decomposed accents": changed("categories", lambda own: own | {"name": own["name"].replace("é", "e\u0301")}),
    "backslashes": named("images\\{}"),
    "a Windows path": named("C:\\Users\\me\\{}"),
    "Label Studio": named("../../label-studio/media/upload/1/{}"),
}


@pytest.mark.parametrize("variant", COCO_VARIANTS)
def test_ordinary_coco_files_read_as_the_clean_one(tmp_path, variant):
    for number in (1, 2):
        paint(tmp_path / "images" / f"bed{number}.png", [])
    content = COCO_VARIANTS[variant]
    (tmp_path / "a.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    data = CocoData(tmp_path / "a.json", tmp_path)
    assert contents(data) == [[("cap", 16), ("pied é", 190)], []]
    assert [item.image.name for item in data.split().items] == ["bed1.png", "bed2.png"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (changed("annotations", lambda own: own | {"image_id": 7}), r"annotations\[0\] has image_id 7"),
        (changed("annotations", lambda own: own | {"category_id": 7}), r"annotations\[0\] has category_id 7"),
        (changed("images", lambda own: own | {"id": 1}), "repeats the id 1"),
        (changed("categories", lambda own: own | {"name": "cap"}), "several categories named cap"),
        (changed("images", lambda own: own | {"height": 10**5, "width": 10**5}), "limits.pixels"),
        (without("segmentation"), "has no segmentation"),
        (exactly(CLEAN), "model.path"),
    ],
)
def test_a_faulty_coco_file_is_refused_at_its_entry(tmp_path, content, words):
    with pytest.raises(UserError, match=words):
        CocoData(write(tmp_path / "a.json", content)).split()


def test_an_image_of_the_same_name_in_another_folder_is_not_taken(tmp_path):
    paint(tmp_path / "val" / "bed1.png", [])
    assert CocoData(write(tmp_path / "a.json", named("train/{}")), tmp_path).split().items[0].image is None
    assert CocoData(write(tmp_path / "a.json", CLEAN), tmp_path).split().items[0].image.path.parent.name == "val"


def test_boxes_stand_in_for_masks_only_on_request(tmp_path):
    path = write(tmp_path / "a.json", coco([{**TRIANGLE, "segmentation": []}], categories="ab"))
    with pytest.raises(UserError, match=r"dataset\.boxes=true"):
        CocoData(path).split()
    assert contents(CocoData(path, boxes=True)) == [[("b", 400)]]


def test_a_file_of_crowds_alone_is_refused_until_they_are_called_objects(tmp_path):
    overrides = saved(tmp_path, coco(entry(mask, iscrowd=1) for mask in grid(2)))
    run("evaluate", *overrides, f"output_dir={tmp_path / 'no'}").refused("are crowds", "dataset.crowds=objects")
    assert evaluate(tmp_path / "run", *overrides, "dataset.crowds=objects")["metrics"]["ap"] == 1


@pytest.mark.parametrize(
    ("area", "sized_by", "size"), [(1100, "file", "medium"), (1600, "mask", "small"), (None, "mask", "small")]
)
def test_objects_are_sized_by_the_file_unless_it_gives_box_areas(tmp_path, area, sized_by, size):
    content = coco([entry(np.eye(64, dtype=bool) & square(0, 0, 40), bbox=[0, 0, 40, 40], area=area)])
    assert score(tmp_path, content)["metrics"][f"ap_{size}"] == 1
    data = CocoData(tmp_path / "annotations.json")
    assert data.scoring(data.split())["object_size"] == sized_by


def test_a_roboflow_export_needs_only_its_folder(shared_data):
    data = CocoData(root=shared_data / "roboflow_buildings")
    assert (data.labels.names, data.labels.values) == (("Building",), (1,))
    assert [item.image is not None for item in data.split().items] == [True] * 24
    assert data.scoring(data.split())["object_size"] == "mask"


def test_splits_that_number_their_categories_otherwise_are_joined_by_name(tmp_path):
    train = write(tmp_path / "train.json", coco([entry(square(0, 0), category=2)], categories=["stem", "cap"]))
    test = write(tmp_path / "test.json", coco([entry(square(0, 0))]))
    data = CocoData(train={"annotations": train}, val={"annotations": train}, test={"annotations": test})
    assert (data.labels.names, data.labels.values) == (("cap", "stem"), (1, 2))
    assert contents(data, "train") == contents(data, "test") == [[("cap", 16)]]


def test_results_may_cover_images_that_a_limit_leaves_out(tmp_path):
    overrides = saved(tmp_path, coco([entry(square(0, 0), image) for image in (1, 2)], images=[1, 2]))
    results = evaluate(tmp_path / "run", *overrides, "dataset.limit=1")
    assert (results["num_samples"], results["metrics"]["f1"]) == (1, 1)


def test_annotations_land_on_the_image_as_its_exif_tag_turns_it(tmp_path):
    pixels, exif = np.zeros((16, 32, 3), np.uint8), Image.Exif()
    pixels[:, :16], exif[0x0112] = 255, 6
    Image.fromarray(pixels).save(tmp_path / "bed1.jpg", exif=exif)

    def load(size):
        content = coco([{"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 16, 0, 16, 16, 0, 16]]}], size=size)
        content["images"][0]["file_name"] = "bed1.jpg"
        data = CocoData(write(tmp_path / "a.json", content))
        return data.load(data.split().items[0])

    sample = load((32, 16))
    assert sample.image.shape == (3, 32, 16)
    assert (sample.image[0][sample.truth.masks()[0]] > 240).sum() == 256
    with pytest.raises(UserError, match=r"bed1\.jpg is 32 x 16, but .* are 16 x 32"):
        load((16, 32))


@pytest.mark.parametrize(
    ("limits", "file"),
    [
        ({"instances": 2}, "found"),
        ({"instances": 1}, "annotations"),
        ({"json_depth": 3}, "annotations"),
        ({"text_bytes": 99}, "annotations"),
    ],
)
def test_limits_refuse_a_file_by_name(tmp_path, limits, file):
    content = coco(map(entry, grid(2)))
    with adjusted_limits(limits), pytest.raises(UserError, match=rf"{file}\.json.*limits\.{next(iter(limits))}"):
        score(tmp_path, content, exactly(content) * 2)


def yolo(root, rows, description="names: [cap, no]\ntest: test/images", folder="test/{}", file="data.yaml", **options):
    save(root / folder.format("images") / "a.png", np.zeros((10, 10, 3)))
    (root / folder.format("labels")).mkdir(parents=True, exist_ok=True)
    (root / folder.format("labels") / "a.txt").write_bytes(rows.encode())
    (root / file).write_bytes(description.encode())
    return YoloData(str(root), **options)


def test_a_yolo_box_row_is_refused_unless_boxes_are_allowed(tmp_path):
    rows = f"{POLYGON}\n0 0.7 0.7 0.2 0.2\n"
    with pytest.raises(UserError, match=r"a\.txt, line 2 is a box"):
        contents(yolo(tmp_path, rows))
    assert contents(yolo(tmp_path, rows, boxes=True)) == [[("cap", 16), ("cap", 4)]]


@pytest.mark.parametrize(
    "layout",
    [
        {"description": "\ufeffnames:\r\n  0: cap\r\n  1: no\r\n\r\ntest: ../test/images\r\nval:\r\n"},
        {"description": "path: /home/me/beds\nnames: [cap, 'no']\ntest: [images\\test]", "folder": "{}/test"},
        {"description": "path: .\nnames: [cap, no]\ntest: test.txt", "folder": "{}/test"},
        {"description": "cap\nno\n", "folder": "{}", "file": "classes.txt"},
    ],
    ids=["Roboflow", "Ultralytics", "CVAT", "Label Studio"],
)
def test_ordinary_yolo_exports_read_alike(tmp_path, layout):
    (tmp_path / "test.txt").write_text("data/images/test/a.png\n")
    rows = f"\ufeff{POLYGON} \r\n\r\n1.0\t{POLYGON[2:].replace('0.1', '1e-1')}"
    assert contents(yolo(tmp_path, rows, **layout)) == [[("cap", 16), ("no", 16)]]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("2" + POLYGON[1:], "class 2"),
        (POLYGON + " 0.9", "9 numbers"),
        ("0 1 1 5 1 5 5", "outside 0 to 1"),
        (POLYGON.replace(".", ","), "not a row"),
    ],
)
def test_a_faulty_yolo_row_is_refused_by_its_line(tmp_path, row, words):
    with pytest.raises(UserError, match=f"line 3 .*{words}"):
        contents(yolo(tmp_path, f"{POLYGON}\n\n{row}"))


def test_yolo_results_name_images_by_stem_and_an_image_without_labels_is_empty(tmp_path):
    yolo(tmp_path / "beds", POLYGON)
    save(tmp_path / "beds/test/images/007.png", np.zeros((10, 10, 3)))
    results = [entry(square(1, 1, size=(10, 10)), image, 0, score=0.9) for image in ("a", 7)]
    found = predictions(write(tmp_path / "found.json", results))
    results = evaluate(tmp_path / "run", "dataset=yolo", f"dataset.root={tmp_path}", *found)
    assert (results["metrics"]["precision"], results["metrics"]["recall"]) == (0.5, 1)
    assert "no label file" in results["warnings"][0]


def test_a_real_yolo_export_is_read_whole(shared_data):
    root = shared_data / "yolo_leaves"
    objects = [own for image in contents(YoloData(str(root))) for own in image]
    assert len(objects) == sum(len(path.read_text().splitlines()) for path in root.glob("test/labels/*.txt"))
    assert all(area > 0 for _, area in objects)


def id_masks(root, picture, **options):
    picture.save(root / "a.png")
    return [area for _, area in contents(InstanceMasks(masks=str(root), **options))[0]]


def test_id_masks_hold_a_value_or_a_colour_for_each_object(tmp_path):
    ids = np.array([[0, 1, 2, 2], [3, 3, 2, 3], [0, 3, 0, 0]], np.uint8)
    colours = np.array([[0, 0, 0], [0, 0, 9], [0, 9, 0], [9, 0, 0]], np.uint8)
    palette = Image.fromarray(ids)
    palette.putpalette(colours.ravel().tolist())
    arrays = [ids, ids * np.uint16(300), colours[ids], np.dstack([ids] * 3)]
    for picture in [palette, *map(Image.fromarray, arrays)]:
        assert id_masks(tmp_path, picture) == [1, 3, 4]
    on_white = Image.fromarray(255 - colours[ids])
    with pytest.raises(UserError, match=r"dataset\.background"):
        id_masks(tmp_path, on_white)
    assert id_masks(tmp_path, on_white, background=[255, 255, 255]) == [4, 3, 1]


def test_a_white_background_is_not_taken_for_an_object(tmp_path):
    grey = Image.fromarray(np.array([[1, 1, 255, 255, 255, 2]], np.uint8))
    with pytest.raises(UserError, match=r"dataset\.background=255"):
        id_masks(tmp_path, grey)
    assert id_masks(tmp_path, grey, background=255) == [2, 1]
    assert id_masks(tmp_path, grey, background=-1) == [2, 1, 3]


def test_a_mask_that_separates_no_instances_is_refused(tmp_path):
    binary = Image.fromarray(np.any(grid(3), axis=0))
    with pytest.raises(UserError, match=r"a\.png does not separate its instances"):
        id_masks(tmp_path, binary)
    assert id_masks(tmp_path, binary, binary="components") == [16] * 3
    assert id_masks(tmp_path, binary, binary="one_object") == [48]
    assert id_masks(tmp_path, Image.fromarray(square(3, 3))) == [16]


JUNK = [
    None,
    True,
    -1,
    0,
    2,
    0.5,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    "1",
    "²",
    "\0",
    "\ud800",
    "../" * 99,
    [],
    [[]],
    [1],
    [[1, 2]],
    {},
    {"a": 1},
]


def mutated(value, rng):
    """One part, at a random depth, is dropped or replaced."""
    if isinstance(value, dict | list) and value and rng.random() < 0.88:
        value, key = copy.copy(value), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.12:
            del value[key]
        else:
            value[key] = mutated(value[key], rng)
        return value
    return garbled(value, rng) if isinstance(value, str) and rng.random() < 0.5 else rng.choice(JUNK)


def garbled(text, rng):
    place = rng.randrange(len(text) + 1)
    junk = rng.choice([*"0OPo-.e: \n\t[{&*!'\0é", "nan", "1e999", "/..", "x" * 300])
    return text[:place] + junk + text[place + rng.randrange(3) :]


@pytest.mark.slow
def test_damaged_coco_files_give_a_result_or_our_own_error(tmp_path):
    rng, outcomes = random.Random(0), []
    results = [{**own, "bbox": [0, 0, 4, 4]} for own in exactly(CLEAN)]
    for number in range(300):
        files = (mutated(CLEAN, rng), results) if number % 2 else (CLEAN, mutated(results, rng))
        with contextlib.suppress(UserError):
            summary = summary_of(
                write(tmp_path / "a.json", files[0]), write(tmp_path / "b.json", files[1]), box_ap=True
            )
            outcomes.append(summary["metrics"]["f1"])
    assert 30 < len(outcomes) < 270
    assert all(0 <= f1 <= 1 for f1 in outcomes)


@pytest.mark.slow
def test_damaged_yolo_files_give_a_result_or_our_own_error(tmp_path):
    rng, read = random.Random(0), 0
    rows, description = f"{POLYGON}\n{POLYGON}", "path: .\nnames: [cap, stem]\ntest: test/images\n"
    for number in range(200):
        files = (garbled(rows, rng), description) if number % 2 else (rows, garbled(description, rng))
        with contextlib.suppress(UserError):
            data = yolo(tmp_path, *files)
            read += len(contents(data))
    assert 10 < read < 190
