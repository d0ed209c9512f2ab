"""Parts with more branches than a command on tiny data reaches."""

from unittest import mock

import numpy as np
import pytest
import torch

from segharness.data.instances import InstanceTarget
from segharness.data.rle_masks import RleMasks
from segharness.metrics import matches
from segharness.models.pooling import AdaptivePool
from tests.data.test_rle_masks import SIZES, random_masks
from tests.inference.spy import PROTOCOLS, Spy, noise, predict

from . import mps


def labels_under(inference, device):
    model, samples = Spy().to(device), [noise(32, 48).to(device), noise(5, 40).to(device)]
    model.classes = list("edcba")
    needs = ([], ["probabilities", "confidence"])
    return [one.labels.tolist() for need in needs for one in predict(model, samples, inference, needs=need)]


@pytest.mark.slow
@pytest.mark.parametrize("inference", PROTOCOLS)
def test_every_protocol_gives_the_cpus_labels(inference, simulated):
    labels, ledger = simulated(labels_under, inference, "cuda")
    assert labels == labels_under(inference, "cpu")
    assert mps.missing(ledger) == {}


def overlaps_in_chunks(detections, truth):
    runs = [RleMasks.from_masks(torch.from_numpy(masks).cuda()) for masks in (detections, truth)]
    with mock.patch.multiple(matches, _CHUNK_RUNS=200, _DENSE_PAIRS=0):
        return matches.overlaps(*runs).tolist(), runs[0].masks().cpu().numpy()


@pytest.mark.parametrize("size", SIZES)
def test_the_overlaps_of_crowded_images_equal_the_products_of_the_masks(size, on_device):
    detections, truth = random_masks(1, size), random_masks(2, size)[:5]
    (pairs, masks), ledger = on_device(overlaps_in_chunks, detections, truth)
    shared = (detections[:, None] & truth).sum((2, 3))
    assert pairs == [*map(list, shared.nonzero()), shared[shared > 0].tolist()]
    assert np.array_equal(masks, detections)
    assert mps.missing(ledger) == {}


def target_masks(masks):
    target = InstanceTarget.of(RleMasks.from_masks(torch.from_numpy(masks)), torch.zeros(len(masks)))
    return target.to("cuda", non_blocking=True).as_tensors()["masks"].cpu().numpy()


@pytest.mark.parametrize("objects", [0, 5])
def test_a_training_target_travels_as_runs_and_is_expanded_without_a_wait(objects, simulated):
    masks = np.zeros((objects, 400, 30), bool)
    for number, mask in enumerate(masks):
        mask[number:, number : 2 * number + 1] = True
    expanded, ledger = simulated(target_masks, masks)
    assert np.array_equal(expanded, masks)
    assert ledger.traffic.bytes_to_device <= masks.nbytes / 50
    assert ledger.traffic.waits.total() == 1  # The test's own, for the result.
    assert mps.missing(ledger) == {}


def pooled(maps, cells):
    return AdaptivePool(cells)(torch.from_numpy(maps).cuda()).cpu().numpy()


@pytest.mark.parametrize("cells", [2, 3, 6, (5, None)])
def test_pooling_on_a_device_equals_torchs_at_any_size(cells, on_device):
    for size in [(1, 2), (4, 7), (6, 12), (16, 33)]:
        maps = np.random.default_rng(0).random((2, 3, *size), np.float32)
        result, ledger = on_device(pooled, maps, cells)
        np.testing.assert_allclose(result, torch.nn.AdaptiveAvgPool2d(cells)(torch.from_numpy(maps)), atol=1e-6)
        assert mps.missing(ledger) == {}
