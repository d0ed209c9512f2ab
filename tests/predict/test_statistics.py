"""The corrected estimate, against a plain version and against the truth that it should cover."""

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from benchmarks.predict_coverage import pixel_amounts, study
from segharness.scores.prediction_powered import Amounts, correct


def per_image(values):
    values = np.asarray(values, float)[:, None]
    return Amounts(values, np.ones_like(values))


@pytest.mark.parametrize("seed", range(3))
def test_counts_equal_ppi_plus_plus_written_plainly(seed):
    random = np.random.default_rng(seed)
    truth = random.poisson(random.gamma(4, 8, 200)).astype(float)
    predicted, labelled = 1.3 * truth + random.normal(3, 4, 200), random.choice(200, 25, replace=False)

    def estimate(rows):
        weight = np.clip(stats.linregress(predicted[rows], truth[rows]).slope, 0, 1)
        return truth[rows].mean() + weight * (predicted.mean() - predicted[rows].mean())

    left_out = np.array([estimate(np.delete(labelled, position)) for position in range(25)])
    error = np.sqrt(24 / 25 * ((left_out - left_out.mean()) ** 2).sum() * (1 - 25 / 200))
    found = correct(per_image(predicted), per_image(truth[labelled]), labelled, counts_objects=True)
    assert [found.corrected.low[0], found.corrected.high[0]] == pytest.approx(
        stats.t.interval(0.95, 24, estimate(labelled), error)
    )
    alone = stats.t.interval(0.95, 24, truth[labelled].mean(), stats.sem(truth[labelled]) * np.sqrt(1 - 25 / 200))
    assert [found.labels_alone.low[0], found.labels_alone.high[0]] == pytest.approx(alone)


def test_a_useless_model_costs_nothing():
    random = np.random.default_rng(0)
    truth, noise = random.uniform(5, 9, (2, 300))
    for _ in range(50):
        labelled = random.choice(300, 20, replace=False)
        found = correct(per_image(noise), per_image(truth[labelled]), labelled, counts_objects=True)
        assert found.corrected.high - found.corrected.low <= found.labels_alone.high - found.labels_alone.low


def test_a_class_that_no_label_shows_is_flagged_and_not_called_absent():
    predicted, labelled = per_image([0] * 95 + [4] * 5), np.arange(20)
    found = correct(predicted, per_image([0] * 20), labelled, counts_objects=True)
    assert found.few_images[0]
    assert found.corrected.low[0] == found.corrected.value[0] == 0
    assert found.corrected.high[0] > predicted.pooled[0]


def test_counts_that_are_right_in_every_labelled_image_are_not_called_certain():
    truth = np.arange(500) % 7 + 1
    predicted = truth - (np.arange(500) >= 475)
    found = correct(per_image(predicted), per_image(truth[:40]), np.arange(40), counts_objects=True)
    assert found.corrected.value[0] == pytest.approx(predicted.mean())
    assert found.corrected.low[0] < truth.mean() < found.corrected.high[0] < truth.mean() + 0.05


def test_labels_for_every_image_are_exact():
    found = correct(per_image([5, 1]), per_image([2, 4]), np.arange(2), counts_objects=True)
    assert (found.corrected.low[0], found.corrected.high[0], found.few_images[0]) == (3, 3, False)


def test_intervals_cover_the_labelled_truth_for_espnet_on_camvid(shared_data):
    def counts(folder):
        masks = (np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png")))
        return pixel_amounts(np.array([np.bincount(mask.ravel(), minlength=12)[:11] for mask in masks]))

    found = study(counts(shared_data / "espnet/camvid_predictions"), counts(shared_data / "camvid/testannot"))
    sky, building, road, car, bicyclist = 0, 1, 3, 8, 10
    unflagged = found.flagged < 1
    assert unflagged.sum() == 9
    assert found.flagged[bicyclist] == 1
    assert found.coverage_if_unflagged[unflagged].min() >= 0.90
    assert found.coverage_if_unflagged[unflagged].mean() >= 0.93
    assert (found.half_width <= found.half_width_alone).all()
    assert (found.half_width < found.half_width_alone / 2)[[sky, building, road, car]].all()
