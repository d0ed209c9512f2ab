"""The sparse statistics against plain ones, which hold every class of every image."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

from benchmarks.simulated_runs import TASKS, protocol, spread_over
from segharness.scores import average_precision, class_cells, permutation
from segharness.scores.average_precision import RECALLS, AveragePrecision, Ranking
from segharness.scores.class_cells import ClassCells, Entries
from segharness.scores.class_pooled import AlongLastAxis, ClassPooled
from segharness.scores.intervals import intervals
from segharness.scores.jackknife import bounds
from segharness.scores.matching import IGNORED, TRUE_POSITIVE
from segharness.scores.paired import Paired
from segharness.scores.ranking import by_class_and_score
from segharness.scores.statistic import Pooled
from segharness.tasks.scoring import build_scoring

IMAGES = 40


def simulated(task, images, classes, skills=(0,)):
    models = TASKS[task][0](0, images, 6, skills, sites=4)
    spread_over(models, 6, classes)
    rules = protocol(task, classes, group="site")
    rules["labels"]["exclude_from_mean"] = ["class 1"] if task == "semantic" else []
    return models, rules


def plain(statistic: ClassPooled) -> Pooled:
    every_class = AlongLastAxis(np.arange(statistic.counts.classes))
    return Pooled(statistic.counts.dense(), partial(statistic.read, over=every_class))


def assert_same(scores, expected):
    assert list(scores) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, rtol=0, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("classes", [6, 200])
def test_sparse_counts_give_the_intervals_and_tests_of_dense_ones(task, classes, monkeypatch):
    for module in (class_cells, permutation):
        monkeypatch.setattr(module, "DENSE_CELLS", IMAGES * 100)
    models, rules = simulated(task, IMAGES, classes, skills=(0, 0.3, 0.1, 0.2))
    sparse = [build_scoring(records, rules).statistics[0] for records in models]
    dense = list(map(plain, sparse))
    chosen = np.random.default_rng(0).random((4, IMAGES)) < [[0], [0.1], [0.5], [1]]
    assert_same(sparse[0].scores(chosen), dense[0].scores(chosen))
    fast, slow = (Paired([(runs[0], runs[1]), (runs[2], runs[3])]) for runs in (sparse, dense))
    for members in chosen[2:]:
        for units in (None, np.arange(members.sum()) % 3):
            assert_same(intervals(sparse[:1], members, units).ends, intervals(dense[:1], members, units).ends)
            assert_same(*(bounds(paired.leave_out(members, units), lowest=-1) for paired in (fast, slow)))
        assert_same(fast.p_values(members, 99), slow.p_values(members, 99))
    headline, sites = "miou" if task == "semantic" else "f1", np.arange(IMAGES) % 4
    assert fast.within_groups(headline, sites) == pytest.approx(slow.within_groups(headline, sites))


def test_detections_are_ranked_as_by_a_stable_sort():
    label, score, tie_break = np.random.default_rng(0).integers(0, [[3], [4], [3]], (3, 500)) * [[40_000], [1], [200]]
    score = (score - 1) / 3
    assert by_class_and_score(label, score, tie_break).tolist() == np.lexsort((tie_break, -score, label)).tolist()


def plain_curve(outcomes, objects):
    """COCO's interpolated precision, from the outcomes by falling score."""
    hits = np.cumsum(outcomes[outcomes != IGNORED] == TRUE_POSITIVE)
    precision = hits / np.arange(1, len(hits) + 1)
    return [precision[hits / objects >= level].max(initial=0) if objects else np.nan for level in RECALLS]


@pytest.mark.parametrize("seed", range(3))
def test_ap_from_the_peaks_is_that_of_the_whole_curves(seed, monkeypatch):
    monkeypatch.setattr(average_precision, "_CHUNK_CELLS", 10**seed * 20)
    random, images, classes = np.random.default_rng(seed), 8, 5
    # Class 3 has no detections, and class 4 no objects. With 100 objects, class 0 meets each recall level exactly.
    label = np.repeat([0, 1, 2, 4], [100, 40 + 300 * (seed % 2), 1, 3])
    image = random.integers(images, size=len(label))
    outcomes = random.choice(3, (2, len(label)), p=[0.25, 0.65, 0.1]).astype(np.int8)
    outcomes[:, label == 4] = 0
    objects = ClassCells.summed(images, classes, [Entries(image, np.minimum(label, 3))])
    ranking = Ranking(image, label, -np.arange(len(label)), image, outcomes)
    statistic = AveragePrecision(ranking, objects, lambda ap: {"ap": ap})
    chosen = random.random((5, images)) < [[1], [0.8], [0.8], [0.3], [0]]
    expected = np.zeros((len(chosen), classes, len(outcomes), len(RECALLS)))
    for row, index, threshold in np.ndindex(expected.shape[:3]):
        kept = chosen[row, image] & (label == index)
        object_count = objects.dense()[chosen[row], 0, index].sum()
        expected[row, index, threshold] = plain_curve(outcomes[threshold, kept], object_count)
    np.testing.assert_array_equal(statistic.curves(), expected[0])
    np.testing.assert_allclose(statistic.scores(chosen)["ap"], expected.mean(axis=-1), rtol=0, atol=1e-14)


@pytest.mark.parametrize("task", TASKS)
def test_intervals_hold_no_number_for_every_image_and_class(task):
    images, classes = 5000, 500
    (records,), rules = simulated(task, 20, classes)
    intervals(build_scoring(records, rules).statistics[:1], np.ones(20, bool))  # Imports are not to be counted.
    statistics = build_scoring(records * (images // 20), rules).statistics
    tracemalloc.start()
    intervals(statistics[:2], np.ones(images, bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images * classes * 8
