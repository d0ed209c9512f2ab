import tracemalloc

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulated_runs import instance_records, protocol, semantic_records
from segharness.scores.intervals import intervals
from segharness.scores.jackknife import BLOCKS
from segharness.scores.semantic import mean_over_images
from segharness.scores.user_metrics import Summarised
from segharness.tasks.scoring import summarise


def scores_of(records, rules, **options):
    return summarise(records, rules, **options).scores


def by_rescoring(records, rules, units, read):
    """The textbook jackknife, which scores each subset from its records."""
    subsets = [[r for r, own in zip(records, units, strict=True) if own != unit] for unit in set(units)]
    whole, *left = (read(scores_of(subset, rules, with_intervals=False)) for subset in [records, *subsets])
    n = len(left)
    margin = stats.t.ppf(0.975, n - 1) * np.sqrt((n - 1) / n * np.sum((left - np.mean(left)) ** 2))
    return pytest.approx([max(whole - margin, 0), min(whole + margin, 1)], abs=1e-10)


def ends(entry):
    return [entry["low"], entry["high"]]


@pytest.mark.parametrize(("task", "key"), [("semantic", "miou"), ("instance", "f1"), ("instance", "ap")])
def test_intervals_equal_rescoring_without_each_image_or_site(task, key):
    (records,) = (semantic_records if task == "semantic" else instance_records)(3, 15, 4, sites=3)
    rules = protocol(task, 4, "site")
    scores = scores_of(records, rules)

    def read(own):
        return own["metrics"][key]

    assert ends(scores["intervals"][key]) == by_rescoring(records, rules, range(15), read)
    assert ends(scores["group_intervals"][key]) == by_rescoring(records, rules, [i % 3 for i in range(15)], read)
    assert ends(scores["slices"]["site"]["site1"]["intervals"][key]) == by_rescoring(
        records[1::3], rules, range(5), read
    )


def test_the_interval_of_a_mean_is_students():
    values = np.random.default_rng(0).uniform(0.3, 0.7, 12)
    found = intervals([mean_over_images("mean", values)], np.ones(12, bool)).ends["mean"]
    assert found == pytest.approx(stats.t.interval(0.95, 11, values.mean(), stats.sem(values)))


def test_intervals_are_clipped_to_the_range_but_not_a_users_count():
    values, everything = np.array([0, 0, 0, 0, 1.0]), np.ones(5, bool)
    assert intervals([mean_over_images("m", values)], everything).ends["m"][0] == 0
    assert intervals([mean_over_images("m", 1 - values)], everything).ends["m"][1] == 1
    low, high = intervals([mean_over_images("m", values + 40)], everything).ends["m"]
    assert 39 < low < 40.2 < high


def test_too_few_images_get_no_interval_and_a_reason():
    scores = scores_of(semantic_records(0, 4, 3)[0], protocol("semantic", 3))
    assert ends(scores["intervals"]["miou"]) == [None, None]
    assert "at least 5 images" in scores["intervals"]["miou"]["reason"]
    assert scores["per_class"]["class 0"]["intervals"] == {}


def test_one_group_gets_no_group_interval():
    scores = scores_of(semantic_records(0, 8, 3, sites=1)[0], protocol("semantic", 3, "site"))
    assert scores["intervals"]["miou"]["low"] is not None
    assert "one group" in scores["group_intervals"]["miou"]["reason"]


def test_a_rare_class_is_flagged_and_only_its_own_images_give_it_freedom():
    extra = {0: [[1, 1, 50], [1, 0, 50], [2, 2, 9]], 1: [[1, 1, 52], [1, 0, 48]]}
    records = [{"id": str(i), "tags": {}, "confusion": [[0, 0, 100], *extra.get(i, [])]} for i in range(20)]
    common, in_two, in_one, absent = scores_of(records, protocol("semantic", 4))["per_class"].values()
    assert [own["few_images"] for own in (common, in_two, in_one, absent)] == [False, True, True, False]
    margin = stats.t.ppf(0.975, 1) * np.sqrt(19 / 20 * 2 * 0.01**2)
    assert ends(in_two["intervals"]["iou"]) == pytest.approx([0.51 - margin, 0.51 + margin])
    assert np.isnan(in_one["intervals"]["iou"]["low"])


def test_a_score_that_is_not_pooled_is_read_a_bounded_number_of_times():
    sizes = []

    def summarise_parts(parts):
        sizes.append(len(parts))
        return {"median": np.median(parts)}

    found = intervals([Summarised(np.linspace(0, 1, 1000), summarise_parts)], np.ones(1000, bool))
    assert sizes == [1000] + [1000 - 1000 // BLOCKS] * BLOCKS
    assert found.overall(["median"])["median"]["method"] == f"jackknife over 1000 images in {BLOCKS} blocks"


def test_memory_is_linear_in_the_images():
    statistic = mean_over_images("mean", np.linspace(0, 1, 20_000))
    intervals([statistic], np.arange(20_000) < 5)
    tracemalloc.start()
    intervals([statistic], np.ones(20_000, bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * statistic.counts.nbytes
