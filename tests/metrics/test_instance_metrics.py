"""`InstanceMetrics` in a loop of the user's own."""

import pytest
import torch
from pycocotools import mask as coco_mask

import segharness
from segharness import CocoData, InstanceMetrics, LabelSpace, UserError
from tests.helpers import evaluate
from tests.scenes import TWELVE, coco, entry, paint, random_scenes, reference, saved, square, write

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SIZE = (120, 130)


def as_dictionary(entries, image_id, first_label=0):
    """An image's annotations or results, as torchvision has them."""
    entries = [entry for entry in entries if entry["image_id"] == image_id]
    masks = torch.zeros(len(entries), *SIZE, dtype=torch.bool)
    for mask, annotation in zip(masks, entries, strict=True):
        mask.copy_(torch.from_numpy(coco_mask.decode(annotation["segmentation"])))
    return {
        "masks": masks,
        "labels": torch.tensor([entry["category_id"] - 1 + first_label for entry in entries]),
        "scores": torch.tensor([entry.get("score", 1) for entry in entries], dtype=torch.float64),
        "iscrowd": torch.tensor([entry.get("iscrowd", 0) for entry in entries]),
    }


@pytest.mark.parametrize("seed", range(4))
def test_dictionaries_score_as_pycocotools_does(seed):
    content, results = random_scenes(seed)
    for annotation in content["annotations"]:
        annotation["area"] = float(coco_mask.area(annotation["segmentation"]))
    first_label = seed % 2
    options = {"classes": LabelSpace.of("abcd", values=[1, 2, 3, 4]), "encoding": "values"}
    metric = InstanceMetrics(**(options if first_label else {"classes": list("abcd")}), max_detections=100, box_ap=True)
    ids = [image["id"] for image in content["images"]]
    for batch in (ids[:4], ids[4:], ids[:1]):
        preds, target = (
            [as_dictionary(entries, image_id, first_label) for image_id in batch]
            for entries in (results, content["annotations"])
        )
        metric.update(preds, target, batch)
    scores = {key: value.nan_to_num(-1).item() for key, value in metric.compute().items()}
    assert [scores[key] for key in TWELVE] == pytest.approx(reference(content, results).stats)
    assert scores["box_ap"] == pytest.approx(reference(content, results, "bbox").stats[0])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"score_threshold": 0.3}, {"class_agnostic": True}], ids=str)
def test_a_dataset_s_batches_give_the_run_of_the_command(tmp_path, options):
    content, results = random_scenes(1)
    overrides = [f"metrics.{key}={value}" for key, value in options.items()]
    expected = evaluate(tmp_path / "run", *saved(tmp_path, content, results), *overrides)
    for image in content["images"]:
        paint(tmp_path / image["file_name"], [], size=SIZE)
    data = CocoData(tmp_path / "annotations.json", tmp_path).configure_loaders(batch_size=4)
    from_batches, from_dictionaries = (InstanceMetrics(data.labels, encoding="indices", **options) for _ in range(2))
    for batch in data.test_dataloader():
        preds = [as_dictionary(results, sample.image_id) for sample in batch]
        from_batches.update(preds, batch)
        target = [as_dictionary(content["annotations"], sample.image_id) for sample in batch]
        from_dictionaries.update(preds, target, [sample.id for sample in batch])
    run = from_batches.to_run(output_dir=tmp_path / "mine")
    assert list(from_batches.compute()) == list(expected["metrics"])
    for key in ("metrics", "intervals", "per_class", "counts"):
        assert run.results[key] == expected[key]
    assert run.results["protocol"]["object_size"] == expected["protocol"]["object_size"] == "file"
    assert (tmp_path / "mine/report.html").is_file()
    for mine in (run, from_dictionaries.to_run()):
        assert segharness.compare(tmp_path / "run", mine).as_dict()["comparisons"][0]["delta"] == 0


def test_a_training_batch_is_scored_against_torchvision_s_soft_masks(tmp_path):
    objects = [square(2, 4), square(20, 10, side=8)]
    paint(tmp_path / "bed1.png", objects)
    split = {"annotations": write(tmp_path / "annotations.json", coco([*map(entry, objects)]))}
    data = CocoData(root=tmp_path, train=split, val=split)
    (batch,) = data.train_dataloader()
    _, (target,) = data.as_tensors(batch)
    prediction = {key: values[:1] for key, values in target.items()} | {"scores": torch.tensor([0.9])}
    prediction["masks"] = 0.4 + 0.2 * prediction["masks"][:, None]
    for truth in (batch, [target]):
        assert InstanceMetrics(data.labels.names, key="f1")([prediction], truth).item() == pytest.approx(2 / 3)


ONE = {"masks": torch.ones(1, 4, 4, dtype=torch.bool), "labels": torch.tensor([0]), "scores": torch.tensor([0.9])}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"labels": torch.tensor([1])}, "subtract 1"),
        ({"labels": torch.tensor([0.5])}, "whole numbers"),
        ({"scores": torch.tensor([0.9, 0.8])}, "1 mask, but scores"),
        ({"scores": torch.tensor([torch.nan])}, "NaN"),
        ({"scores": None}, "has no scores"),
        ({"masks": torch.full((1, 4, 4), -3.0)}, "masks > 0"),
        ({"masks": torch.ones(1, 2, 2)}, "never resized"),
        ({"masks": torch.ones(4, 4)}, r"\(N, H, W\)"),
    ],
)
def test_bad_detections_are_refused(changes, words):
    prediction = {key: values for key, values in (ONE | changes).items() if values is not None}
    with pytest.raises(UserError, match=words):
        InstanceMetrics(["cap"]).update([prediction], [ONE])


def test_labels_that_could_be_category_ids_need_an_encoding():
    with pytest.raises(UserError, match="Say which"):
        InstanceMetrics(LabelSpace.of(["cap", "stem"], values=[1, 2])).update([ONE], [ONE])


def test_before_any_sample_every_score_is_undefined():
    metric = InstanceMetrics(["cap"], box_ap=True)
    metric.update([], [])
    undefined = metric.compute()
    assert all(value.isnan() for value in undefined.values())
    assert list(undefined) == list(metric([ONE], [ONE]))
