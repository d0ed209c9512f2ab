"""Each published Coralscapes row has an experiment with the values of the authors' config files."""

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from segharness.cli.config.compose import shipped
from segharness.cli.config.defaults import with_default_inference, with_default_weights
from segharness.cli.config.recipes import with_training_defaults
from segharness.data.coralscapes import Coralscapes
from segharness.data.coralscapes_published import PUBLISHED
from segharness.inference.model import LoadedModel

from ..helpers import CHECKOUT

ADAMW = {"optimizer.name": "AdamW", "optimizer.weight_decay": 0.01, "schedule.name": "linear"}
SGD = {"optimizer.name": "SGD", "schedule.name": "poly", "schedule.power": 0.9, "inference.mode": "whole"}
COMMON = {
    "trainer.max_epochs": 1000,
    "optimizer.backbone_lr_factor": 1,
    "schedule.warmup": 0,
    "loss.cross_entropy": 1,
    "loss.dice": 0,
    "augment.flip": True,
    **dict.fromkeys(["augment.resize", "augment.scale", "augment.crop", "lora.rank"]),
}
LORA = {"lora.rank": 128, "lora.alpha": 32, "lora.dropout": 0.1, "lora.bias": "lora_only"}
SEGFORMER = {**ADAMW, "augment.scale": [1, 2], "augment.crop": 1024, "inference.window": 1024, "inference.stride": 1024}
B2, B5 = ({**SEGFORMER, "model.weights": f"nvidia/mit-{size}"} for size in ("b2", "b5"))
DINOV2 = {**ADAMW, "augment.resize": [518, 1036], "inference.size": [518, 1036]}
BASE, GIANT = ({**DINOV2, "model.weights": f"facebook/dinov2-{size}"} for size in ("base", "giant"))
DPT = {"augment.crop": 518, "optimizer.backbone_lr_factor": 0.1, "model.freeze_neck": False}
DPT_LORA = {**LORA, "augment.crop": 518, "model.freeze_neck": True}
UNET = {"optimizer.momentum": 0.99, "optimizer.weight_decay": 3e-5, "augment.crop": 512, "loss.dice": 1}
DEEPLAB = {"optimizer.momentum": 0.9, "optimizer.weight_decay": 1e-4, "augment.crop": 768, "augment.scale": [0.75, 2]}

# The experiment, the global batch, the learning rate, and the rest.
ROWS = {
    "SegFormer B2": ("segformer_b2", 8, 6e-5, {**B2, "trainer.max_epochs": 1700}),
    "SegFormer B5": ("segformer_b5", 4, 6e-5, {**B5, "trainer.max_epochs": 1700}),
    "SegFormer B2, LoRA": ("segformer_b2_lora", 8, 6e-4, B2 | LORA),
    "SegFormer B5, LoRA": ("segformer_b5_lora", 4, 6e-4, {**B5, **LORA, "lora.alpha": 128}),
    "UNet++ ResNet-50": ("unetplusplus", 16, 0.01, SGD | UNET),
    "DeepLabV3+ ResNet-50": ("deeplabv3plus", 16, 0.001, SGD | DEEPLAB),
    "Linear head on DINOv2-B": ("dinov2_linear", 16, 5e-5, {**BASE, "optimizer.backbone_lr_factor": 0.1}),
    "DPT on DINOv2-B": ("dinov2_dpt_base", 16, 5e-5, BASE | DPT),
    "DPT on DINOv2-B, LoRA": ("dinov2_dpt_base_lora", 16, 5e-4, BASE | DPT_LORA),
    "DPT on DINOv2-G": ("dinov2_dpt_giant", 8, 5e-5, GIANT | DPT),
    "DPT on DINOv2-G, LoRA": ("dinov2_dpt_giant_lora", 8, 5e-4, GIANT | DPT_LORA),
}


def test_the_rows_the_experiments_and_the_manual_agree():
    scores, page = PUBLISHED.papers["test"].rows, (CHECKOUT / "docs/how-to/reproduce.md").read_text()
    assert scores.keys() == ROWS.keys()
    experiments = {row: f"coralscapes_{name}" for row, (name, *_) in ROWS.items()}
    assert {*experiments.values()} == {name for name in shipped("experiment") if name.startswith("coralscapes")}
    for row, (miou, accuracy) in scores.items():
        assert f"| {accuracy:.3f} | {miou:.3f} | `{experiments[row]}` |" in page


@pytest.mark.parametrize("row", ROWS)
def test_an_experiment_composes_to_its_published_recipe(row):
    experiment, batch, rate, rest = ROWS[row]
    with initialize_config_module("segharness.conf", version_base="1.3"):
        composed = compose("train", [f"experiment=coralscapes_{experiment}"], return_hydra_config=True)
    config, data, name = OmegaConf.to_container(composed), Coralscapes(), composed.hydra.runtime.choices.model
    config["model"] = with_default_weights(config["model"], name, data, training=True)
    model = LoadedModel(None, name=name, family=config["model"]["family"])
    config["inference"] = with_default_inference(config["inference"], data, model)
    config = with_training_defaults(config, data, model, processes=4)
    expected = {**COMMON, "optimizer.lr": rate, **rest}
    assert {key: config[key.partition(".")[0]][key.partition(".")[2]] for key in expected} == expected
    assert config["global_batch_size"] == batch
