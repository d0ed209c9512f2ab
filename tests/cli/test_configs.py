"""Every shipped config composes, and runs a step on generated data."""

import pytest
import yaml

from segharness.cli.config import defaults
from segharness.cli.config.compose import shipped
from segharness.data.coralscapes import Coralscapes
from segharness.demo.mushrooms import draw_real_beds, draw_synthetic_beds
from tests.helpers import CHECKOUT, evaluate, results_of, run
from tests.models.tiny import save_dinov2, save_mask2former, save_segformer

pytestmark = pytest.mark.slow

ONE_STEP = ["trainer.max_steps=1", "batch_size=2", "num_workers=0", "logger=none", "examples=0", "dataset.limit=2"]
SMALL_ENCODER = ["model.pretrained=false", "model.encoder=tu-test_resnet"]
SMALL_MASK_RCNN = ["model.pretrained=false", "model.min_size=32", "model.proposals=10", "model.max_detections=10"]
NOT_TRAINED = {"checkpoint", "predictions", "inception", "dinov2_features", "onnx", "sam"}
GROUPS = ["dataset", "model", "inference", "metrics", "trainer", "recipe", "logger", "experiment"]


@pytest.fixture(scope="module")
def beds(tmp_path_factory):
    root = tmp_path_factory.mktemp("beds")
    return draw_synthetic_beds(root / "synwbm", count=5, size=48), draw_real_beds(root / "m18k", count=2, size=(48, 64))


def start(tmp_path, model):
    """Overrides that give a model a small start with no download."""
    saved = {"segformer": lambda: save_segformer(tmp_path / "start", ["a"], head=False)}
    saved |= {"transformers": saved["segformer"], "dinov2_linear": lambda: save_dinov2(tmp_path / "start")}
    saved |= {"dinov2_dpt": saved["dinov2_linear"]}
    saved |= {"mask2former": lambda: save_mask2former(tmp_path / "start", ["a"])}
    if model in saved:
        saved[model]()
        return [f"model.weights={tmp_path / 'start'}"]
    if model == "module":
        args = "model.args={in_channels:3,out_channels:40,kernel_size:1}"
        return ["model.target=torch.nn.Conv2d", args, "model.mean=[0,0,0]", "model.std=[1,1,1]"]
    if model == "hrnet":
        return ["model.pretrained=false", "model.encoder=tu-hrnet_w18_small"]
    return SMALL_MASK_RCNN if model.startswith("maskrcnn") else SMALL_ENCODER


def test_every_option_of_every_group_composes():
    from hydra import compose, initialize_config_module

    with initialize_config_module("segharness.conf", version_base="1.3"):
        for group in GROUPS:
            for option in shipped(group):
                assert compose("train", [f"{group}={option}"]).seed == 0


def test_only_experiments_set_the_mode():
    """`tests.shortcuts.compose_once` relies on it."""
    for file in (CHECKOUT / "conf").rglob("*.yaml"):
        if file.parent.name != "experiment":
            assert "mode" not in (yaml.safe_load(file.read_text()) or {}).get("hydra", {}), file


@pytest.mark.parametrize("model", sorted({*shipped("model")} - NOT_TRAINED))
def test_every_model_takes_a_step_and_its_checkpoint_is_scored(reef, beds, tmp_path, model):
    instances = model.startswith("mask")
    data = (
        ["dataset=synwbm", f"dataset.root={beds[0]}"] if instances else ["dataset=coralscapes", f"dataset.root={reef}"]
    )
    job = [*data, f"model={model}", *start(tmp_path, model), "inference=whole", *ONE_STEP]
    run("train", *job, f"output_dir={tmp_path / 'run'}").ok()
    results = results_of(tmp_path / "run")
    assert 0 <= results["metrics"]["f1" if instances else "miou"] <= 1
    assert results["provenance"]["weights"].endswith("best.ckpt")


@pytest.mark.parametrize(
    ("experiment", "model", "batch", "rate", "protocol"),
    [
        ("segformer_b2", "segformer", 8, 6e-5, {"mode": "tiled", "window": 1024}),
        ("segformer_b5", "segformer", 4, 6e-5, {"mode": "tiled", "window": 1024}),
        ("unetplusplus", "unetplusplus", 16, 0.01, {"mode": "whole"}),
        ("deeplabv3plus", "deeplabv3plus", 16, 0.001, {"mode": "whole"}),
        ("dinov2_linear", "dinov2_linear", 16, 5e-5, {"mode": "resized", "size": [518, 1036]}),
    ],
)
def test_the_coralscapes_experiments_take_a_step_of_their_recipe(
    reef, tmp_path, experiment, model, batch, rate, protocol
):
    job = [f"experiment=coralscapes_{experiment}", f"dataset.root={reef}", *start(tmp_path, model), *ONE_STEP]
    run("train", *job, f"output_dir={tmp_path / 'run'}").ok()
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert (config["recipe"]["global_batch_size"], config["optimizer"]["lr"]) == (batch, rate)
    assert results_of(tmp_path / "run")["protocol"]["inference"].items() >= protocol.items()


@pytest.mark.parametrize("experiment", ["mushroom_zero_shot", "demo_mushrooms"])
def test_the_mushroom_experiments_score_real_beds_zero_shot(beds, tmp_path, jobs_in_this_process, experiment):
    job = ["train", f"experiment={experiment}", f"dataset.root={beds[0]}", f"eval.m18k.root={beds[1]}"]
    job += [*SMALL_MASK_RCNN, *ONE_STEP, f"output_dir={tmp_path}"]
    if experiment == "mushroom_zero_shot":
        run(*job).refused("eval.mushroom_field.root")
        assert not list(tmp_path.rglob("*.ckpt"))
        job += ["model=maskrcnn_small", "eval_datasets=[m18k]"]
    assert run(*job).ok().out.count("m18k test") == 2
    for half in ("blender", "sdxl"):
        assert results_of(tmp_path / f"dataset.config-{half}/m18k")["exposure"]["zero_shot"] is True
        assert results_of(tmp_path / f"dataset.config-{half}")["exposure"]["zero_shot"] is False


def test_the_demo_takes_a_step_and_says_that_its_data_is_generated(reef, tmp_path):
    outcome = run("train", "experiment=demo", f"dataset.root={reef}", *ONE_STEP, f"output_dir={tmp_path}").ok()
    assert "This data is generated" in outcome.err
    assert not results_of(tmp_path)["protocol"]["benchmark"]


def test_an_instance_model_overfits(beds, tmp_path):
    data = ["dataset=synwbm", f"dataset.root={beds[0]}", "dataset.limit=1", "num_workers=0", "examples=0"]
    model = ["model=maskrcnn_small", "model.pretrained=false", "model.min_size=96", "model.proposals=100"]
    recipe = [
        "batch_size=1",
        "trainer.max_steps=60",
        "trainer.val_check_interval=60",
        "logger=none",
        "optimizer.lr=1e-3",
    ]
    run(
        "train", *data, *model, *recipe, "augment.flip=false", "augment.colour=0", f"output_dir={tmp_path / 'run'}"
    ).ok()
    weights = f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}"
    assert evaluate(tmp_path / "seen", *data, "dataset.split=train", "model=checkpoint", weights)["metrics"]["f1"] > 0.5


@pytest.mark.parametrize(
    ("size", "training", "expected"),
    [
        ("b2", False, "EPFL-ECEO/segformer-b2-finetuned-coralscapes-1024-1024"),
        ("b5", False, "EPFL-ECEO/segformer-b5-finetuned-coralscapes-1024-1024"),
        ("b2", True, "nvidia/mit-b2"),
        ("b5", True, "nvidia/mit-b5"),
    ],
)
def test_evaluation_takes_the_published_weights_and_training_a_generic_backbone(size, training, expected):
    model = yaml.safe_load(run("evaluate", "model=segformer", f"model.size={size}", "--cfg", "job").ok().out)["model"]
    assert defaults.with_default_weights(model, "segformer", Coralscapes(), training)["weights"] == expected
