import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from segharness.data.coco import CocoData
from segharness.errors import UserError
from segharness.inference.categories import match_classes
from segharness.inference.channels import LabelMismatch
from segharness.inference.instance import read_output
from segharness.labels import LabelSpace
from segharness.results.examples import load_examples
from segharness.tasks.instance.task import InstanceTask
from segharness.tasks.scoring import summarise
from tests.helpers import evaluate, records_of, results_of, run
from tests.models.tiny import save_mask2former, save_segformer
from tests.scenes import coco, entry, exactly, grid, paint, painter, predictions, reference, rle, saved, square, write

TWO = ["cap", "stem"]


@pytest.fixture(scope="module")
def beds(tmp_path_factory):
    """Five painted images, in which the detector shifts, misses and invents objects. Also its finished run."""
    root, rng, annotations = tmp_path_factory.mktemp("beds"), np.random.default_rng(0), []
    for image in range(1, 6):
        masks = grid(0 if image == 3 else 9, side=10, step=16)
        labels = rng.integers(0, 2, len(masks)).tolist()
        annotations += [entry(m, image, n + 1, area=100) for m, n in zip(masks[1:], labels[1:], strict=True)]
        found = [np.roll(mask, rng.integers(0, 6), axis=1) for mask in masks[:-1]]
        paint(root / f"bed{image}.png", found, labels, rng.integers(60, 255, len(found)).tolist())
    content = coco(annotations, range(1, 6), TWO)
    data = ["dataset=coco", f"dataset.annotations={write(root / 'annotations.json', content)}"]
    live = [*data, *painter(root, TWO), "metrics.box_ap=true", "save_predictions=true"]
    evaluate(root / "run", *live)
    return root, content, data, live


@pytest.mark.slow
def test_a_live_model_scores_as_its_saved_predictions_do_and_pycocotools_reads_them(beds, tmp_path):
    root, content, data, _ = beds
    live, file = results_of(root / "run"), root / "run" / "predictions" / "results.json"
    again = evaluate(tmp_path, *data, *predictions(file), "metrics.box_ap=true")
    assert 0 < live["metrics"]["f1"] < 1
    assert [again[key] for key in ("metrics", "per_class", "review")] == [
        live[key] for key in ("metrics", "per_class", "review")
    ]
    assert reference(content, json.loads(file.read_text())).stats[0] == pytest.approx(live["metrics"]["ap"])
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("name", ["maskrcnn_small", "mask2former"])
def test_the_shipped_models_score_as_their_saved_predictions_do(beds, tmp_path, name):
    if name == "mask2former":
        model = [f"model.weights={save_mask2former(tmp_path / 'weights', TWO)}"]
    else:
        sizes = ["model.min_size=64", "model.max_size=64", "model.proposals=20", "model.max_detections=20"]
        model = ["model.allow_untrained=true", "model.pretrained=false", "model.encoder=resnet10t", *sizes]
    data = [*beds[2], "dataset.limit=2", "metrics.iou_threshold=0.01", "metrics.score_threshold=0"]
    evaluate(tmp_path / "live", *data, f"model={name}", *model, "save_predictions=true", "num_workers=0", "examples=1")
    evaluate(tmp_path / "saved", *data, *predictions(tmp_path / "live" / "predictions"))
    live, again = ([record["matches"] for record in records_of(tmp_path / own)] for own in ("live", "saved"))
    assert live == again
    assert live[0]["overlaps"]["pixels"]


def test_predictions_are_saved_for_images_without_labels(beds, tmp_path):
    root, content, *_ = beds
    bare = write(tmp_path / "bare.json", {key: content[key] for key in ("images", "categories")})
    data = ["dataset=coco", f"dataset.annotations={bare}", f"dataset.root={root}", *painter(tmp_path, TWO)]
    assert evaluate(tmp_path / "run", *data, "save_predictions=true")["metrics"] == {}
    file = "run/predictions/results.json"
    assert (tmp_path / file).read_text() == (root / file).read_text()


def test_rescoring_imports_no_torch():
    code = "import sys, segharness.cli.rescore, segharness.analysis.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_two_processes_give_the_same_scores_and_predictions(beds, tmp_path, forked_ranks):
    root, *_, live = beds
    assert evaluate(tmp_path, *live, "trainer.devices=2", "batch_size=2")["provenance"]["devices"]["processes"] == 2
    assert results_of(tmp_path)["metrics"] == results_of(root / "run")["metrics"]
    assert (tmp_path / "predictions/results.json").read_text() == (root / "run/predictions/results.json").read_text()


def test_a_stopped_run_resumes_with_all_its_predictions(beds, tmp_path, monkeypatch):
    root, *_, live = beds
    save = InstanceTask.save_prediction

    def stop_at_the_fourth(self, folder, scored):
        if scored.sample.id == "bed4":
            raise UserError("The disk is full.")
        save(self, folder, scored)

    with monkeypatch.context() as patch:
        patch.setattr(InstanceTask, "save_prediction", stop_at_the_fourth)
        run("evaluate", *live, f"output_dir={tmp_path}").refused("disk is full")
    assert evaluate(tmp_path, *live, "resume=true")["metrics"] == results_of(root / "run")["metrics"]
    assert (tmp_path / "predictions/results.json").read_text() == (root / "run/predictions/results.json").read_text()


def test_examples_hold_id_maps_and_crops_of_unlabelled_detections(beds):
    folder = beds[0] / "run" / "examples"
    examples = load_examples(folder)
    first = examples[0]
    truth = np.array(Image.open(folder / first["files"]["truth"]))
    assert np.bincount(truth.ravel())[1:].tolist() == [100] * len(first["truth_status"])
    assert first["truth_status"].count("found") == first["prediction_status"].count("correct")
    crops = [example for example in examples if example["rank"] == "review"]
    assert len(crops) == results_of(folder.parent)["review"]["total"] > 0
    assert np.array(Image.open(folder / crops[0]["files"]["prediction"])).sum() == 100


@pytest.mark.parametrize(
    "rules",
    [
        ["metrics.score_threshold=0.8", "metrics.iou_threshold=0.7"],
        ["metrics.max_detections=2", "metrics.class_agnostic=true"],
    ],
)
def test_rescoring_equals_evaluating_with_those_rules(beds, tmp_path, rules):
    root, *_, live = beds
    run("rescore", root / "run", *rules, f"output_dir={tmp_path / 'rescored'}").ok()
    rescored, direct = results_of(tmp_path / "rescored"), evaluate(tmp_path / "direct", *live, *rules)
    assert rescored["metrics"] != results_of(root / "run")["metrics"]
    for key in ("metrics", "per_class", "intervals", "protocol", "review", "warnings"):
        assert rescored[key] == direct[key], key
    assert (tmp_path / "rescored" / "report.html").is_file()
    old, new = (
        {e["id"]: e for e in load_examples(tmp_path / n / "examples") if e["rank"] != "review"}
        for n in ("rescored", "direct")
    )
    assert [old[key]["prediction_status"] for key in old] == [new[key]["prediction_status"] for key in old] != []


def test_rescore_refuses_what_records_cannot_give(beds, tmp_path):
    source = beds[0] / "run"
    run("rescore", source, "model=unet").refused("cannot set model")
    run("rescore", source, "metrics.score_threshold=50").refused("from 0 to 1")
    run("rescore", source, "metrics.score_threshold=0.3", f"output_dir={source}").refused("never overwritten")
    run("rescore", source, "metrics.class_agnostic=true", "metrics.box_ap=false", f"output_dir={tmp_path}").ok()
    run("rescore", tmp_path, "metrics.class_agnostic=false").refused("ignored classes")
    run("rescore", tmp_path, "metrics.box_ap=true").refused("lack the labels' boxes")


def test_an_unused_parent_category_is_not_a_class(tmp_path):
    content = coco([entry(mask, category=n + 1) for n, mask in enumerate(grid(2))], categories=TWO)
    content["categories"] = [{"id": 0, "name": "fungi", "supercategory": "none"}] + [
        {**own, "supercategory": "fungi"} for own in content["categories"]
    ]
    paint(tmp_path / "bed1.png", grid(2), labels=[0, 1])
    by_index = [{**own, "category_id": own["category_id"] - 1} for own in exactly(content)]
    from_file = saved(tmp_path, content, by_index)
    results = evaluate(tmp_path / "live", *from_file[:2], *painter(tmp_path, TWO))
    assert (list(results["per_class"]), results["metrics"]["ap"]) == (TWO, 1)
    run("evaluate", *from_file, f"output_dir={tmp_path / 'no'}").refused("entry 0", "category_id 0", "model.class_map")
    assert evaluate(tmp_path / "table", *from_file, "model.class_map={0:cap,1:stem}")["metrics"]["ap"] == 1


@pytest.mark.parametrize(
    ("outputs", "options", "expected"),
    [
        (["Stem", "CAP"], {}, [1, 0]),
        ([None, None], {}, [0, 1]),
        (["stem"], {}, [1]),
        (["car", "cap", "stem"], {}, [None, 0, 1]),
        (["hat", "stem", "cap"], {"class_map": {"hat": "cap", "cap": None}}, [0, 1, None]),
        ([None, None, None], {"class_map": {"2": "cap"}}, [None, None, 0]),
        (["car", "stem"], {"agnostic": True}, [0, 1]),
    ],
)
def test_classes_map_by_name_or_by_a_table(outputs, options, expected):
    assert match_classes(outputs, LabelSpace.of(TWO), **options) == expected


def test_classes_that_do_not_fit_are_refused():
    labels = LabelSpace.of(TWO)
    for outputs in (["cap", "stalk"], [None], ["car"]):
        with pytest.raises(LabelMismatch, match="class_agnostic"):
            match_classes(outputs, labels)
    for table, words in [({"hat": "caps"}, "Did you mean cap"), ({"hut": "cap"}, "does not have")]:
        with pytest.raises(UserError, match=words):
            match_classes(["hat"], labels, table)


def test_detections_of_an_unscored_class_are_dropped(tmp_path):
    paint(tmp_path / "bed1.png", grid(3), labels=[1, 0, 1])
    data = saved(tmp_path, coco(map(entry, grid(3)[::2])))[:2]
    results = evaluate(tmp_path / "run", *data, *painter(tmp_path, ["car", "cap"]))
    assert results["metrics"]["f1"] == 1
    assert "car" in results["warnings"][0]


def test_a_large_live_scene_leaves_a_small_record_and_no_float_masks(tmp_path):

    size, largest = (1024, 1024), [0]
    masks = grid(100, side=8, step=100, size=size)
    data = CocoData(write(tmp_path / "annotations.json", coco(map(entry, masks), size=size)))
    found = {"boxes": torch.zeros(100, 4), "labels": torch.zeros(100), "scores": torch.ones(100)}
    found["masks"], task = torch.from_numpy(np.stack(masks)), InstanceTask(data, {})

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            if isinstance(result, torch.Tensor) and result.data_ptr() != found["masks"].data_ptr():
                largest.append(result.nbytes)
            return result

    with Watch():
        sample = data.load(data.split().items[0])
        part = task.metrics()[0].record(sample, read_output(found, sample, [0]))
    protocol = {"task": "instance", **task.describe(None), "metrics": {}}
    assert summarise([{"id": "bed", "tags": {}, "matches": part}], protocol).scores["metrics"]["ap"] == 1
    assert len(json.dumps(part)) < 2**14
    assert 0 < max(largest) < 2**20


def test_an_empty_results_list_scores_zero(tmp_path):
    results = evaluate(tmp_path / "run", *saved(tmp_path, coco([entry(square(0, 0))]), []), "examples=1")
    assert [results["metrics"][key] for key in ("ap", "ar", "f1", "precision", "recall")] == [0] * 5
    assert results["counts"]["missed"] == 1
    assert results["protocol"]["metrics"]["max_detections"] is None
    assert records_of(tmp_path / "run")[0]["matches"]["objects"]["area"] == [16]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"image_id": 9}, "unknown image_id 9"),
        ({"category_id": 9}, "unknown category_id 9"),
        ({"segmentation": rle(np.ones((32, 64), bool))}, "32 x 64, but its image is 64 x 64"),
        ({"score": float("nan")}, "score nan"),
        ({"segmentation": None, "bbox": [0, 0, 4, 4]}, "metrics.box_ap=true"),
    ],
)
def test_a_faulty_result_is_named(tmp_path, fault, words):
    content = coco(map(entry, grid(2)))
    good, bad = exactly(content)
    overrides = saved(tmp_path, content, [good, bad | fault])
    run("evaluate", *overrides, f"output_dir={tmp_path / 'run'}").refused("found.json: entry 1", words)
    assert not (tmp_path / "run" / "results.json").exists()


def test_truncated_results_are_refused_with_the_place(tmp_path):
    overrides = saved(tmp_path, coco(map(entry, grid(2))))
    (tmp_path / "found.json").write_text((tmp_path / "found.json").read_text()[:-20])
    run("evaluate", *overrides, f"output_dir={tmp_path / 'run'}").refused("found.json", "entry 1", "cut short")


@pytest.mark.parametrize(("fault", "words"), [("logits", "instance model"), ("nan", "NaN"), ("float", "boolean masks")])
def test_a_model_that_breaks_the_contract_is_refused(beds, tmp_path, fault, words):
    run("evaluate", *beds[2], *painter(tmp_path, TWO, fault), f"output_dir={tmp_path / 'run'}").refused(words)


def test_semantic_models_and_protocols_are_refused(beds, tmp_path):
    live = [*beds[3], f"output_dir={tmp_path}"]
    semantic = ["model=segformer", f"model.weights={save_segformer(tmp_path / 'weights', ['cap'])}"]
    run("evaluate", *beds[2], *semantic, f"output_dir={tmp_path / 'run'}").refused("is a semantic model")
    run("evaluate", *live, "inference=resized", "inference.size=[32,32]").refused("whole images or tiles")
    run("evaluate", *live, "inference=tiled", "inference.scales=[1,2]").refused("whole images or tiles")
    run("evaluate", *live, "inference.flip=true").refused("whole images")


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
def test_a_true_precision_changes_the_model_and_not_the_labels(beds, tmp_path, precision):
    root, *_, live = beds
    results = evaluate(tmp_path, *live, f"trainer.precision={precision}", "examples=0")
    assert results["protocol"]["precision"] == precision
    assert results["provenance"]["ground_truth_hash"] == results_of(root / "run")["provenance"]["ground_truth_hash"]
    if precision == "64-true":
        assert results["metrics"]["f1"] == results_of(root / "run")["metrics"]["f1"]
