import pytest
import torch

from segharness.models.checkpoint import load_checkpoint
from segharness.models.segformer import load_segformer
from segharness.models.smp import load_smp
from segharness.models.weights import load_weights

from .tiny import save_checkpoint, save_segformer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_segformer(save_segformer(tmp_path_factory.mktemp("segformer"), ["${oc.env:HOME}", "a/b"]))


def test_class_names_are_only_text(model, tmp_path):
    file = save_checkpoint(tmp_path / "best.ckpt", model)
    assert load_checkpoint(file).classes == load_segformer(file).classes == ["${oc.env:HOME}", "a/b"]


@pytest.mark.parametrize(
    "entry",
    [
        {"_target_": "builtins.print"},
        {"extra": [{"_target_": "builtins.print"}]},
        {"hidden_act": "${oc.env:HOME}"},
        {"auto_map": {"AutoModel": "code.Model"}},
        {"attn_implementation": "kernel"},
        {"_attn_implementation_internal": "kernel"},
        {"backbone": "resnet18"},
        {"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:owner/model"}},
        {"use_pretrained_backbone": True},
        {"checkpoint_path": "other.pt"},
    ],
)
def test_a_description_that_could_run_or_fetch_anything_is_refused(model, entry, tmp_path):
    spec = model.spec()
    spec["arguments"]["config"].update(entry)
    with pytest.raises(ValueError, match=f"refused: model.arguments.config.{next(iter(entry))}"):
        load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", model, model=spec))


@pytest.mark.parametrize("spec", [None, {"_target_": "torch.nn.Linear"}])
def test_a_users_own_model_is_loaded_only_by_naming_it(spec, tmp_path):
    own, again = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    own.classes = ["a", "b"]
    file = save_checkpoint(tmp_path / "best.ckpt", own, model=spec)
    with pytest.raises(ValueError, match=r"model=YOURS model\.weights="):
        load_checkpoint(file)
    load_weights(again, file)
    assert torch.equal(again.weight, own.weight)


def test_other_files_and_families_are_pointed_to_the_right_model(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "raw.pt")
    with pytest.raises(ValueError, match="not a checkpoint of segharness train"):
        load_checkpoint(tmp_path / "raw.pt")
    with pytest.raises(ValueError, match="holds a segformer model, not a smp one"):
        load_smp(weights=save_checkpoint(tmp_path / "best.ckpt", model))
    with pytest.raises(ValueError, match="names 3 classes for 2 outputs"):
        load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", model, classes=["a", "b", "c"]))
