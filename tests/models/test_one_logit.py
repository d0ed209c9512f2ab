"""A model with one logit for two classes, and a program that is given as weights."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn
from torch.nn import functional

from segharness.data.folder import FolderData
from segharness.inference.channels import LabelMismatch, match_outputs
from segharness.tasks.objective import Loss
from segharness.tasks.semantic.objective import SemanticObjective
from tests.cli.test_train import split_data, train
from tests.helpers import evaluate, run, save
from tests.models.tiny import HAS_ONNX, save_onnx
from tests.predictions.test_class_scores import expected_calibration_error

WEIGHTS = np.array([[4, -3, -1.01]], np.float32)
IMAGE = np.random.default_rng(0).integers(256, size=(16, 24, 3))
TRUTH = (IMAGE[..., 0] > 127).astype(int)
LOGIT = IMAGE / 255 @ WEIGHTS[0]
CONFUSION = [[int(((true == TRUTH) & (side == (LOGIT > 0))).sum()) for side in (0, 1)] for true in (0, 1)]
PLAIN = ["model.mean=[0,0,0]", "model.std=[1,1,1]"]
MODULE = ["model=module", f"model.target={__name__}.one_logit", *PLAIN]


def one_logit(sigmoid=False):
    layer = nn.Conv2d(3, 1, 1, bias=False)
    layer.weight.data = torch.tensor(WEIGHTS).view(1, 3, 1, 1)
    return nn.Sequential(layer, nn.Sigmoid()) if sigmoid else layer


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("binary")
    save(root / "images/0.png", IMAGE)
    save(root / "masks/0.png", TRUTH)
    return root


@pytest.fixture(scope="module")
def job(root):
    folders = [f"dataset.{kind}={root / kind}" for kind in ("images", "masks")]
    return ["dataset=folder", *folders, "dataset.classes=[land,water]", "num_workers=0", "examples=0"]


def confusion_of(results):
    return [row[:2] for row in results["confusion"]]


@pytest.mark.parametrize("keys", [[], ["inference=tiled", "inference.window=8", "inference.stride=6"]])
def test_positive_means_the_second_class(job, tmp_path, keys):
    results = evaluate(tmp_path / "run", *job, *MODULE, *keys)
    assert confusion_of(results) == CONFUSION
    assert "probability_as_logit" not in results["warning_codes"]


def test_the_confidence_is_the_sigmoid_also_with_flips(job, tmp_path):
    results = evaluate(tmp_path / "run", *job, *MODULE, "inference.flip=true", "metrics=calibration")
    assert confusion_of(results) == CONFUSION
    assert results["metrics"]["ece"] == expected_calibration_error(expit([-LOGIT, LOGIT]), TRUTH)


@pytest.mark.skipif(not HAS_ONNX, reason="ONNX Runtime has no wheel for this Python")
def test_an_onnx_model_with_one_logit_is_scored_and_is_no_state_dict(job, tmp_path):
    weights = f"model.weights={save_onnx(tmp_path / 'net.onnx', WEIGHTS)}"
    assert confusion_of(evaluate(tmp_path / "run", *job, "model=onnx", weights, *PLAIN)) == CONFUSION
    for model in (MODULE, ["model=checkpoint"]):
        run("evaluate", *job, *model, weights, f"output_dir={tmp_path / 'no'}").refused("is an ONNX model")


def test_an_exported_program_given_as_weights_is_called_that(job, tmp_path):
    torch.export.save(torch.export.export(one_logit(), (torch.ones(1, 3, 4, 4),)), tmp_path / "net.pt2")
    weights = f"model.weights={tmp_path / 'net.pt2'}"
    for model in (MODULE, ["model=checkpoint"]):
        run("evaluate", *job, *model, weights, f"output_dir={tmp_path / 'no'}").refused("a program of torch.export")


def test_a_final_sigmoid_draws_a_warning(job, tmp_path):
    results = evaluate(tmp_path / "run", *job, *MODULE, "model.args={sigmoid:true}")
    assert "probability_as_logit" in results["warning_codes"]


def test_a_named_logit_is_positive_for_its_class(root):
    two, three = (
        FolderData(masks=str(root / "masks"), classes=names).mapping_to_scored for names in (["a", "b"], list("abc"))
    )
    assert [match_outputs([name], two).classes for name in (None, "b", "a")] == [(0, 1), (0, 1), (1, 0)]
    assert match_outputs([None], three, {"0": "a", "1": "c"}).classes == (0, 2)
    for name, mapping in [("person", two), (None, three)]:
        with pytest.raises(LabelMismatch):
            match_outputs([name], mapping)


def test_the_training_loss_is_binary_cross_entropy(root):
    data = FolderData(images=str(root / "images"), masks=str(root / "masks"), classes=["land", "water"])
    model = one_logit()
    model.mean, model.std, model.classes = [0] * 3, [1] * 3, 1
    loss = SemanticObjective(model, data, Loss(), np.ones(2))(model, [data.load(data.split().items[0])])
    expected = functional.binary_cross_entropy_with_logits(torch.tensor(LOGIT), torch.tensor(TRUTH).double())
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_it_trains_under_a_loss_with_listed_weights_and_its_checkpoint_scores_alike(tmp_path):
    data = split_data(tmp_path, {"train": 2, "val": 1, "test": 1})
    loss = ["+loss._target_=torch.nn.CrossEntropyLoss", "+loss.weight=[1,2]"]
    trained = train(tmp_path / "run", *data, *MODULE, *loss, "trainer.max_steps=2")
    assert trained["training"]["settings"]["loss"]["weight"] == [1, 2]
    weights = f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}"
    data = [key for key in data if key.startswith(("dataset", "+dataset", "num_workers"))]
    assert evaluate(tmp_path / "again", *data, *MODULE, weights)["confusion"] == trained["confusion"]
