"""Where training meets a user's module, loss, dataset and model config."""

import pytest
import torch

import segharness
from segharness.cli.config.recipes import _chosen_recipe
from segharness.data.coralscapes import Coralscapes
from segharness.data.folder import FolderData
from segharness.errors import UserError
from segharness.inference.model import LoadedModel
from segharness.models.module import load_module
from segharness.models.weights import load_weights
from segharness.training.adapt import adapt
from segharness.training.settings import Lora, Recipe
from segharness.training.unused import unused_settings
from tests.cli.test_train import QUICK, checkpoint, split_data, train
from tests.helpers import run, warning_texts
from tests.stubs import own_model
from tests.training.test_plain_modules_in_training import MODULE, AuxiliaryInTraining

PLAIN = {"mean": [0, 0, 0], "std": [1, 1, 1], "allow_untrained": True}
AUXILIARY = [*MODULE, f"model.target={__name__}.AuxiliaryInTraining"]
STAGES = []


class LogitsLastInTraining(torch.nn.Module):
    def __init__(self, as_dict=False):
        super().__init__()
        self.as_dict, self.norm, self.head = as_dict, torch.nn.BatchNorm2d(3), torch.nn.Conv2d(3, 2, 1)

    def forward(self, images):
        features = self.norm(images + 1)
        if not self.training:
            return self.head(features)
        outputs = {"features": features, "seg": self.head(features)}
        return outputs if self.as_dict else tuple(outputs.values())


class TakesAuxWeight(torch.nn.CrossEntropyLoss):
    def __init__(self, aux_weight, ignore_index):
        super().__init__(ignore_index=ignore_index)


class NotesStages(FolderData):
    def setup(self, stage):
        STAGES.append(stage)
        super().setup(stage)


@pytest.fixture
def job(tmp_path):
    return [*split_data(tmp_path, {"train": 2, "val": 1, "test": 1}), "trainer.max_steps=1"]


@pytest.mark.parametrize(("as_dict", "key"), [(False, 1), (True, "seg")])
def test_model_output_names_logits_that_are_among_others_only_in_training(as_dict, key):
    with warning_texts() as warnings:
        model = load_module(f"{__name__}.LogitsLastInTraining", {"as_dict": as_dict}, output=key, **PLAIN)
    assert (warnings, model.settings) == ([], {})
    assert not model.net.norm.running_mean.any()
    images = torch.rand(2, 3, 4, 4)
    assert model(images).equal(model.net(images))
    assert model.train()(images).equal(model.net.head(model.net.norm(images + 1)))


def test_such_a_key_is_checked_at_once_and_warned_of_only_if_no_mode_needs_it():
    with pytest.raises(ValueError, match=r"(?s)model\.output=out does not name a tensor.*model\.output=seg"):
        load_module(f"{__name__}.LogitsLastInTraining", {"as_dict": True}, output="out", **PLAIN)
    with warning_texts() as warnings:
        load_module("torch.nn.Identity", output="out", **PLAIN)
    assert warnings == ["model.output=out has no effect: the model returns a single tensor."]


def test_messages_name_the_users_network_and_not_its_adapter():
    model = load_module(f"{__name__}.AuxiliaryInTraining", **PLAIN)
    with pytest.raises(UserError, match="Give AuxiliaryInTraining a `backbone` module"):
        adapt(model, Recipe(freeze_backbone=True))
    assert unused_settings(Recipe(), model)["optimizer.backbone_lr_factor"].startswith("AuxiliaryInTraining has no")
    model.net.backbone = torch.nn.Sequential(torch.nn.Linear(1, 1))
    with pytest.raises(UserError, match="Give AuxiliaryInTraining a `lora_targets` attribute"):
        adapt(model, Recipe(lora=Lora(rank=1)))
    model.net.lora_targets = ["0"]
    assert model.lora_targets == ["0"]


def test_a_module_with_other_classes_is_told_to_change_its_arguments(job, tmp_path):
    job = ["train", *job, *QUICK, *MODULE, "model.target=torch.nn.Conv2d", f"output_dir={tmp_path / 'run'}"]
    run(*job, "model.args={in_channels:3,out_channels:7,kernel_size:1}").refused("number of classes in model.args")


@pytest.mark.slow
def test_aux_weight_acts_beside_a_loss_that_takes_it_and_load_models_advice_works(job, tmp_path):
    loss = [f"+loss._target_={__name__}.TakesAuxWeight", "loss.aux_weight=0.25"]
    results = train(tmp_path / "run", *job, *AUXILIARY, *loss, "+callbacks.stop.patience=3")
    assert results["training"]["settings"]["loss"]["aux_weight"] == 0.25
    assert "callbacks.stop makes no callback, as it has no _target_." in results["warnings"]

    with pytest.raises(UserError, match=r'load_weights\(model, file, weights_prefix="net\."\)'):
        segharness.load_model(tmp_path / "run")
    net = AuxiliaryInTraining()
    load_weights(net, tmp_path / "run/checkpoints/best.ckpt", weights_prefix="net.")
    assert net.head.weight.equal(checkpoint(tmp_path / "run", "best")["state_dict"]["model.net.head.weight"])


@pytest.mark.slow
@pytest.mark.parametrize(("split", "stages"), [("test", {"fit", "test"}), ("val", {"fit"})])
def test_training_sets_up_the_test_stage_only_to_score_that_split(job, tmp_path, split, stages):
    STAGES.clear()
    train(
        tmp_path / "run", *job, *own_model("Small"), f"dataset._target_={__name__}.NotesStages", f"eval_split={split}"
    )
    assert set(STAGES) == stages


@pytest.mark.parametrize(
    ("name", "family", "expected"),
    [
        ("unetplusplus", "smp", "coralscapes_unetplusplus"),
        ("checkpoint", "dinov2_dpt", "coralscapes_dinov2_dpt"),
        ("mine", None, "semantic"),
    ],
)
def test_the_recipe_follows_the_models_config_name_and_then_its_family(name, family, expected):
    config = {"recipe": {"name": "auto", "max_batch_size": 3}, "model": {"_target_": "mine.Net"}}
    recipe = _chosen_recipe(config, Coralscapes(), LoadedModel(None, name=name, family=family))
    assert (recipe["name"], recipe["max_batch_size"]) == (expected, 3)


def test_a_task_without_a_recipe_is_asked_for_one():
    data = FolderData(["a", "b"], masks="masks")
    data.task = "depth"
    with pytest.raises(UserError, match=r"no default recipe .* recipe=semantic"):
        _chosen_recipe({"recipe": {"name": "auto"}}, data, LoadedModel(None, name="mine"))
