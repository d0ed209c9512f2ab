import numpy as np
import pytest
import torch
from scipy.ndimage import binary_erosion

from segharness import LabelSpace
from segharness.data.sample import Sample
from segharness.inference.semantic import SemanticPrediction
from segharness.metrics.boundary import BoundaryIoU, band, band_width
from tests.helpers import evaluate, run, saved_masks


def plain_band(mask, reach):
    return mask & ~binary_erosion(mask, np.ones((2 * reach + 1,) * 2), border_value=0)


def blobs(random, size, classes=3):
    return random.integers(0, classes, (4, 4), np.uint8).repeat(12, 0).repeat(12, 1)[: size[0], : size[1]].copy()


def record(truth, predicted, **options):
    sample = Sample("0", None, torch.from_numpy(truth), truth.shape)
    metric = BoundaryIoU(LabelSpace.of(list("abc"), ignore=[255]), **options)
    return metric.record(sample, SemanticPrediction(torch.from_numpy(predicted)))


@pytest.mark.parametrize("seed", range(25))
def test_the_band_is_each_mask_minus_its_erosion(seed):
    random = np.random.default_rng(seed)
    labels, reach = blobs(random, random.integers(1, 49, 2)), int(random.integers(1, 8))
    labels[random.random(labels.shape) < 0.004] = 1
    expected = np.any([plain_band(labels == value, reach) for value in range(3)], axis=0)
    assert np.array_equal(band(torch.from_numpy(labels), reach), expected)


def test_the_width_follows_the_diagonal():
    assert [band_width(1024, 2048, 0.02), band_width(4, 4, 0.02), band_width(30, 40, 0.1)] == [46, 1, 5]


def test_the_edge_is_boundary_and_ignored_pixels_do_not_count():
    truth = np.zeros((10, 10), np.uint8)
    assert record(truth, truth) == [[36, 0, 0]] * 3
    ignoring = truth.copy()
    ignoring[:, 5:] = 3
    assert record(ignoring, truth) == record(ignoring, ignoring % 2) == [[26, 0, 0]] * 3


def test_the_command_pools_the_bands_over_images(tmp_path):
    random = np.random.default_rng(0)
    truths = [blobs(random, (30, 40)) for _ in range(5)]
    predictions = [np.roll(truth, 2, axis=1) for truth in truths]
    data = [*saved_masks(tmp_path, truths, predictions, 3), "metrics=boundary"]
    results = evaluate(tmp_path / "run", *data, "metrics.extra.boundary.ratio=0.06")
    bands = [
        np.array([[plain_band(mask == c, 3) for mask in side] for c in range(3)]) for side in (truths, predictions)
    ]
    expected = (bands[0] & bands[1]).sum((1, 2, 3)) / (bands[0] | bands[1]).sum((1, 2, 3))
    assert [own["boundary_iou"] for own in results["per_class"].values()] == pytest.approx(expected)
    assert results["metrics"]["boundary_miou"] == pytest.approx(expected.mean())
    assert results["intervals"]["boundary_miou"]["low"] < expected.mean()
    assert results["protocol"]["metrics"]["boundary_ratio"] == 0.06
    run("evaluate", *data, "metrics.extra.boundary.ratio=2", f"output_dir={tmp_path / 'b'}").refused("ratio=2")
