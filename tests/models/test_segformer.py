import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers import SegformerForSemanticSegmentation

from segharness.log import collect_warnings
from segharness.models import segformer_fast
from segharness.models.segformer import load_segformer

from .checks import check_semantic
from .tiny import save_segformer


@pytest.fixture
def folder(tmp_path):
    return save_segformer(tmp_path / "model", ["sand", "coral", "fish"])


@pytest.fixture
def model(folder):
    """With no zero bias and no identity norm, behind which a wrong fold could hide."""
    model = load_segformer(folder)
    torch.manual_seed(0)
    for value in model.state_dict().values():
        if value.ndim == 1:
            value += torch.rand_like(value) * 0.5
    return model


def assert_equals_stock(model, size=(64, 96)):
    images = torch.randn(2, 3, *size)
    with torch.inference_mode():
        expected = model.net(images).logits
        logits = model(images)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)


def rewrite(folder, name="config.json", **changes):
    file = folder / name
    file.write_text(json.dumps({**(json.loads(file.read_text()) if file.exists() else {}), **changes}))


def test_it_meets_the_contract(model, tmp_path):
    assert (model.classes, model.untrained) == (["sand", "coral", "fish"], False)
    check_semantic(model, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(32, 32), (64, 96), (67, 131), (203, 33)])
@pytest.mark.parametrize("band", [1, 5000, 2**30])
def test_the_fast_path_equals_stock_at_any_size_and_band(model, size, band, monkeypatch):
    monkeypatch.setattr(segformer_fast, "BAND_ELEMENTS", band)
    assert_equals_stock(model, size)


@pytest.mark.parametrize("option", ["fold_head", "fast_encoder"])
def test_each_half_of_the_fast_path_works_alone(model, option):
    setattr(model, option, False)
    assert_equals_stock(model)


def test_an_accelerator_gets_whole_images_in_pieces_that_cuda_can_upsample():
    pieces = segformer_fast.bands(torch.empty(64, 256, 256, 64, device="meta"), 768)
    assert [image for images, _ in pieces for image in range(64)[images]] == list(range(64))
    assert all(rows == slice(0, 256) for _, rows in pieces)
    assert all(1 < images.stop - images.start < 2**31 / (256 * 256 * 768) for images, _ in pieces)


def test_pieces_of_several_images_equal_stock(model, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    images = torch.randn(3, 3, 45, 70)
    with torch.inference_mode():
        logits = model(images)
        monkeypatch.undo()
        torch.testing.assert_close(logits, model.net(images).logits, atol=1e-4, rtol=1e-4)


def test_the_fast_path_follows_the_weights(model, folder):
    assert_equals_stock(model)
    model.train()(torch.randn(2, 3, 64, 64)).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert_equals_stock(model.eval())
    model.load_state_dict(load_segformer(folder).state_dict())
    assert_equals_stock(model)
    assert_equals_stock(torch.nn.SyncBatchNorm.convert_sync_batchnorm(model))
    assert_equals_stock(model.to(memory_format=torch.channels_last))
    with torch.inference_mode():
        assert model.double()(torch.randn(1, 3, 32, 32).double()).dtype == torch.float64


def add_lora(part, targets):
    from peft import LoraConfig, inject_adapter_in_model

    inject_adapter_in_model(LoraConfig(target_modules=targets, init_lora_weights=False), part)


def test_the_fast_path_includes_unmerged_lora(model):
    add_lora(model.backbone, model.lora_targets)
    with collect_warnings() as warnings:
        assert_equals_stock(model.eval())
        assert_equals_stock(model)  # By now, the stock encoder has left its hooks.
    assert not warnings


def first_block(model):
    return model.backbone.stages[0].blocks[0]


def subclass_a_block(model):
    class Doubled(type(first_block(model))):
        def forward(self, *arguments, **options):
            return 2 * super().forward(*arguments, **options)

    first_block(model).__class__ = Doubled


def rename_a_layer(model):
    """As another version of transformers might."""
    mlp = first_block(model).mlp
    mlp.dense1 = vars(mlp)["fc1"] = mlp._modules.pop("fc1")


def widen_a_filter(model):
    holder = first_block(model).mlp.dwconv
    holder.dwconv = torch.nn.Conv2d(holder.dwconv.groups, holder.dwconv.groups, 5, padding=2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (subclass_a_block, "encoder.stages.0.blocks.0 is an unexpected Doubled"),
        (rename_a_layer, "encoder.stages.0.blocks.0.mlp has other parts"),
        (widen_a_filter, "mlp.dwconv.dwconv is an unexpected Conv2d"),
        (lambda model: first_block(model).mlp.register_forward_hook(lambda *call: -call[2]), "mlp has a hook"),
        (lambda model: setattr(first_block(model).mlp, "forward", lambda maps, *_: maps), "has its own forward"),
        (lambda model: setattr(model.net.decode_head, "activation", torch.nn.GELU()), "is an unexpected GELU"),
        (lambda model: add_lora(model.net.decode_head, ["proj"]), "head.linear_projections.0.proj is an unexpected"),
    ],
)
def test_what_the_fast_path_does_not_know_runs_as_stock_with_a_warning(model, change, reason):
    change(model)
    with collect_warnings() as warnings:
        assert_equals_stock(model.eval())
    assert [warning.code for warning in warnings] == ["stock_path"]
    assert reason in warnings[0].text


def test_a_layer_left_in_training_mode_is_respected(model):
    model.net.decode_head.batch_norm.train()
    assert_equals_stock(model)


def test_autocast_is_about_as_exact_as_stock(model):
    images = torch.randn(1, 3, 64, 64)
    with torch.inference_mode():
        exact = model.net(images).logits
        with torch.autocast("cpu", torch.bfloat16):
            ours, stock = model(images), model.net(images).logits
    assert (ours - exact).abs().mean() < 2 * (stock - exact).abs().mean()


@pytest.mark.slow
def test_labels_equal_stock_on_a_real_frame(shared_data):
    model = load_segformer(shared_data / "tiny_segformer")
    stock = SegformerForSemanticSegmentation.from_pretrained(shared_data / "tiny_segformer")
    frame = Image.open(min((shared_data / "coralscapes" / "leftImg8bit" / "test").rglob("*.png"))).convert("RGB")
    tile = (torch.from_numpy(np.array(frame))[:, :1024] / 255 - torch.tensor(model.mean)) / torch.tensor(model.std)
    images = tile.permute(2, 0, 1)[None]
    with torch.inference_mode():
        ours, expected = (
            F.interpolate(logits, (1024, 1024), mode="bilinear").max(1).indices
            for logits in (model(images), stock(images).logits)
        )
    assert len(expected.unique()) > 3
    assert (ours == expected).float().mean() >= 0.9999


def test_only_the_normalisation_is_taken_from_the_processor(folder):
    rewrite(
        folder,
        "preprocessor_config.json",
        image_mean=[0.1, 0.2, 0.3],
        image_std=0.5,
        size=512,
        do_reduce_labels=True,
    )
    model = load_segformer(folder)
    assert (model.mean, model.std) == ((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))
    assert model(torch.zeros(1, 3, 64, 96)).shape == (1, 3, 16, 24)


@pytest.mark.parametrize(
    "names",
    [
        {"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"},
        {"0": 0, "1": 1, "2": 2},
        {"1": "a", "2": "b", "3": "c"},
    ],
)
def test_placeholders_and_misnumbered_names_name_no_class(folder, names):
    rewrite(folder, id2label=names)
    assert load_segformer(folder).classes == [None] * 3


def test_half_precision_and_a_kernel_named_in_the_config_are_not_followed(folder, capfd):
    SegformerForSemanticSegmentation.from_pretrained(folder).half().save_pretrained(folder)
    rewrite(folder, attn_implementation="not_installed")
    capfd.readouterr()
    assert {parameter.dtype for parameter in load_segformer(folder).parameters()} == {torch.float32}
    assert capfd.readouterr().err == ""


def test_a_backbone_keeps_its_weights_and_gets_an_untrained_head(tmp_path):
    model = load_segformer(save_segformer(tmp_path, 10, head=False))
    saved = next(value for key, value in load_file(tmp_path / "model.safetensors").items() if value.shape[-1] == 7)
    assert model.untrained
    assert torch.equal(model.backbone.stages[0].patch_embeddings.proj.weight, saved)
    assert_equals_stock(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda key: None if key.endswith("linear_fuse.weight") else key, r"Missing keys \(1\)"),
        (lambda key: None if key.endswith("batch_norm.running_var") else key, r"Missing keys \(1\)"),
        (lambda key: f"foo.{key}", r"Unexpected keys \(\d+\): foo"),
        (lambda key: key.replace("decode_head", "other_head"), r"Unexpected keys \(\d+\): other_head"),
    ],
)
def test_weights_that_do_not_fit_are_refused(folder, change, message):
    file = folder / "model.safetensors"
    save_file({change(key): value.clone() for key, value in load_file(file).items() if change(key)}, file)
    with pytest.raises(ValueError, match=message):
        load_segformer(folder)


def test_a_config_with_another_number_of_classes_is_refused(folder):
    rewrite(folder, id2label={"0": "a", "1": "b"})
    with pytest.raises(ValueError, match=r"classifier.bias is \[3\] instead of \[2\]"):
        load_segformer(folder)


def test_a_raw_state_dict_shows_its_size_and_outputs(tmp_path):
    random = load_segformer(size="b0")
    assert (random.untrained, random.history) == (True, "generic")
    random.new_head(list("abcde"))
    torch.save({"model_state_dict": random.net.state_dict()}, tmp_path / "b0.pth")
    model = load_segformer(tmp_path / "b0.pth")
    assert (model.classes, model.untrained) == ([None] * 5, False)
    torch.testing.assert_close(model.state_dict(), random.state_dict())
