import numpy as np
import pytest
from scipy import stats

from benchmarks.simulated_runs import instance_records, protocol, semantic_records
from segharness.scores.jackknife import bounds, t_quantile
from segharness.scores.paired import Paired, holm
from segharness.scores.seeds import Spread, welch_interval
from segharness.scores.semantic import mean_over_images
from segharness.scores.user_metrics import Summarised
from segharness.tasks.scoring import build_scoring


def scipy_p(statistic, first, second):
    return stats.permutation_test((first, second), statistic, permutation_type="samples", n_resamples=np.inf).pvalue


@pytest.mark.parametrize("pooled", [True, False])
def test_means_get_the_paired_t_interval_and_scipys_exact_p(pooled):
    first, second = np.random.default_rng(0).uniform(0.3, 0.6, (2, 9)) + np.array([[0], [0.08]])
    pair = [
        mean_over_images("m", v) if pooled else Summarised(v, lambda own: {"m": np.mean(own)}) for v in (first, second)
    ]
    paired, everything = Paired([tuple(pair)]), np.ones(9, bool)
    expected = stats.ttest_rel(second, first).confidence_interval()
    assert bounds(paired.leave_out(everything), lowest=-1)["m"] == pytest.approx(tuple(expected))
    assert paired.p_values(everything, 999)["m"] == pytest.approx(scipy_p(lambda a, b: np.mean(b - a), first, second))


def test_the_p_of_a_slices_miou_equals_rescoring_every_swap():
    rules, (first, second) = protocol("semantic", 3), semantic_records(2, 12, 3, (0, 0.3))
    records, members = first + second, np.arange(12) % 2 == 0

    def miou(indices):
        own = build_scoring([records[int(i)] for i in indices], rules).statistics[0]
        return own.scores(np.ones((1, len(indices)), bool))["miou"][0]

    paired = Paired([tuple(build_scoring(own, rules).statistics[0] for own in (first, second))])
    expected = scipy_p(lambda a, b: miou(b) - miou(a), np.flatnonzero(members), np.flatnonzero(members) + 12)
    assert paired.p_values(members, 999)["miou"] == pytest.approx(expected)


def test_drawn_swaps_come_close_to_the_exact_p():
    first, second = np.random.default_rng(1).random((2, 16))
    paired = Paired([(mean_over_images("m", first), mean_over_images("m", second))])
    exact, drawn = (paired.p_values(np.ones(16, bool), draws)["m"] for draws in (2**15, 4999))
    assert drawn == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_adding_up_the_swaps_of_ap_comes_close_to_rescoring_each(seed):
    rules = protocol("instance", 3)
    first, second = (build_scoring(own, rules).statistics[1] for own in instance_records(seed, 10, 3, (0, 0.4)))
    swaps = (np.arange(2**10)[:, None] >> np.arange(10) & 1).astype(bool)
    joined = first.joined(second)
    deltas = np.abs(joined.scores(np.hstack([swaps, ~swaps]))["ap"] - joined.scores(np.hstack([~swaps, swaps]))["ap"])
    found = Paired([(first, second)]).p_values(np.ones(10, bool), 999)["ap"]
    assert found == pytest.approx(np.mean(deltas >= deltas[0] - 1e-12), abs=0.1)


def test_critical_values_are_scipys():
    degrees = np.array([0, np.nan, 1, 1.3, 2, 2.5, 9, 19, 100, 1999, 10**5, 10**7])
    np.testing.assert_allclose(t_quantile(degrees), stats.t.ppf(0.975, degrees), rtol=1e-8)


def test_holm_steps_down_and_skips_what_was_not_tested():
    assert holm([0.01, 0.04, np.nan, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.04, 0.09, np.nan, 0.09, 0.025, 0.9], nan_ok=True
    )
    assert holm([0.6, 0.7]).tolist() == [1, 1]


def test_the_interval_over_seeds_is_welchs():
    first, second = [0.50, 0.52, 0.47], [0.55, 0.61, 0.53, 0.6]
    expected = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert welch_interval(Spread.of(first), Spread.of(second)) == pytest.approx(tuple(expected))
    assert np.isnan(welch_interval(Spread.of([0.5]), Spread.of(second))).all()
