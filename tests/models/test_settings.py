"""Each key of a model's config takes effect or draws a warning, and the config that trained a checkpoint loads it."""

import logging
import re

import pytest
import torch
from hydra.utils import get_object

from segharness.models import smp
from segharness.models.features import Dinov2Features, InceptionFeatures
from segharness.models.maskrcnn import load_maskrcnn
from segharness.models.segformer import load_segformer
from segharness.models.smp import load_smp
from tests.helpers import evaluate
from tests.stubs import oracle_data

from .test_configs import CONFIGS
from .tiny import save_checkpoint, save_dinov2, save_mask2former, save_segformer

SLIM = {"decoder_channels": [8] * 5}


@pytest.fixture
def warned_keys(caplog):
    caplog.set_level(logging.WARNING)
    return lambda: re.findall(r"model\.([\w.]+)=.* has no effect", caplog.text)


def build(name, **keys):
    config = {**CONFIGS[name], **keys}
    return get_object(config["_target_"])(**{key: config[key] for key in config.keys() - {"_target_", "family"}})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("weights")
    save_segformer(root / "segformer", 2)
    save_dinov2(root / "dinov2")
    save_mask2former(root / "mask2former", 2)
    unet = load_smp("unet", "tu-test_resnet", pretrained=False, options=SLIM)
    unet.net.save_pretrained(root / "unet")
    save_checkpoint(root / "unet.ckpt", unet)
    save_checkpoint(root / "fpn.ckpt", load_smp("fpn", "tu-test_resnet", pretrained=False))
    save_checkpoint(root / "maskrcnn.ckpt", load_maskrcnn("small", pretrained=False, encoder="resnet10t"))
    return root


@pytest.mark.parametrize(
    ("name", "weights", "keys", "unused"),
    [
        ("segformer", "segformer", {}, []),
        ("segformer", "segformer", {"size": "b5"}, ["size"]),
        ("segformer", "segformer", {"revision": "v1"}, ["revision"]),
        ("segformer", None, {"size": "b0", "revision": "v1"}, ["revision"]),
        ("dinov2_features", "dinov2", {"revision": "v1"}, ["revision"]),
        ("unet", "unet", {}, []),
        ("smp", "fpn.ckpt", {"architecture": "fpn"}, []),
        ("fpn", "fpn.ckpt", {}, []),
        ("fpn", "fpn.ckpt", {"encoder": "tu-resnet18"}, ["encoder"]),
        ("hrnet", "fpn.ckpt", {}, ["encoder"]),
        ("unet", "unet", {"encoder": "tu-resnet50"}, ["encoder"]),
        ("unet", "unet", {"encoder": "tu-test_resnet", "options": SLIM}, []),
        ("unet", "unet.ckpt", {"options": {**SLIM, "encoder_depth": 5}}, []),
        ("unet", "unet.ckpt", {"options": {"decoder_interpolation": "bilinear"}}, ["options.decoder_interpolation"]),
        ("unet", "unet", {"pretrained": False}, ["pretrained"]),
        ("maskrcnn_small", "maskrcnn.ckpt", {"encoder": "resnet10t", "proposals": 10, "max_detections": 10}, []),
        ("maskrcnn_small", "maskrcnn.ckpt", {"encoder": "resnet18"}, ["encoder"]),
        ("maskrcnn_small", "maskrcnn.ckpt", {"pretrained": False}, ["pretrained"]),
        ("maskrcnn_small", "maskrcnn.ckpt", {"proposals": 300}, ["proposals"]),
        ("maskrcnn_small", "maskrcnn.ckpt", {"min_size": 800}, ["min_size"]),
        ("maskrcnn", None, {"pretrained": False, "encoder": "resnet50.tv_in1k"}, ["encoder"]),
    ],
)
def test_a_key_without_effect_is_named(files, warned_keys, name, weights, keys, unused):
    build(name, weights=weights and str(files / weights), **keys)
    assert warned_keys() == unused


def test_the_size_that_the_weights_have_draws_no_warning(tmp_path, warned_keys):
    load_segformer(save_checkpoint(tmp_path / "b0.ckpt", load_segformer(size="b0")), size="b0")
    assert warned_keys() == []


def test_the_presets_encoders_are_those_of_their_configs():
    assert {name: CONFIGS[name]["encoder"] for name in smp.PRESET_ENCODERS} == smp.PRESET_ENCODERS


@pytest.mark.parametrize(
    ("name", "start", "keys", "task"),
    [
        ("segformer", "segformer", {"fast_encoder": False, "fold_head": False}, "semantic"),
        ("transformers", "segformer", {}, "semantic"),
        ("dinov2_linear", "dinov2", {}, "semantic"),
        ("unet", None, {"encoder": "tu-test_resnet", "options": SLIM, "pretrained": False}, "semantic"),
        ("maskrcnn_small", None, {"encoder": "resnet10t", "pretrained": False, "min_size": 64}, "instance"),
        ("mask2former", "mask2former", {"score_floor": 0.2}, "instance"),
    ],
)
def test_the_config_that_trained_a_checkpoint_loads_it_without_a_warning(
    files, caplog, tmp_path, name, start, keys, task
):
    model = build(name, weights=start and str(files / start), **keys)
    model.new_head(["a", "b", "c"])
    # A start from the Hub may have been pinned.
    pinned = {"revision": "v1"} if start else {}
    best = save_checkpoint(tmp_path / "best.ckpt", model, training={"started_from": start and "owner/name"})
    again = build(name, weights=str(best), **keys, **pinned)
    assert (again.spec(), again.settings, again.classes) == (model.spec(), model.settings, ["a", "b", "c"])
    torch.testing.assert_close(again.state_dict(), model.state_dict())
    assert (type(again).task, caplog.messages) == (task, [])


def test_the_feature_extractors_state_their_task():
    assert InceptionFeatures.task == Dinov2Features.task == "image_sets"


def test_the_results_record_the_stock_path_and_the_keys_without_effect(files, tmp_path):
    job = [*oracle_data(tmp_path, [[0, 1]], [[0, 1]]), "model=segformer", f"model.weights={files / 'segformer'}"]
    results = evaluate(tmp_path / "run", *job, "examples=0", "model.fast_encoder=false", "model.size=b5")
    assert results["protocol"]["model_settings"] == {"fast_encoder": False}
    assert any(warning.startswith("model.size=b5 has no effect") for warning in results["warnings"])
    assert load_segformer(files / "segformer").settings == {}
