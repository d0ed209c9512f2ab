import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from segharness import LabelSpace
from segharness.data.sample import Sample
from segharness.inference.semantic import SemanticPrediction
from segharness.metrics.calibration import Calibration
from segharness.scores import calibration
from segharness.scores.summary import all_scores
from tests.helpers import evaluate, run, saved_masks
from tests.stubs import oracle_data, own_model


def scored(truths, confidences, labels):
    metric = Calibration(LabelSpace.of(list("abcd"), ignore=[255]))
    parts = [
        metric.record(Sample("0", None, truth, truth.shape), SemanticPrediction(own, confidence))
        for truth, confidence, own in zip(truths, confidences, labels, strict=True)
    ]
    scoring = calibration.score([{"calibration": part} for part in parts], {})
    return {key: row[0] for key, row in all_scores(scoring, np.ones((1, len(parts)), bool)).items()}, scoring.details


def test_ece_equals_torchmetrics_and_coverage_equals_sorting():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(3, 4, 60, 60, generator=generator)
    truths = (logits + 3 * torch.randn(logits.shape, generator=generator)).argmax(1)
    truths[:, :7] = 4
    confidences, labels = logits.softmax(1).max(1)
    scores, details = scored(truths, confidences, labels)
    expected = multiclass_calibration_error(logits.softmax(1), truths, 4, n_bins=15, ignore_index=4)
    assert scores["ece"] == pytest.approx(float(expected), abs=1e-5)
    confidence, right = confidences[truths != 4].numpy(), (labels == truths)[truths != 4].numpy()
    for share in (90, 75, 50):
        surest = np.argsort(-confidence)[: len(right) * share // 100]
        assert scores[f"accuracy_at_{share}"] == pytest.approx(right[surest].mean(), abs=0.003)
    for threshold, coverage, accuracy in zip(*details["calibration"]["curve"].values(), strict=True):
        kept = confidence >= np.float32(threshold)
        assert (coverage, accuracy) == pytest.approx((kept.mean(), right[kept].mean()))


def test_full_confidence_lands_in_the_last_bin():
    scores, details = scored(torch.tensor([[[0, 0, 1, 1]]]), torch.ones(1, 1, 4), torch.tensor([[[0, 0, 0, 1]]]))
    assert (scores["ece"], scores["accuracy_at_50"]) == (0.25, 0.75)
    assert details["calibration"]["bins"][-1]["pixels"] == 4


def test_the_command_scores_a_live_model_and_refuses_saved_masks(tmp_path):
    masks = ([[0, 0, 1, 1]], [[0, 1, 1, 1]], 2)
    results = evaluate(tmp_path / "run", *oracle_data(tmp_path, *masks), *own_model("Oracle"), "metrics=calibration")
    assert results["metrics"]["ece"] == pytest.approx(0.75 - 1 / (1 + np.exp(-1)), abs=1e-5)
    assert "ece" in results["lower_is_better"]
    saved = saved_masks(tmp_path / "saved", *masks)
    run("evaluate", *saved, "metrics=calibration", f"output_dir={tmp_path / 'b'}").refused("confidence")
