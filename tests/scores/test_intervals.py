import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from benchmarks.simulated_runs import instance_records, protocol, semantic_records
from segharness.scores.intervals import intervals
from segharness.scores.jackknife import BLOCKS
from segharness.scores.sample_warnings import neighbour_correlation, sample_warnings
from segharness.scores.semantic import mean_over_images
from segharness.scores.user_metrics import Summarised
from segharness.tasks.scoring import summarise
from tests.helpers import results_of, run


def scores_of(records, rules, **options):
    return summarise(records, rules, **options).scores


def by_rescoring(records, rules, units, read):
    """The textbook jackknife, which scores each subset from its records, around the score and the corrected score."""
    subsets = [[r for r, own in zip(records, units, strict=True) if own != unit] for unit in set(units)]
    whole, *left = (read(scores_of(subset, rules, with_intervals=False)) for subset in [records, *subsets])
    n = len(left)
    margin = 1.1 * stats.t.ppf(0.975, n - 1) * np.sqrt((n - 1) / n * np.sum((left - np.mean(left)) ** 2))
    lower, upper = sorted([whole, n * whole - (n - 1) * np.mean(left)])
    return pytest.approx([max(lower - margin, 0), min(upper + margin, 1)], abs=1e-10)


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


@pytest.mark.parametrize(("images", "allowance"), [(12, 1.1), (50, 1.1), (100, 1.05), (1000, 1.005)])
def test_the_interval_of_a_mean_is_students_with_an_allowance_that_fades(images, allowance):
    values = np.random.default_rng(0).uniform(0.3, 0.7, images)
    found = intervals([mean_over_images("mean", values)], np.ones(images, bool)).ends["mean"]
    assert found == pytest.approx(stats.t.interval(0.95, images - 1, values.mean(), allowance * stats.sem(values)))


def test_the_interval_stretches_towards_the_unbiased_score():
    """The variance divided by n is too low, and the jackknife's correction of it is the one divided by n - 1."""
    values = np.random.default_rng(0).uniform(0, 1, 40)
    low, high = intervals([Summarised(values, lambda parts: {"v": np.var(parts)})], np.ones(40, bool)).ends["v"]
    assert high - values.var(ddof=1) == pytest.approx(values.var() - low)


@pytest.mark.parametrize(("images", "warned"), [(4, False), (5, True), (49, True), (50, False)])
def test_a_run_says_when_its_images_are_too_few_for_its_intervals(images, warned):
    warnings = summarise(semantic_records(0, images, 3)[0], protocol("semantic", 3)).warnings
    assert any(warning.code == "small_sample" for warning in warnings) == warned


def test_the_correlation_of_neighbours_is_that_of_their_ranks():
    scores = np.random.default_rng(0).normal(size=500).cumsum().round()
    correlation, pairs = neighbour_correlation([np.nan, *scores])
    assert (correlation, pairs) == (pytest.approx(stats.spearmanr(scores[1:], scores[:-1])[0], abs=0.01), 499)
    assert neighbour_correlation([1.0] * 9) == neighbour_correlation([]) == (0, 0)


def test_independent_images_draw_no_warning_about_neighbours():
    random = np.random.default_rng(0)
    assert not any(sample_warnings(60, random.random(60), has_groups=False) for _ in range(300))


def test_frames_that_are_alike_draw_a_warning_and_clips_give_them_an_interval(tmp_path):
    truth = np.tile([0, 1], (10, 5))
    for frame, wrong_rows in enumerate(np.repeat([1, 5, 2, 8, 4], 6)):
        prediction = np.concatenate([1 - truth[:wrong_rows], truth[wrong_rows:]])
        for folder, mask in [("masks", truth), ("predictions", prediction)]:
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(mask.astype(np.uint8)).save(tmp_path / folder / f"frame{frame}.png")
    command = ["evaluate", "dataset=folder", f"dataset.masks={tmp_path}/masks", "dataset.classes=[a,b]"]
    command += ["model=predictions", f"model.path={tmp_path}/predictions"]
    run(*command, f"output_dir={tmp_path}/frames").ok()
    run(*command, f"output_dir={tmp_path}/clips", "dataset.clip_length=6").ok()
    frames, clips = results_of(tmp_path / "frames"), results_of(tmp_path / "clips")
    assert "similar_neighbours" in frames["warning_codes"]
    assert "similar_neighbours" not in clips["warning_codes"]
    assert list(clips["slices"]["6-frame clip"]) == [f"frame{first}" for first in range(0, 30, 6)]
    accuracy = 1 - np.array([1, 5, 2, 8, 4]) / 10
    expected = stats.t.interval(0.95, 4, accuracy.mean(), 1.1 * stats.sem(accuracy))
    assert ends(clips["group_intervals"]["pixel_accuracy"]) == pytest.approx(expected)
    run(*command, "dataset.clip_length=6", "dataset.group=site").refused("Give one of them")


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
    margin = 1.1 * stats.t.ppf(0.975, 1) * np.sqrt(19 / 20 * 2 * 0.01**2)
    assert ends(in_two["intervals"]["iou"]) == pytest.approx([0.51 - margin, 0.51 + margin])
    assert np.isnan(in_one["intervals"]["iou"]["low"])


def test_a_score_that_is_not_pooled_is_read_a_bounded_number_of_times():
    sizes = []

    def summarise_parts(parts):
        sizes.append(len(parts))
        return {"median": np.median(parts)}

    found = intervals([Summarised(np.linspace(0, 1, 1000), summarise_parts)], np.ones(1000, bool))
    assert sizes == [1000] + [1000 - 1000 // BLOCKS] * BLOCKS
    assert found.overall(["median"])["median"]["method"] == f"stretched jackknife over 1000 images in {BLOCKS} blocks"


def test_memory_is_linear_in_the_images():
    statistic = mean_over_images("mean", np.linspace(0, 1, 20_000))
    intervals([statistic], np.arange(20_000) < 5)
    tracemalloc.start()
    intervals([statistic], np.ones(20_000, bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * statistic.counts.nbytes
