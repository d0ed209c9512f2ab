"""LoRA's options, and the published recipes that use them."""

import json

import pytest
import torch
import yaml

from segharness.errors import UserError
from segharness.models.segformer import load_segformer
from segharness.training.adapt import adapt
from segharness.training.settings import Lora, Recipe
from segharness.training.unused import unused_settings
from tests.helpers import run, warning_texts
from tests.models.tiny import save_segformer
from tests.stubs import Small, own_model

QUICK = ["trainer.max_steps=2", "num_workers=0", "logger=none", "examples=0", "dataset.limit=2", "batch_size=2"]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "batch", "alpha"), [("b2", 8, 32), ("b5", 4, 128)])
def test_the_published_rows_have_the_authors_values_and_keep_their_trained_biases(reef, tmp_path, size, batch, alpha):
    start = save_segformer(tmp_path / "start", ["a"], head=False)
    job = [f"experiment=coralscapes_segformer_{size}_lora", f"dataset.root={reef}", f"model.weights={start}"]
    run("train", *job, *QUICK, "inference=whole", f"output_dir={tmp_path / 'run'}").ok()
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert config["lora"] == {"rank": 128, "alpha": alpha, "dropout": 0.1, "bias": "lora_only"}
    assert config["optimizer"].items() >= {"lr": 6e-4, "weight_decay": 0.01, "backbone_lr_factor": 1}.items()
    assert (config["model"]["size"], config["recipe"]["global_batch_size"]) == (size, batch)
    assert (config["recipe"]["trainer"]["max_epochs"], config["schedule"]["name"]) == (1000, "linear")

    before, after = (
        load_segformer(path).backbone.state_dict() for path in (start, tmp_path / "run/checkpoints/best.ckpt")
    )
    changed = {".".join(key.split(".")[-2:]) for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"q_proj.weight", "q_proj.bias", "v_proj.weight", "v_proj.bias"}


@pytest.mark.parametrize("dropout", [None, 0.5])
def test_dropout_acts_on_the_adapter_in_training_only(dropout):
    model, images = Small(), torch.randn(2, 3, 4, 4)
    adapt(model, Recipe(lora=Lora(rank=2, dropout=dropout)))
    torch.nn.init.normal_(model.backbone[0].lora_B["default"].weight)
    assert torch.equal(model.backbone(images), model.backbone(images)) == (dropout is None)
    model.eval()
    assert torch.equal(model.backbone(images), model.backbone(images))


def test_a_bias_that_the_model_froze_stays_frozen():
    model = Small()
    model.backbone[0].bias.requires_grad_(False)
    adapt(model, Recipe(lora=Lora(rank=2, bias="all")))
    assert (model.backbone[0].bias.requires_grad, model.backbone[1].bias.requires_grad) == (False, True)


def test_options_without_effect_are_named():
    without_bias = Small()
    without_bias.backbone[0].bias = None
    with warning_texts() as warnings:
        adapt(Small(), Recipe(lora=Lora(alpha=8, dropout=0.1)))
        adapt(without_bias, Recipe(lora=Lora(rank=2, bias="lora_only")))
    named = [warning.partition(" has no effect")[0] for warning in warnings]
    assert named == ["lora.bias=lora_only"]
    assert {"lora.alpha", "lora.dropout"} <= unused_settings(Recipe(lora=Lora(alpha=8, dropout=0.1)), Small()).keys()


@pytest.mark.parametrize("options", [{"dropout": 1}, {"bias": "some"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(UserError, match=f"lora.{next(iter(options))}"):
        Lora(rank=2, **options)


@pytest.mark.slow
def test_a_run_that_began_before_dropout_and_bias_existed_resumes(reef, tmp_path):
    job = ["train", "dataset=coralscapes", f"dataset.root={reef}", *own_model("Small"), "lora.rank=2", *QUICK]
    job += [f"output_dir={tmp_path}"]
    run(*job).ok()
    training = json.loads((tmp_path / "run.json").read_text())["training"]
    training["settings"]["lora"] = {"rank": 2, "alpha": None}
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "training": training}))
    (tmp_path / "results.json").unlink()
    run(*job, "resume=true").ok()
