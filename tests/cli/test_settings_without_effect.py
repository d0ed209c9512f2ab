"""Settings that a user adds or changes take effect, or draw a warning that says why not."""

import numpy as np
import pytest
import torch

from segharness.data.coralscapes import LABELS
from tests.cli.test_image_sets import FirstRow, noise, sets
from tests.helpers import evaluate, results_of, run, saved_masks
from tests.models.tiny import save_segformer
from tests.scenes import PaintDetector, coco, entry, paint, saved, square
from tests.stubs import oracle_data

MASKS = [np.eye(8, dtype=int)] * 4


class OneRate(torch.nn.Module):
    """Has no backbone, and a loss that a semantic model is not asked for. Its `classes` is their number."""

    mean, std = (0, 0, 0), (1, 1, 1)

    def __init__(self, classes=2):
        super().__init__()
        self.classes, self.layer = classes, torch.nn.Conv2d(3, classes, 1)

    def forward(self, images):
        return self.layer(images)[:, : self.classes]

    def loss(self, images, targets):
        raise AssertionError


class Capped(PaintDetector):
    def __init__(self):
        super().__init__()
        self.settings = {"max_detections": 100}


def test_a_key_that_nothing_reads_is_named_with_the_nearest_and_one_that_is_referred_to_is_not(tmp_path):
    added = ["+callbacks.x._target_=does.not.Exist", "+inferense.flip=true", "+optimizer.lr=1", "+few=1"]
    job = [*saved_masks(tmp_path, MASKS, MASKS, 2), *added, "dataset.limit=${few}", "examples=0"]
    warnings = [text for text in evaluate(tmp_path / "run", *job)["warnings"] if "no effect" in text]
    assert [text.split()[0] for text in warnings] == ["callbacks.x._target_", "inferense.flip", "optimizer.lr"]
    assert "Did you mean inference.flip?" in warnings[1]
    assert "it applies only to training" in warnings[2]


def test_an_audit_names_a_key_that_nothing_reads(tmp_path):
    data = oracle_data(tmp_path, MASKS, MASKS)
    outcome = run("audit", *data, "+copys.similarity=0.5", "examples=0", f"output_dir={tmp_path / 'audit'}")
    assert "copys.similarity has no effect" in outcome.err


@pytest.mark.slow
def test_a_rate_for_no_backbone_and_a_semantic_loss_are_named_and_the_applied_rate_is_recorded(tmp_path):
    data = [
        key.replace("dataset.im", "dataset.train.im").replace("dataset.ma", "dataset.train.ma")
        for key in oracle_data(tmp_path, MASKS, MASKS)
    ]
    training = ["optimizer.backbone_lr_factor=0.5", "trainer.max_steps=1", "batch_size=2", "logger=none", "examples=0"]
    model = [f"+model._target_={__name__}.OneRate", "model.classes=2"]
    run("train", *data, *model, *training, f"output_dir={tmp_path / 'run'}").ok()
    results = results_of(tmp_path / "run")
    named = {text.split()[0] for text in results["warnings"] if "no effect" in text}
    assert named == {"optimizer.backbone_lr_factor", "OneRate.loss"}
    assert results["training"]["settings"]["optimizer"]["backbone_lr_factor"] == 1


@pytest.mark.slow
def test_the_final_scoring_of_a_training_uses_the_model_s_options(tmp_path, reef):
    model = [
        "model=segformer",
        f"model.weights={save_segformer(tmp_path / 'tiny', LABELS.outputs)}",
        "model.fast_encoder=false",
    ]
    training = [
        "trainer.max_steps=1",
        "batch_size=2",
        "inference=whole",
        "augment.crop=32",
        "logger=none",
        "examples=0",
    ]
    data = ["dataset=coralscapes", f"dataset.root={reef}", "num_workers=0"]
    run("train", *data, *model, *training, f"output_dir={tmp_path / 'run'}").ok()
    assert results_of(tmp_path / "run")["provenance"]["model_arguments"]["fast_encoder"] is False


def test_the_feature_cache_is_switched_off_by_any_word_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGHARNESS_CACHE", str(tmp_path / "cache"))
    job = [*sets(tmp_path, noise(3), noise(3, seed=1)), f"model._target_={FirstRow.__module__}.FirstRow"]
    evaluate(tmp_path / "run", *job, "metrics.feature_cache=off", "num_workers=0")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_the_protocol_line_names_the_model_s_cap_on_detections(tmp_path):
    data = saved(tmp_path, coco([entry(square(0, 0))]))[:2]
    paint(tmp_path / "images" / "bed1.png", [square(0, 0)])
    job = [*data, f"dataset.root={tmp_path / 'images'}", f"+model._target_={__name__}.Capped", "num_workers=0"]
    printed = run("evaluate", *job, "examples=0", f"output_dir={tmp_path / 'run'}").ok().out
    assert "at most 100 detections per image from the model" in printed
    assert "no cap" not in printed
