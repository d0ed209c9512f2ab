import numpy as np
import pytest
import torch
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric
from torch_fidelity.metric_kid import kid_features_to_metric
from torch_fidelity.metric_prc import calculate_precision_recall_full

from segharness.scores.distances import fid, kid_standard_error, kid_subsets, precision_recall, yardstick


def two_sets(first, second, dimensions, seed=0, shift=0.5):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(dimensions, dimensions)) / np.sqrt(dimensions)
    return rng.normal(shift, 1.1, (first, dimensions)) @ mixing, rng.normal(size=(second, dimensions)) @ mixing


@pytest.mark.parametrize("shape", [(2, 3, 1), (5, 7, 64), (200, 9, 32), (150, 120, 16), (33, 32, 32)])
def test_fid_equals_the_plain_formula_with_fewer_or_more_images_than_dimensions(shape):
    sets = two_sets(*shape[:2], max(shape[2], 2))
    statistics = [fid_features_to_statistics(torch.from_numpy(side)) for side in sets]
    expected = fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]
    assert fid(*sets) == pytest.approx(expected, rel=1e-6)
    assert fid(*sets[::-1]) == pytest.approx(expected, rel=1e-6)
    assert fid(sets[0], sets[0]) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("subsets", "size"), [(100, 20), (3, 5), (10, 12)])
def test_kid_draws_the_subsets_of_torch_fidelity(subsets, size):
    sets = two_sets(90, 20, 8)
    options = {"kid_subsets": subsets, "kid_subset_size": size, "verbose": False}
    expected = kid_features_to_metric(*map(torch.from_numpy, sets), **options)
    found = kid_subsets(*sets, subsets, size)
    assert [found.mean(), found.std()] == pytest.approx(list(expected.values()), rel=1e-9)


def test_precision_and_recall_equal_torch_fidelity():
    sets = two_sets(60, 45, 6)
    expected = calculate_precision_recall_full(*map(torch.from_numpy, sets))
    assert precision_recall(*sets) == pytest.approx(expected)
    assert 0 < expected[0] < 1


def test_the_standard_error_of_kid_is_the_jackknife_by_its_definition():
    def whole(x, y):
        def mean(a, b):
            values = (a @ b.T / a.shape[1] + 1) ** 3
            return values[~np.eye(len(a), dtype=bool)].mean() if a is b else values.mean()

        return mean(x, x) + mean(y, y) - 2 * mean(x, y)

    x, y = two_sets(7, 9, 4)
    variance = sum(
        (len(a) - 1) * np.var([whole(np.delete(a, i, 0), b) for i in range(len(a))]) for a, b in [(x, y), (y, x)]
    )
    assert kid_standard_error(x, y, np.zeros(1)) == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_interval_of_kid_covers_its_expected_value_with_20_real_images(shift):
    pool = two_sets(20_000, 20_000, 32, shift=shift)
    draws = [(pool[0][60 * i :][:60], pool[1][20 * i :][:20]) for i in range(200)]
    kids = [kid_subsets(*draw, subsets=20) for draw in draws]
    errors = np.array([kid_standard_error(*draw, own) for draw, own in zip(draws, kids, strict=True)])
    values = np.mean(kids, axis=1)
    assert np.mean(np.abs(values - values.mean()) <= 1.96 * errors) >= 0.9
    assert errors.mean() < 2 * values.std()


def test_the_yardstick_shows_the_bias_that_fid_has_between_equal_distributions():
    real = np.random.default_rng(0).normal(size=(140, 64))
    alike, shifted = yardstick(real[40:], real[:40]), yardstick(real[40:] + 1, real[:40])
    assert alike["images"] == 20
    assert alike["real"]["fid"] > 50
    assert alike["generated"]["fid"] == pytest.approx(alike["real"]["fid"], rel=0.1)
    assert shifted["generated"]["fid"] > 1.5 * shifted["real"]["fid"]
    assert yardstick(real, real[:3]) is None
