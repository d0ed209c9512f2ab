"""A quick version of benchmarks/coverage.py."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import simulate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("task", "keys", "trials"), [("semantic", ["miou"], 100), ("instance", ["f1", "ap"], 40)])
def test_intervals_cover_and_the_paired_test_raises_few_false_alarms(task, keys, trials):
    found = simulate(task, images=200, trials=trials, population=8000, draws=199)
    # So few trials cannot pin a rate down. The limits are what true rates of 90% and 7% keep to, 19 times out of 20.
    least_covered = stats.binom.ppf(0.05, trials, 0.9) / trials
    most_alarms = stats.binom.ppf(0.95, trials, 0.07) / trials
    for key in keys:
        assert found[key]["covered"] >= least_covered
        assert found[key]["false alarms"] <= most_alarms
        # Each happens half the time. Intervals of twice the width would give 81%, and a test without power 0%.
        low, high = np.array(stats.binom.interval(0.99, trials, 0.5)) / trials
        assert low <= found[key]["covered by the middle third"] <= high
        assert low <= found[key]["p under a half"] <= high
