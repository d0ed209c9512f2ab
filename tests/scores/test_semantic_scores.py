import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, confusion_matrix, jaccard_score

from segharness.data.coralscapes import LABELS, Coralscapes
from segharness.data.user_labels import user_labels
from segharness.files import to_json_types
from segharness.metrics import confusion
from segharness.metrics.confusion import sparse_cells
from segharness.scores.frequency import frequency_groups
from segharness.tasks.scoring import summarise


def count_pairs(truth, prediction, size):
    return confusion.count_pairs([truth], [prediction], size)[0]


def record(truth, prediction, labels, **tags):
    truth, prediction = (torch.from_numpy(labels.encode(np.uint8([m]), "a mask")) for m in (truth, prediction))
    return {"id": "", "tags": tags, "confusion": sparse_cells(count_pairs(truth, prediction, labels.void + 1))}


def summary(records, labels, **protocol):
    return summarise(
        records, {"task": "semantic", "labels": labels.describe(), "split": "test", "group": None, **protocol}
    )


def scores(truth, prediction, labels, **protocol):
    return to_json_types(summary([record(truth, prediction, labels)], labels, **protocol).scores)


def numbered(classes, **options):
    return user_labels([f"c{number}" for number in range(classes)], **options)


@pytest.mark.parametrize("classes", [40, 180, 182, 255])
def test_the_cell_index_of_8_bit_labels_does_not_wrap(classes):
    last = torch.tensor([classes - 1], dtype=torch.uint8)
    assert sparse_cells(count_pairs(last, last, classes)) == [[classes - 1, classes - 1, 1]]


@pytest.mark.parametrize("images", [20, 21])
def test_a_batch_is_counted_as_its_images_are(images):
    pairs = [torch.randint(40, (2, 3, 50 + image), dtype=torch.uint8) for image in range(images)]
    pairs[-1][:] = 39
    for matrix, (truth, prediction) in zip(confusion.count_pairs(*zip(*pairs, strict=True), 40), pairs, strict=True):
        assert matrix.tolist() == confusion_matrix(truth.flatten(), prediction.flatten(), labels=range(40)).tolist()


def test_counts_grow_past_two_to_the_24():
    zeros = torch.zeros(4097, 4097, dtype=torch.uint8)
    assert sparse_cells(count_pairs(zeros, zeros, 2)) == [[0, 0, 16_785_409]]


@pytest.mark.parametrize("preset", [16_777_216, 2_147_483_647])
def test_pooled_counts_stay_exact(preset):
    records = [{"id": "", "tags": {}, "confusion": [[0, 0, pixels]]} for pixels in (preset, 1)]
    saved = json.loads(json.dumps(to_json_types(summary(records, numbered(2)).scores)))
    assert saved["confusion"][0][0] == saved["per_class"]["c0"]["support"] == preset + 1
    assert saved["metrics"]["miou"] == 1


def test_deterministic_mode_counts_the_same_and_allocates_little():
    mask = (torch.arange(256 * 256) % 40).to(torch.uint8)
    torch.use_deterministic_algorithms(True)
    try:
        with torch.profiler.profile(profile_memory=True) as profile:
            counts = count_pairs(mask, mask, 40)
    finally:
        torch.use_deterministic_algorithms(False)
    assert counts.sum() == 65_536
    assert torch.equal(counts, count_pairs(mask, mask, 40))
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) <= 8 * mask.numel()


@pytest.mark.parametrize(
    ("prediction", "iou", "conventions"),
    [
        ([0, 1, 1, 1], [1 / 2, 2 / 3, None, None], [7 / 12, 19 / 24, 7 / 24]),
        ([1, 1, 0, 0], [0, 0, None, None], [0, 0.5, 0]),
    ],
)
def test_absent_classes_are_read_in_three_ways(prediction, iou, conventions):
    results = scores([0, 0, 1, 1], prediction, numbered(4))
    assert [own["iou"] for own in results["per_class"].values()] == pytest.approx(iou)
    keys = ["miou", "miou_absent_as_one", "miou_absent_as_zero"]
    assert [results["metrics"][key] for key in keys] == pytest.approx(conventions)
    assert results["absent_classes"] == ["c2", "c3"]


def test_predicting_the_ignored_value_is_a_miss_and_it_is_no_class():
    results = scores([0, 0, 1, 1, 2, 2], [1, 2, 1, 0, 2, 2], numbered(3, ignore=0))
    assert {name: (own["iou"], own["support"]) for name, own in results["per_class"].items()} == {
        "c1": (0.5, 2),
        "c2": (1, 2),
    }
    assert results["metrics"]["miou"] == 0.75


def test_the_worked_example_of_coralscapes():
    metrics = scores([0, 0, 1, 1, 1, 1, 2, 2], [5, 1, 1, 1, 0, 3, 2, 2], LABELS)["metrics"]
    assert (metrics["miou"], metrics["pixel_accuracy"]) == pytest.approx((0.5, 2 / 3))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(1, 6))
def test_pooled_sliced_and_per_image_scores_agree_with_scikit_learn(seed, classes, images):
    random, labels = np.random.default_rng(seed), numbered(classes, ignore=0)
    truth, predicted = random.integers(classes, size=(2, images, 12))
    truth[:, 0] = 1

    def reference(rows):
        scored = truth[rows] > 0
        pair = truth[rows][scored], predicted[rows][scored]
        return jaccard_score(*pair, labels=sorted({*pair[0], *pair[1]} - {0}), average="macro"), accuracy_score(*pair)

    records = [record(truth[i], predicted[i], labels, parity=str(i % 2)) for i in range(images)]
    results = summary(records, labels).scores
    for metrics, rows in [(results["metrics"], np.s_[:]), (results["slices"]["parity"]["0"]["metrics"], np.s_[::2])]:
        assert (metrics["miou"], metrics["pixel_accuracy"]) == pytest.approx(reference(rows))
    assert results["metrics"]["miou_per_image"] == pytest.approx(np.mean([reference([i])[0] for i in range(images)]))


def test_frequency_groups_are_thirds_with_the_remainder_in_the_middle():
    loveda = [35.79, 11.06, 5.27, 6.39, 5.22, 16.07, 20.20]
    assert frequency_groups(loveda) == {"head": [0, 6], "middle": [5, 1, 3], "tail": [2, 4]}
    assert frequency_groups([0, 1, 3, 2]) == {"head": [2], "middle": [3], "tail": [1, 0]}


def test_groups_follow_the_training_pixels_where_known_and_say_so():
    pair = [0, 0, 0, 1, 1, 2], [0, 0, 0, 1, 1, 1]
    scored, trained = scores(*pair, numbered(3)), scores(*pair, numbered(3), train_pixels=[1, 2, 3])
    assert (scored["frequency_groups"]["ranked_by"], scored["metrics"]["miou_tail"]) == ("scored split", 0)
    assert (trained["frequency_groups"]["ranked_by"], trained["metrics"]["miou_tail"]) == ("training split", 1)


def test_cover_leaves_out_what_is_not_benthic():
    live, bleached, sand, fish, background, dark = 22, 19, 5, 9, 13, 14
    truth = [live, live, bleached, sand, fish, background, background, dark, 0]
    prediction = [live, dark, live, sand, fish, live, background, dark, live]
    results = scores(truth, prediction, LABELS, **Coralscapes().scoring(None))
    assert results["cover"]["live"] == {"truth": 2 / 4, "predicted": 3 / 4, "difference": 1 / 4}
    expected = {"live_cover_error": 1 / 4, "bleached_cover_error": 1 / 4, "dead_cover_error": 0}
    expected |= {"background_as_coral": 1 / 2, "dark_as_coral": 0, "coral_as_dark": 1 / 3, "coral_as_background": 0}
    assert {key: results["metrics"][key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "hint"),
    [
        ([0, 1, 2, 3], "adding 1 to every predicted value would raise mIoU from 0.0 to 100.0"),
        ([3, 4, 1, 2], "value 1 as 3, 2 as 4, 3 as 1, 4 as 2"),
        ([1, 2, 3, 3], None),
        ([1, 1, 1, 1], None),
    ],
)
def test_a_relabelling_that_would_help_greatly_gets_a_hint(prediction, hint):
    labels = numbered(5, ignore=0)
    hints = [
        w.text
        for w in summary([record([1, 2, 3, 4], prediction, labels)], labels).warnings
        if w.code == "class_numbering"
    ]
    assert len(hints) == (hint is not None)
    assert hint is None or hint in hints[0]


@pytest.mark.parametrize(
    ("prediction", "hinted"),
    [([1] * 20, False), ([2] + [1] * 19, False), ([1] * 16 + [2, 2, 0, 0], True)],
    ids=["one class", "nearly one class", "renumbered"],
)
def test_a_relabelling_must_beat_the_commonest_class_everywhere(prediction, hinted):
    labels = numbered(3)
    warnings = summary([record([0] * 16 + [1, 1, 2, 2], prediction, labels)], labels).warnings
    assert ("class_numbering" in [warning.code for warning in warnings]) == hinted
