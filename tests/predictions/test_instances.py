"""Instance predictions as other tools write them."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from segharness.data.formats.yolo_text import draw_rows, read_prediction_rows
from segharness.errors import UserError
from tests.helpers import evaluate, records_of, run, save

SIZE = (20, 40)
NAMES = ["cap", "stem", "gill"]
# Class, left, top, right and bottom. No object is of the last class. The stems are each other's COCO ids.
OBJECTS = {
    "1": [(0, 2, 2, 10, 10), (1, 20, 4, 30, 16)],
    "2": [(1, 4, 10, 14, 18), (0, 24, 2, 38, 8)],
    "bed": [(0, 10, 2, 18, 18)],
}
COCO_IDS = {"1": 2, "2": 1, "bed": 3}


def corners(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def row(label, *box, confidence=None):
    numbers = [label, *(np.reshape(corners(*box), (4, 2)) / SIZE[::-1]).ravel(), confidence]
    return " ".join(f"{number:g}" for number in numbers if number is not None) + "\n"


def painted(objects):
    ids = np.zeros(SIZE, np.uint8)
    for number, (_, left, top, right, bottom) in enumerate(objects, start=1):
        ids[top:bottom, left:right] = 7 * number
    return ids


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def ultralytics_results(order=(1, 2, 3), with_file_name=True):
    """As its validator writes them: a numeric stem becomes a number, and categories count from 1."""
    entries = []
    for stem, objects in OBJECTS.items():
        for each in objects:
            rle = coco_mask.encode(np.asfortranarray(painted([each]) // 7))
            entry = {"image_id": int(stem) if stem.isnumeric() else stem, "category_id": order[each[0]], "score": 0.9}
            entry["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
            entries.append(entry | ({"file_name": f"{stem}.png"} if with_file_name else {}))
    return entries


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("beds")
    write(root / "data.yaml", f"names: {NAMES}\ntest: images\n")
    images, annotations = [], []
    for stem, objects in OBJECTS.items():
        save(root / f"images/{stem}.png", np.zeros(SIZE))
        save(root / f"ids/{stem}.png", painted(objects))
        write(root / f"labels/{stem}.txt", "".join(row(*each) for each in objects))
        images.append({"id": COCO_IDS[stem], "file_name": f"{stem}.png", "height": SIZE[0], "width": SIZE[1]})
        for label, *box in objects:
            annotations.append({"image_id": COCO_IDS[stem], "category_id": label + 1, "segmentation": [corners(*box)]})
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES, start=1)]
    write(root / "coco.json", {"images": images, "annotations": annotations, "categories": categories})
    return root


def job(root, dataset, path):
    place = {"yolo": ("root", "."), "coco": ("annotations", "coco.json"), "instance_masks": ("masks", "ids")}[dataset]
    data = [f"dataset={dataset}", f"dataset.{place[0]}={root / place[1]}"]
    return [*data, "model=predictions", f"model.path={path}", "num_workers=0", "examples=0"]


def refused(tmp_path, overrides, *words):
    run("evaluate", *overrides, f"output_dir={tmp_path / 'refused'}").refused(*words)


def warning(results, code):
    return dict(zip(results["warning_codes"], results["warnings"], strict=True)).get(code, "")


def test_categories_that_count_from_1_draw_a_hint_whose_key_settles_it(root, tmp_path):
    write(tmp_path / "val/predictions.json", ultralytics_results())
    overrides = job(root, "yolo", tmp_path / "val")
    shifted = evaluate(tmp_path / "shifted", *overrides)
    assert shifted["metrics"]["f1"] == 0
    assert "stem as cap, gill as stem" in warning(shifted, "class_numbering")
    assert "add model.encoding=plus_one" in warning(shifted, "class_numbering")
    settled = evaluate(tmp_path / "settled", *overrides, "model.encoding=plus_one")
    assert settled["metrics"]["f1"] == 1
    assert not warning(settled, "class_numbering")
    assert settled["protocol"]["inference"] == {"mode": "saved", "encoding": "plus_one"}


def test_an_unknown_category_names_the_encodings_that_fit(root, tmp_path):
    overrides = job(root, "yolo", write(tmp_path / "a.json", ultralytics_results(order=(1, 3))))
    refused(tmp_path, overrides, "entry 1 has the unknown category_id 3", "would fit model.encoding=plus_one.")
    refused(tmp_path, [*overrides, "model.encoding=[1,3]"], "3 different whole numbers")
    assert evaluate(tmp_path / "run", *overrides, "model.encoding=[1,3,2]")["metrics"]["f1"] == 1


def test_the_file_name_decides_over_a_stem_that_is_another_images_id(root, tmp_path):
    results = evaluate(tmp_path / "run", *job(root, "coco", write(tmp_path / "a.json", ultralytics_results((2, 1)))))
    assert "of 5 objects that they outline, 0 get the right class, and 5 would" in warning(results, "class_numbering")
    assert "model.class_map" in warning(results, "class_numbering")
    overrides = job(root, "coco", write(tmp_path / "json.txt", ultralytics_results()))
    assert evaluate(tmp_path / "right", *overrides)["metrics"]["f1"] == 1


def test_a_stem_alone_finds_its_image_and_an_unknown_file_is_named(root, tmp_path):
    entries = [ultralytics_results(with_file_name=False)[-1], ultralytics_results()[0]]
    entries[1] |= {"image_id": 2, "file_name": "002.jpg"}
    results = evaluate(tmp_path / "run", *job(root, "coco", write(tmp_path / "a.json", entries)))
    assert (results["metrics"]["precision"], results["metrics"]["recall"]) == (1, 0.4)
    assert "002.jpg" in warning(results, "unpaired_files")


def test_a_file_name_that_two_images_have_is_refused(root, tmp_path):
    content = json.loads((root / "coco.json").read_text())
    for image, name in zip(content["images"], ["a/1.png", "b/1.png"], strict=False):
        image["file_name"] = name
    write(tmp_path / "coco.json", content)
    refused(tmp_path, job(tmp_path, "coco", write(tmp_path / "a.json", ultralytics_results())), "could be a/1, b/1")


def test_yolo_text_is_scored_with_its_confidences(root, tmp_path):
    first, second = OBJECTS["1"]
    save(tmp_path / "predict/1.png", np.zeros(SIZE))
    write(tmp_path / "predict/labels/1.txt", row(*first, confidence=0.9) + row(*second, confidence=0.3) + "0 0.2\n")
    write(tmp_path / "predict/labels/2.TXT", row(*OBJECTS["2"][0], confidence=0.8) + row(0, 0, 0, 4, 4, confidence=0.7))
    for dataset in ("yolo", "coco"):
        results = evaluate(tmp_path / dataset, *job(root, dataset, tmp_path / "predict"))
        assert (results["metrics"]["precision"], results["metrics"]["recall"]) == (2 / 3, 2 / 5)
        detections = records_of(tmp_path / dataset)[0]["matches"]["detections"]
        assert (detections["score"], detections["area"]) == ([0.9, 0.3, 0.2], [64, 120, 0])
        assert "bed" in warning(results, "images_without_results")
        assert bool(warning(results, "classes_by_position")) == (dataset == "coco")


def test_doubtful_yolo_text_draws_warnings(root, tmp_path):
    write(tmp_path / "text/1.txt", row(*OBJECTS["1"][0]) * 2)
    results = evaluate(tmp_path / "run", *job(root, "yolo", tmp_path / "text"))
    assert "save_conf=True" in warning(results, "no_confidence")
    assert "1.txt" in warning(results, "repeated_detections")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("1", "0 0.15 0.3 0.2 0.4 0.9\n", ["holds boxes", "metrics.box_ap=true"]),
        ("1", row(3, 2, 2, 9, 9, confidence=0.5), ["1.txt, line 1 has the unknown class 3", "plus_one"]),
        ("1", row(0, 2, 2, 9, 9, confidence=0.5) + row(0, 2, 2, 9, 9), ["line 2 has no confidence"]),
        ("1", "0 0.1 0.1 0.5 0.1 0.5 0.5 0.9 1\n", ["track ids"]),
        ("1", "0 0.1 0.1 0.5 0.1 0.5 0.5 1\n0 0.6 0.6 0.9 0.6 0.9 0.9 2\n", ["track ids"]),
        ("other", row(0, 2, 2, 9, 9), ["no prediction for 3 of 3", "other.txt"]),
    ],
)
def test_yolo_text_that_cannot_be_scored_is_refused(root, tmp_path, name, text, words):
    write(tmp_path / f"text/{name}.txt", text)
    refused(tmp_path, job(root, "yolo", tmp_path / "text"), *words)


@pytest.mark.parametrize("text", ["0 2 2 9 2 9 9 0.5", "cap 0 0 1 0 1 1 0.5", "0 0,1 0,1 0,5 0,1 0,5 0,5 0,9"])
def test_a_row_in_pixels_or_words_is_refused(text):
    with pytest.raises(UserError, match=r"a\.txt, line 2"):
        read_prediction_rows(f"\n{text}", "a.txt")


def test_rows_are_drawn_as_pycocotools_draws_them():
    random = np.random.default_rng(0)
    polygons = [random.random(2 * random.integers(3, 9)) for _ in range(20)]
    rows = read_prediction_rows("\n".join(f"0 {' '.join(map(str, each))} 0.5" for each in polygons), "a.txt")
    in_pixels = [(each.reshape(-1, 2) * SIZE[::-1]).ravel().tolist() for each in polygons]
    expected = coco_mask.decode(coco_mask.frPyObjects(in_pixels, *SIZE)).transpose(2, 0, 1)
    assert np.array_equal(draw_rows(rows, SIZE, "a.txt").masks().numpy(), expected)
    box = read_prediction_rows("0 0.15 0.3 0.2 0.4 0.9", "a.txt")
    assert [draw_rows(box, SIZE, "a.txt", boxes).areas().item() for boxes in (True, False)] == [64, 0]


def test_id_masks_are_scored(root, tmp_path):
    save(tmp_path / "ids/1.png", painted(OBJECTS["1"]).astype(int) * 300, np.uint16)
    np.save(tmp_path / "ids/2.npy", painted([*OBJECTS["2"], (0, 0, 0, 4, 4)]))
    save(tmp_path / "ids/bed.png", np.zeros(SIZE))
    results = evaluate(tmp_path / "run", *job(root, "instance_masks", tmp_path / "ids"), "model.encoding=indices")
    assert (results["metrics"]["precision"], results["metrics"]["recall"]) == (0.8, 0.8)
    assert warning(results, "no_confidence")
    assert "model.encoding" in warning(results, "no_effect")
    several_classes = job(root, "coco", tmp_path / "ids")
    refused(tmp_path, several_classes, "name no class", "metrics.class_agnostic=true")
    stems = evaluate(tmp_path / "stems", *several_classes, "model.class_map={object:stem}")
    assert stems["metrics"]["recall"] == 0.4


def test_binary_id_masks_name_the_models_key(root, tmp_path):
    for stem, objects in OBJECTS.items():
        save(tmp_path / f"ids/{stem}.png", np.where(painted(objects), 0, 255))
    overrides = [*job(root, "instance_masks", tmp_path / "ids"), "model.background=255"]
    refused(tmp_path, overrides, "model.binary=components")
    assert evaluate(tmp_path / "run", *overrides, "model.binary=components")["metrics"]["f1"] == 1
