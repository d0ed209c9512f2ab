import pytest
import segmentation_models_pytorch as smp
import torch

from segharness.models.smp import load_smp

from .checks import check_semantic
from .tiny import save_checkpoint

SLIM = {"decoder_channels": [8] * 5}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", sorted(set(smp.MODEL_ARCHITECTURES_MAPPING) - {"dpt"}))
def test_each_architecture_meets_the_contract(architecture, tmp_path):
    check_semantic(load_smp(architecture, "tu-test_resnet", pretrained=False), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "encoder", "options"),
    [
        ("fpn", "tu-hrnet_w18_small", {}),
        ("pspnet", "resnet18", {"aux_params": {"classes": 2}}),
        ("dpt", "tu-test_vit", {"decoder_intermediate_channels": [8] * 4, "decoder_fusion_channels": 8}),
    ],
)
def test_unusual_encoders_meet_the_contract(architecture, encoder, options, tmp_path):
    check_semantic(load_smp(architecture, encoder, pretrained=False, options=options), tmp_path)


def test_padding_is_cut_off_the_logits():
    model, images = load_smp("fpn", "tu-test_resnet", pretrained=False), torch.randn(1, 3, 40, 70)
    with torch.inference_mode():
        expected = model.net(torch.nn.functional.pad(images, (0, 26, 0, 24)))[..., :40, :70]
        assert torch.equal(model(images), expected)


@pytest.fixture(scope="module")
def stock():
    return smp.Unet("resnet18", encoder_weights=None, classes=5, **SLIM).eval()


def test_a_raw_state_dict_loads_with_the_encoder_of_its_own_library(stock, tmp_path, caplog):
    torch.save(stock.state_dict(prefix="module."), tmp_path / "unet.pth")
    model, images = (
        load_smp("unet", "tu-resnet18", tmp_path / "unet.pth", options=SLIM),
        torch.randn(1, 3, 45, 70),
    )
    with torch.inference_mode():
        assert torch.equal(model(images), stock(images))
    assert (model.classes, model.untrained, model.history) == ([None] * 5, False, "unknown")
    assert "model.encoder=resnet18" in caplog.text
    with pytest.raises(ValueError, match=r"They fit with model\.encoder=resnet18"):
        load_smp("unet", "tu-test_resnet", tmp_path / "unet.pth", options=SLIM)


def test_a_saved_folder_describes_itself_and_gives_logits(tmp_path):
    stock = smp.FPN("tu-test_resnet", encoder_weights=None, classes=4, activation="softmax2d").eval()
    stock.save_pretrained(tmp_path)
    model, images = load_smp(weights=tmp_path), torch.randn(1, 3, 64, 64)
    with torch.inference_mode():
        torch.testing.assert_close(model(images).softmax(1), stock(images))
    with pytest.raises(ValueError, match="holds a fpn, not a unet"):
        load_smp("unet", weights=tmp_path)


def test_a_checkpoint_brings_its_own_encoder(tmp_path):
    model = load_smp("unet", "tu-test_resnet", pretrained=False, options=SLIM)
    assert load_smp("unet", weights=save_checkpoint(tmp_path / "best.ckpt", model)).spec() == model.spec()


def test_the_normalisation_is_the_encoders():
    assert load_smp("unet", "tu-test_resnet", pretrained=False).mean == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"architecture": "unet2"}, "Choose from unet, "),
        ({"encoder": "resnet19"}, "model.encoder=resnet19 is unknown"),
        ({"encoder": "tu-resnet19"}, "timm has no model named resnet19"),
        ({"options": {"classes": 3}}, "classes cannot be set"),
        ({"options": {"decoder_channels": [8]}}, "Change model.encoder or model.options"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        load_smp(**arguments, pretrained=False)
