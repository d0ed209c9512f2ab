"""Training a module as it is, and keys that a user had added before the harness had them."""

import pytest
import torch

import segharness
from tests.cli.test_train import same_weights, split_data, train
from tests.helpers import evaluate
from tests.stubs import Small

MODULE = ["model=module", "model.mean=[0,0,0]", "model.std=[1,1,1]"]


class AuxiliaryInTraining(torch.nn.Module):
    def __init__(self, as_dict=False):
        super().__init__()
        self.as_dict, self.head, self.aux = as_dict, torch.nn.Conv2d(3, 2, 1), torch.nn.Conv2d(3, 2, 1)

    def forward(self, images):
        if not self.training:
            return self.head(images)
        outputs = {"main": self.head(images), "aux": self.aux(images)}
        return outputs if self.as_dict else tuple(outputs.values())


class TakesDecay(Small):
    def __init__(self, decay):
        super().__init__()


@pytest.fixture
def job(tmp_path):
    return [*split_data(tmp_path, {"train": 2, "val": 1, "test": 1}), "trainer.max_steps=2"]


@pytest.mark.parametrize("as_dict", [False, True])
def test_auxiliary_logits_that_exist_only_in_training_are_trained(job, tmp_path, as_dict):
    model = [*MODULE, f"model.target={__name__}.AuxiliaryInTraining", f"model.args={{as_dict:{as_dict}}}"]
    assert train(tmp_path / "run", *job, *model)["training"]["settings"]["loss"]["aux_weight"] == 0.4


def test_a_checkpoint_under_another_normalisation_draws_a_warning(job, tmp_path):
    model = [*MODULE, f"model.target={__name__}.AuxiliaryInTraining"]
    assert "other_normalisation" not in train(tmp_path / "run", *job, *model, "model.bgr=true")["warning_codes"]
    weights = f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}"
    results = evaluate(tmp_path / "again", *job[:-1], *model, weights, "num_workers=0", "examples=0")
    assert "model.bgr=True" in results["warnings"][results["warning_codes"].index("other_normalisation")]


def test_keys_that_a_user_added_for_their_model_stay_theirs(job, tmp_path):
    model = [f"+model._target_={__name__}.TakesDecay", "+model.decay=${ema.decay}", "+callbacks.patience=3"]
    train(tmp_path / "averaged", *job, *model, "ema.decay=0.9")
    added = train(tmp_path / "added", *job, *model, "+ema.decay=0.9")
    train(tmp_path / "plain", *job, *model)
    assert same_weights(tmp_path / "added", tmp_path / "plain")
    assert not same_weights(tmp_path / "averaged", tmp_path / "plain")
    assert any("treated as a custom key" in warning for warning in added["warnings"])


@pytest.mark.slow
def test_a_loaded_model_keeps_the_protocol_of_its_training(job, tmp_path):
    model = ["model=unet", "model.pretrained=false", "model.encoder=tu-test_resnet"]
    trained = train(tmp_path / "run", *job, *model, "inference=resized", "inference.size=[64,64]")
    data = segharness.FolderData(["c0", "c1"], test={kind: tmp_path / "test" / kind for kind in ("images", "masks")})
    again = segharness.evaluate(segharness.load_model(tmp_path / "run"), data).results
    assert (again["protocol"]["inference"], again["confusion"]) == (
        trained["protocol"]["inference"],
        trained["confusion"],
    )
