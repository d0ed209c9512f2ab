"""Any number of bands, from the files to the report."""

import json

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from sklearn.metrics import jaccard_score
from torch import nn

from segharness.models.smp import load_smp
from segharness.training.checkpoint import read_metadata
from tests.helpers import evaluate, results_of, run
from tests.rasters import PLACE, geotiff

QUICK = ["num_workers=0", "examples=0"]
AS_STORED = ["model.mean=[0]", "model.std=[1]"]


class Exceeds(nn.Module):
    """The second class wherever one band exceeds another."""

    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, images):
        return images[:, [self.second - 1, self.first - 1]]


def exceeds(first, second):
    return ["model=module", f"model.target={__name__}.Exceeds", f"model.args={{first:{first},second:{second}}}"]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Five bands of uint16. Only the last tells the classes apart, by less than one step of 8 bits."""
    root, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    for number in range(2):
        truth = np.kron(random.integers(0, 2, (2, 2), np.uint8), np.ones((16, 16), np.uint8))
        bands = random.integers(1000, 1003, (5, 32, 32)).astype(np.uint16)
        bands[4] = np.where(truth, 1010, 990)
        geotiff(root / f"images/{number}.tif", bands, **PLACE)
        geotiff(root / f"masks/{number}.tif", truth, **PLACE)
    return root


def dataset(root, *splits):
    prefixes = [f"dataset.{split}" for split in splits] or ["dataset"]
    paths = [f"{prefix}.{kind}={root / kind}" for prefix in prefixes for kind in ("images", "masks")]
    return ["dataset=folder", "dataset.classes=[dry,water]", *paths]


def test_water_is_where_green_exceeds_near_infrared(shared_data, tmp_path):
    image, labels = (shared_data / f"floods/Spain_7370579_{kind}Hand.tif" for kind in ("S2", "Label"))
    data = ["dataset=folder", f"dataset.images={image.parent}", f"dataset.masks={image.parent}", "dataset.ignore=-1"]
    data += ["dataset.image_suffix=_S2Hand", "dataset.mask_suffix=_LabelHand", "dataset.classes=[dry,water]"]
    job = [*data, "dataset.bands=all", "dataset.white_level=10000", *exceeds(3, 8), *AS_STORED, *QUICK]
    results = evaluate(tmp_path, *job, "save_predictions=true", "inference=tiled", "inference.window=200")
    with rasterio.open(image) as scene, rasterio.open(tmp_path / "predictions/Spain_7370579.tif") as saved:
        water = scene.read(3) > scene.read(8)
        assert (saved.crs, saved.transform) == (scene.crs, scene.transform)
        assert np.array_equal(saved.read(1), water)
    with rasterio.open(labels) as file:
        truth = file.read(1)
    expected = jaccard_score(truth[truth >= 0], water[truth >= 0], average="macro")
    assert results["metrics"]["miou"] == pytest.approx(expected, abs=1e-12)
    assert round(expected, 6) == 0.780755


def test_the_fourth_of_four_8_bit_bands_is_used_by_an_onnx_model(tmp_path):
    bands = np.random.default_rng(0).integers(0, 256, (4, 16, 16), np.uint8)
    geotiff(tmp_path / "images/a.tif", bands)
    geotiff(tmp_path / "masks/a.tif", (bands[3] > bands[0]).astype(np.uint8))
    torch.onnx.export(Exceeds(4, 1), (torch.zeros(1, 4, 16, 16),), tmp_path / "net.onnx", dynamo=False)
    model = ["model=onnx", f"model.weights={tmp_path / 'net.onnx'}", *AS_STORED]
    results = evaluate(tmp_path / "run", *dataset(tmp_path), "dataset.bands=all", *model, *QUICK)
    assert results["metrics"]["miou"] == 1
    assert "bands_left_out" not in results["warning_codes"]


def test_resized_inference_keeps_the_depth_and_pictures_show_the_view(scenes, tmp_path):
    job = [*dataset(scenes), "dataset.bands=[2,5]", "dataset.rgb_bands=[5]", *exceeds(2, 1), *AS_STORED]
    results = evaluate(tmp_path, *job, "inference=resized", "inference.size=[16,16]", "num_workers=0", "examples=1")
    assert results["metrics"]["miou"] > 0.99
    assert results["protocol"]["reading"] == {"white_level": None, "palette": "auto", "bands": [2, 5], "rgb_bands": [5]}
    picture, truth = (np.array(Image.open(next(tmp_path.glob(f"examples/0*{kind}*")))) for kind in ("image", "truth"))
    assert np.array_equal(picture[..., 0] > 128, truth)


def test_the_audit_reads_the_bands(scenes, tmp_path):
    run("audit", *dataset(scenes), "dataset.bands=all", "num_workers=0", f"output_dir={tmp_path}").ok()
    kinds = {finding["kind"] for finding in json.loads((tmp_path / "audit.json").read_text())["findings"]}
    assert not kinds & {"unreadable_image", "blank_image"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["dataset.bands=all"], ["takes only RGB", "gives 5 bands", "dataset.bands=[1,2,3]"]),
        (["dataset.bands=[1,2,3]"], ["around 1001", "dataset.white_level=10000"]),
    ],
)
def test_a_model_for_rgb_refuses_other_bands_and_scales(scenes, tmp_path, keys, words):
    model = ["+model._target_=tests.stubs.Small", "model.allow_untrained=true"]
    run("evaluate", *dataset(scenes), *keys, *model, *QUICK, f"output_dir={tmp_path}").refused(*words)


SMALL = {"encoder_depth": 3, "decoder_channels": [8, 8, 8]}


@pytest.mark.parametrize("bands", [1, 13])
def test_an_adapted_first_layer_answers_to_grey_as_before(bands):
    model = load_smp("unet", "tu-test_resnet", pretrained=False, options=SMALL)
    first_layer = next(model.parameters()).detach().clone()
    grey = torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    before = model(grey.expand(-1, 3, -1, -1))
    model.adapt_input(bands, (3, 2, 1) if bands > 3 else (0, 0, 0))
    assert torch.allclose(model(grey.expand(-1, bands, -1, -1)), before, atol=1e-4)
    assert model.untrained
    if bands > 3:
        assert torch.allclose(next(model.parameters())[:, [3, 2, 1]] * bands / 3, first_layer)


@pytest.mark.slow
def test_a_unet_learns_from_a_further_band_and_its_checkpoint_keeps_the_bands(scenes, tmp_path):
    model = ["model=unet", "model.encoder=tu-test_resnet", "model.pretrained=false"]
    model += ["+model.options={encoder_depth:3,decoder_channels:[8,8,8]}"]
    recipe = ["trainer.max_steps=30", "trainer.val_check_interval=30", "batch_size=2", "optimizer.lr=0.02"]
    recipe += ["augment.colour=0", "augment.scale=false", "logger=none", *QUICK]
    bands = ["dataset.bands=[2,3,4,5]", "dataset.white_level=10000"]
    run("train", *dataset(scenes, "train", "val"), *bands, *model, *recipe, f"output_dir={tmp_path / 'a'}").ok()
    trained, best = results_of(tmp_path / "a"), tmp_path / "a/checkpoints/best.ckpt"
    assert trained["metrics"]["miou"] > 0.9

    stored = np.stack([rasterio.open(path).read([2, 3, 4, 5]) for path in scenes.glob("images/*")]) / 10000
    normalisation = read_metadata(str(best))["normalisation"]
    np.testing.assert_allclose(normalisation["mean"], stored.mean((0, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(normalisation["std"], stored.std((0, 2, 3)), rtol=1e-3)

    job = [*dataset(scenes), "model=checkpoint", f"model.weights={best}", *QUICK]
    again = evaluate(tmp_path / "b", *job)
    assert again["metrics"]["miou"] == trained["metrics"]["miou"]
    assert again["protocol"]["reading"] == trained["protocol"]["reading"]
    others = [*job, "dataset.bands=[1,3,4,5]"]
    run("evaluate", *others, f"output_dir={tmp_path / 'c'}").refused("trained on the bands 2, 3, 4, 5", "check_bands")
    allowed = evaluate(tmp_path / "d", *others, "dataset.check_bands=false", "dataset.white_level=9999")
    assert "other_normalisation" in allowed["warning_codes"]


@pytest.mark.slow
def test_a_module_is_trained_and_scored_without_a_typed_normalisation(scenes, tmp_path):
    model = ["model=module", "model.target=torch.nn.Conv2d", "model.args={in_channels:5,out_channels:2,kernel_size:1}"]
    recipe = ["trainer.max_steps=10", "trainer.val_check_interval=10", "batch_size=2", "optimizer.lr=0.5"]
    recipe += ["augment.colour=0", "augment.scale=false", "logger=none", *QUICK]
    data = [*dataset(scenes, "train", "val"), "dataset.bands=all"]
    run("train", *data, *model, *recipe, f"output_dir={tmp_path / 'a'}").ok()
    weights = f"model.weights={tmp_path / 'a/checkpoints/best.ckpt'}"
    again = evaluate(tmp_path / "b", *dataset(scenes), *model, weights, *QUICK)
    assert again["metrics"]["miou"] == results_of(tmp_path / "a")["metrics"]["miou"] > 0.9
    assert not {"other_normalisation", "model"} & set(again["warning_codes"])
