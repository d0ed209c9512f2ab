"""A model gets the values that its own library would give it."""

import json

import pytest
import segmentation_models_pytorch as smp
import torch
import transformers
from timm import get_pretrained_cfg

from segharness.data.tensors import normalise
from segharness.models.checkpoint import load_checkpoint
from segharness.models.segformer import load_segformer
from segharness.models.smp import encoder_normalisation, load_smp
from segharness.models.transformers_semantic import load_transformers

from .test_transformers_semantic import save
from .tiny import save_checkpoint, save_segformer

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = ((0.5,) * 3, (0.5,) * 3)
DPN = ((0.48627450980392156, 0.4588235294117647, 0.40784313725490196), (0.23482446870963955,) * 3)
# Every entry of smp 0.5.0's `_legacy_pretrained_settings` that is not ImageNet's.
UNUSUAL = {
    **dict.fromkeys(["dpn68", "dpn68b", "dpn92", "dpn98", "dpn107", "dpn131"], DPN),
    **dict.fromkeys(["inceptionresnetv2", "inceptionv4", "xception"], HALVES),
    **{f"timm-tf_efficientnet_lite{number}": HALVES for number in range(5)},
}
IMAGE = torch.randint(256, (3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_every_encoder_of_smp_has_the_normalisation_in_its_table():
    assert UNUSUAL.keys() <= smp.encoders.encoders.keys()
    for encoder in smp.encoders.encoders:
        torch.testing.assert_close(encoder_normalisation(encoder), UNUSUAL.get(encoder, IMAGENET), msg=encoder)


@pytest.mark.filterwarnings("ignore:`timm-` encoders are deprecated")
def test_efficientnet_lite_is_normalised_as_in_timm():
    model = load_smp("linknet", "timm-tf_efficientnet_lite0", pretrained=False)
    config = get_pretrained_cfg("tf_efficientnet_lite0")
    assert (model.mean, model.std) == (config.mean, config.std)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_segformer(tmp_path_factory.mktemp("segformer"), 2)


@pytest.mark.parametrize(
    ("options", "doubtful"),
    [
        ({}, False),
        ({"rescale_factor": 1 / 127.5, "image_mean": [1, 1, 1], "image_std": [1, 1, 1]}, False),
        ({"rescale_factor": 1 / 256, "do_normalize": False}, False),
        ({"do_rescale": False, "image_mean": [124, 116, 104], "image_std": [58, 57, 57]}, False),
        ({"do_rescale": False, "do_normalize": False}, True),
        ({"do_rescale": False}, True),
    ],
)
def test_a_processors_rescaling_is_folded_into_the_mean_and_std(folder, options, doubtful, caplog):
    processor = transformers.SegformerImageProcessor(do_resize=False, **options)
    processor.save_pretrained(folder)
    model, expected = load_segformer(folder), processor(IMAGE, return_tensors="pt").pixel_values[0]
    torch.testing.assert_close(normalise(IMAGE, model.mean, model.std), expected.float(), atol=1e-4, rtol=1e-5)
    assert ("do_rescale=false" in caplog.text) == doubtful


def test_a_rounded_factor_changes_nothing_and_an_impossible_one_is_refused(folder):
    (folder / "preprocessor_config.json").write_text(json.dumps({"rescale_factor": 0.00392157}))
    assert load_segformer(folder).mean == IMAGENET[0]
    (folder / "preprocessor_config.json").write_text(json.dumps({"rescale_factor": 0}))
    with pytest.raises(ValueError, match="rescale_factor=0"):
        load_segformer(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "bgr"), [("MobileViT", True), ("MobileViT", False), ("MobileViTV2", True)])
def test_mobilevit_gets_bgr_without_normalisation_and_keeps_that_in_a_checkpoint(name, bgr, tmp_path):
    processor = transformers.MobileViTImageProcessor(do_resize=False, do_center_crop=False, do_flip_channel_order=bgr)
    processor.save_pretrained(save(name, tmp_path))
    stock, model = transformers.AutoModelForSemanticSegmentation.from_pretrained(tmp_path), load_transformers(tmp_path)
    with torch.no_grad():
        expected = stock(**processor(IMAGE, return_tensors="pt")).logits
        for loaded in (model, load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", model))):
            difference = loaded(normalise(IMAGE[None], loaded.mean, loaded.std)) - expected
            assert difference.abs().max() < 1e-3 * expected.abs().max()
