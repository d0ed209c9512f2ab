import json

import numpy as np
import pytest

from segharness.data.coco import CocoData
from segharness.data.rle_masks import RleMasks
from segharness.errors import UserError
from segharness.metrics import matches
from segharness.scores import instance
from segharness.scores.summary import all_scores
from segharness.tasks.instance.tables import findings
from segharness.tasks.scoring import summarise
from tests.scenes import (
    TWELVE,
    coco,
    entry,
    exactly,
    grid,
    random_scenes,
    records_for,
    reference,
    saved,
    score,
    square,
    summary_of,
    write,
)

REAL = {
    "coco100": ("annotations.json", "results_segm.json"),
    "oyster_mushrooms": ("annotations.json", "results.json"),
    "powder": ("annotations.json", "results.json"),
    "roboflow_buildings": ("test/_annotations.coco.json", "results.json"),
}


def pick(summary, keys):
    return [-1 if summary["metrics"][key] is None else summary["metrics"][key] for key in keys]


def without_boxes(results):
    return [{key: value for key, value in own.items() if key != "bbox"} for own in results]


@pytest.mark.parametrize("name", REAL)
def test_real_results_score_as_the_reference_does(shared_data, name):
    expected = json.loads((shared_data / "expected.json").read_text())
    files = [shared_data / name / file for file in REAL[name]]
    assert pick(summary_of(*files), expected[name]) == pytest.approx(list(expected[name].values()), abs=1e-8)
    if twelve := expected.get(f"{name}/coco_figures_at_cap_100"):
        assert pick(summary_of(*files, max_detections=100), TWELVE) == pytest.approx(twelve, abs=1e-8)


def test_perfect_masks_on_crowded_powder_score_one(shared_data, tmp_path):
    annotations = shared_data / "powder" / "annotations.json"
    results = write(tmp_path / "found.json", exactly(json.loads(annotations.read_text())))
    assert pick(summary_of(annotations, results), ["f1", "ap", "ar", "matched_iou", "instance_miou"]) == [1] * 5


def test_boxes_alone_give_pycocotools_box_ap(shared_data):
    files = [shared_data / "coco100" / name for name in ("annotations.json", "results_bbox.json")]
    stats = reference(*(json.loads(file.read_text()) for file in files), "bbox").stats
    ours = pick(summary_of(*files, box_ap=True), ["box_ap", "box_ap50", "box_ap75", "box_ar"])
    assert ours == pytest.approx(stats[[0, 1, 2, 8]], abs=1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_random_scenes_agree_with_pycocotools(tmp_path, seed):
    content, results = random_scenes(seed)
    ours = score(tmp_path, content, results, box_ap=True)
    theirs = reference(content, without_boxes(results))
    assert pick(ours, TWELVE) == pytest.approx(theirs.stats, abs=1e-12)
    assert ours["metrics"]["box_ap"] == pytest.approx(reference(content, results, "bbox").stats[0], abs=1e-12)
    by_class = theirs.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert [-1 if own["ap"] is None else own["ap"] for own in ours["per_class"].values()] == pytest.approx(by_class)

    rules = {"score_threshold": seed % 4 / 5, "iou_threshold": [0.1, 0.5, 0.8][seed % 3], "max_detections": 2 + seed}
    theirs = reference(
        content, without_boxes(results), caps=[1, 1, 2 + seed], iouThrs=np.array([rules["iou_threshold"]])
    )
    images = [own for own in theirs.evalImgs if own and own["aRng"] == [0, 1e10]]
    counted = [(np.array(own["dtScores"]) >= rules["score_threshold"]) & ~own["dtIgnore"][0] for own in images]
    right = sum((own["dtMatches"][0][where] > 0).sum() for own, where in zip(images, counted, strict=True))
    counts = score(tmp_path, content, results, **rules)["counts"]
    assert (counts["true_positives"], counts["detections"]) == (right, sum(where.sum() for where in counted))


def test_any_choice_of_images_scores_as_those_images_alone(tmp_path):
    saved(tmp_path, *random_scenes(3, images=10))
    records, protocol = records_for(CocoData(tmp_path / "annotations.json"), tmp_path / "found.json")
    chosen = np.vstack([np.random.default_rng(0).random((8, 10)) < 0.5, np.eye(10, dtype=bool)])
    whole = instance.score(records, protocol)
    together = all_scores(whole, chosen)
    for number, row in enumerate(chosen):
        chosen_records = [record for record, kept in zip(records, row, strict=True) if kept]
        for key, alone in all_scores(
            instance.score(chosen_records, protocol), np.ones((1, len(chosen_records)), bool)
        ).items():
            np.testing.assert_allclose(together[key][number], alone[0], atol=1e-12, err_msg=key)
    # An image swapped for its twin in a joined run changes nothing, even where scores tie.
    swapped = np.hstack([chosen, ~chosen])
    for statistic in whole.statistics:
        for key, values in statistic.joined(statistic).scores(swapped).items():
            expected = statistic.scores(np.ones_like(chosen))[key]
            np.testing.assert_allclose(values, expected, atol=1e-12, err_msg=key)


def test_annotation_id_zero_is_a_match_like_any_other(tmp_path):
    assert pick(score(tmp_path, coco(map(entry, grid(2)), first_id=0)), ["ap", "ar", "f1"]) == [1, 1, 1]


def test_a_cap_under_scores_a_crowded_scene_and_says_so(tmp_path):
    content = coco(map(entry, grid(160, side=2, step=4)))
    capped = score(tmp_path, content, max_detections=100)
    assert pick(capped, ["ap", "ar"]) == pytest.approx([63 / 101, 0.625])
    assert "drops 60 detections" in capped["warnings"][0]
    raised = score(tmp_path, content, max_detections=300)
    assert (pick(raised, ["ap", "ar"]), raised["warnings"]) == ([1, 1], [])


@pytest.mark.parametrize("boxes", [{}, {"bbox": [20, 20, 40, 40]}])
def test_detections_are_sized_by_their_masks(tmp_path, boxes):
    diagonal = np.eye(64, dtype=bool) & square(20, 20, 40)
    results = [entry(diagonal, score=0.9, **boxes), entry(square(0, 0), score=0.8)]
    assert score(tmp_path, coco([entry(square(0, 0))]), results)["metrics"]["ap_small"] == 0.5


def test_saved_results_are_never_decoded_and_overlaps_are_found_once_an_image(tmp_path, monkeypatch):
    calls, overlaps = [], matches.overlaps
    monkeypatch.setattr(matches, "overlaps", lambda *runs: calls.append(1) or overlaps(*runs))
    monkeypatch.delattr(RleMasks, "masks")
    content = coco([entry(mask, image) for image in range(50) for mask in grid(20)], range(50))
    assert score(tmp_path, content)["metrics"]["ap"] == 1
    assert len(calls) == 50


def test_false_positives_are_told_apart_and_unlabelled_ones_are_listed(tmp_path):
    objects = [entry(square(10 * n, 0, 8)) for n in range(4)] + [entry(square(0, 40, 20), iscrowd=1)]
    results = [
        entry(square(40, 40, 8), score=0.99),
        entry(square(37, 7, 8), score=0.95),  # grazes the fourth object by one pixel
        entry(square(0, 0, 8), score=0.9),
        entry(square(0, 0, 7), score=0.8),
        entry(square(10, 0, 4), score=0.8),
        entry(square(20, 0, 8), category=2, score=0.8),
        entry(square(2, 42), score=0.8),
        entry(square(50, 20), score=0.4),
        entry(square(30, 0, 8), score=0.3),
    ]
    ours = score(tmp_path, coco(objects, categories=["cap", "stem"]), results)
    assert ours["false_positives"] == {"duplicate": 1, "poor_outline": 1, "wrong_class": 1, "no_label": 2}
    assert pick(ours, ["f1", "f1_ignoring_unlabelled"]) == pytest.approx([2 / 10, 2 / 8])
    assert (
        ours["metrics"]["ap_ignoring_unlabelled"]
        == score(tmp_path, coco(objects, categories="ab"), results[2:])["metrics"]["ap"]
    )
    assert ours["review"]["total"] == 2
    assert ours["review"]["detections"][0] == {
        "id": "bed1",
        "detection": 0,
        "class": "cap",
        "score": 0.99,
        "box": [40, 40, 8, 8],
    }
    assert ours["count_error"] == {"mean_absolute": 2, "mean": 2, "relative": 0.5, "per_image": {"bed1": [4, 6]}}
    curve = ours["f1_curve"]
    assert [curve["f1"][n] for n in (30, 31, 50, 100)] == pytest.approx([4 / 12, 2 / 11, 2 / 10, 0], abs=1e-6)
    assert (curve["best"]["threshold"], curve["best"]["f1"]) == (0.3, 4 / 12)


def test_a_cautious_model_is_named_and_its_misses_are_placed(tmp_path):
    content = coco([entry(square(0, 0, 40)), *(entry(mask, 2) for mask in grid(12))], images=[1, 2])
    ours = score(tmp_path, content, exactly(content)[:4])
    assert "cautious" in ours["warnings"][0]
    assert [own["recall"] for own in ours["by_size"].values()] == [0.25, 1, None]
    assert {name: own["recall"] for name, own in ours["by_density"].items()} == {"0 to 9": 1, "10 to 49": 0.25}


def test_a_density_that_holds_every_image_has_the_interval_of_the_whole(tmp_path):
    content = coco([entry(mask, image) for image in range(12) for mask in grid(1 + image % 5)], range(12))
    saved(tmp_path, content, exactly(content)[::2])
    scores = summarise(*records_for(CocoData(tmp_path / "annotations.json"), tmp_path / "found.json")).scores
    whole = scores["intervals"]["recall"]
    assert scores["by_density"]["0 to 9"]["intervals"]["recall"] == scores["by_size"]["small"]["intervals"]["recall"]
    assert scores["by_density"]["0 to 9"]["intervals"]["recall"] == whole
    assert whole["low"] < scores["metrics"]["recall"] < whole["high"]


def test_class_agnostic_scores_forgive_the_class(tmp_path):
    content = coco([entry(mask, category=1 + n) for n, mask in enumerate(grid(2))], categories=["cap", "stem"])
    results = [entry(mask, category=category, score=0.9) for mask, category in zip(grid(2), [2, 77], strict=True)]
    ours = score(tmp_path, content, results, class_agnostic=True)
    assert (ours["metrics"]["f1"], list(ours["per_class"])) == (1, ["object"])


def test_scores_in_percent_and_labels_without_objects_draw_warnings(tmp_path):
    ours = score(tmp_path, coco([]), [entry(square(0, 0), score=40)])
    assert (ours["metrics"]["f1"], ours["metrics"]["ap"]) == (0, None)
    assert ["No image has" in ours["warnings"][0], "not from 0 to 1" in ours["warnings"][1]] == [True, True]


def test_results_in_a_whole_coco_file_go_by_its_own_tables(tmp_path):
    first, second = grid(2)
    content = coco([entry(first), entry(second, image=2, category=2)], images=[1, 2], categories=["cap", "stem"])
    found = [entry(first, category=2, score=0.9), entry(second, image=2, score=0.9)]
    renumbered = coco(found, images=[1, 2], categories=["stem", "cap"])
    assert score(tmp_path, content, renumbered)["metrics"]["f1"] == 1
    renumbered["images"][0]["file_name"], renumbered["images"][1]["file_name"] = "bed2.png", "bed1.png"
    with pytest.raises(UserError, match=r"bed2\.png the id 1, but the dataset gives it 2"):
        score(tmp_path, content, renumbered)


@pytest.mark.parametrize(("false", "shown"), [(0.2, "0.312"), (0.31249, "0.312491")])
def test_the_printed_best_threshold_gives_the_best_f1(tmp_path, false, shown):
    first, second = grid(2)
    content, found = coco([entry(first)]), [entry(first, score=0.3124919), entry(second, score=false)]
    results = score(tmp_path, content, found)
    assert f"threshold of {shown}." in " ".join(findings({**results, "protocol": {"split": "test"}}))
    assert score(tmp_path, content, found, score_threshold=float(shown))["metrics"]["f1"] == 1


def test_a_heap_of_overlapping_objects_is_matched_as_pycocotools_does(tmp_path):
    random = np.random.default_rng(0)
    truths, found = ([square(*corner, side=40) for corner in random.integers(8, size=(90, 2))] for _ in range(2))
    content = coco([entry(mask, area=1600) for mask in truths])
    results = [entry(mask, score=float(confidence)) for mask, confidence in zip(found, random.random(90), strict=True)]
    metrics = score(tmp_path, content, results)["metrics"]
    assert metrics["ap"] == pytest.approx(reference(content, results).stats[0])
