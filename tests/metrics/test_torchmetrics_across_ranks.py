"""The ranks' states of a torchmetrics metric give the score of one process."""

import pickle

import pytest
import torch
from torchmetrics import Metric, PearsonCorrCoef
from torchmetrics.classification import MulticlassJaccardIndex
from torchmetrics.wrappers import ClasswiseWrapper

from segharness import LabelSpace
from segharness.data.sample import Sample
from segharness.inference.semantic import SemanticPrediction
from segharness.metrics.adapter import TorchMetric
from segharness.metrics.base import SampleOutput


class Right(Metric):
    """As users write one: without `full_state_update`."""

    def __init__(self):
        super().__init__()
        self.add_state("right", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, predicted, truth):
        self.right += (predicted == truth).sum()

    def compute(self):
        return self.right


class Correlation(PearsonCorrCoef):
    def update(self, predicted, truth):
        super().update(predicted.float(), truth.float())


def classwise():
    return ClasswiseWrapper(MulticlassJaccardIndex(3, average=None))


@pytest.mark.parametrize("build", [classwise, Right, Correlation])
def test_merged_ranks_equal_one_process(build, monkeypatch):
    masks = torch.randint(3, (6, 2, 4, 4), generator=torch.Generator().manual_seed(0))
    batch = [SampleOutput(Sample("", None, truth, (4, 4)), SemanticPrediction(predicted)) for truth, predicted in masks]
    whole, *ranks = (TorchMetric("m", build(), LabelSpace.of("abc")) for _ in range(5))
    whole.add_to(batch)
    expected = whole.result([whole.state()])
    for rank, share in zip(ranks, [batch[:1], batch[1:3], batch[3:], []], strict=True):
        rank.add_to(share)
    # Only the first rank computes, so a collective call would wait for ever.
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    merged = ranks[0].result([pickle.loads(pickle.dumps(rank.state())) for rank in ranks])
    assert merged == pytest.approx(expected, abs=1e-6)
