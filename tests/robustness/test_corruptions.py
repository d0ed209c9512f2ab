"""The corruptions as functions of an image."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from segharness import UserError
from segharness.transforms import optics
from segharness.transforms.catalogue import BUILT_IN
from segharness.transforms.corruption import SEVERITIES, Corruption
from tests.robustness.parts import Tint, darken, speckle

PHOTOS = ("coralscapes/leftImg8bit/test/*/*", "loveda/Train/Rural/images_png/3.png", "unlabelled/mushroom_beds/*_2.jpg")
RANDOM = {"gaussian_noise", "motion_blur", "low_light", "turbidity", "marine_snow", "haze"}


def noise(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def flat(colour, side=32):
    return torch.tensor(colour, dtype=torch.uint8)[:, None, None].expand(3, side, side)


def light_of(values):
    return np.where(values <= 0.04045 * 255, values / 255 / 12.92, ((values / 255 + 0.055) / 1.055) ** 2.4)


@pytest.fixture(scope="module")
def photos(shared_data):
    crops = [Image.open(min(shared_data.glob(pattern))).crop((450, 300, 642, 460)) for pattern in PHOTOS]
    return [torch.from_numpy(np.array(crop.convert("RGB"))).permute(2, 0, 1) for crop in crops]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_distance_from_a_real_photo_rises_with_the_severity(name, photos):
    for photo in photos:
        corrupted = [Corruption(name, severity).apply(photo, "a").float() for severity in SEVERITIES]
        distances = [float((image - photo).square().mean().sqrt()) for image in corrupted]
        assert (np.diff([0, *distances]) > 0).all(), distances
        assert distances[0] < 16


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_image_follows_from_the_seed_and_the_id_alone(name):
    image = noise(3, 17, 40)
    before, state = image.clone(), torch.get_rng_state()
    first = Corruption(name, 4).apply(image, "a")
    assert torch.equal(image, before)
    assert torch.equal(state, torch.get_rng_state())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(first, Corruption(name, 4).apply(image, "a"))
    for other in (Corruption(name, 4).apply(image, "b"), Corruption(name, 4, seed=1).apply(image, "a")):
        assert torch.equal(first, other) == (name not in RANDOM)
    for size in [(1, 1), (2, 9)]:
        assert Corruption(name, 5).apply(noise(3, *size)).shape == (3, *size)


@pytest.mark.parametrize("name", ["defocus_blur", "motion_blur", "low_resolution"])
def test_a_blur_moves_nothing(name):
    image = torch.zeros(1, 48, 72)
    image[:, 12:36, 24:48] = 255
    for severity in SEVERITIES:
        blurred = Corruption(name, severity).apply(image, "a")[0].numpy()
        assert ndimage.center_of_mass(blurred) == pytest.approx((23.5, 35.5), abs=0.05)


def test_convolving_equals_scipys():
    image, kernel = noise(2, 9, 31).float(), noise(7, 7).float()
    expected = ndimage.convolve(image.numpy(), (kernel / kernel.sum()).numpy()[None], mode="nearest")
    np.testing.assert_allclose(optics.convolve(image, kernel), expected, atol=1e-3)


def test_water_and_haze_follow_the_stated_model():
    colour = np.array([255, 60, 20])
    light = light_of(colour)
    deep = light * np.exp(-(np.array([0.22, 0.045, 0.015]) - 0.045) * 5)
    assert light_of(Corruption("red_loss", 3).apply(flat(colour))[:, 0, 0].numpy()) == pytest.approx(deep, abs=0.003)
    for name, optical_depth, veil in [
        ("turbidity", np.array([1, 0.9, 1.1]) * 0.58 * 2, np.array([0.10, 0.26, 0.22])),
        ("haze", np.array([0.9, 1, 1.15]) * 0.6, np.array([0.62, 0.65, 0.70])),
    ]:
        seen = light_of(Corruption(name, 5).apply(flat(colour)).flatten(1).T.numpy())
        distances = -np.log((seen - veil) / (light - veil)) / optical_depth
        assert 0.7 < distances.min() < distances.max() < 1.3


def test_noise_has_its_stated_deviation_and_snow_only_gains_flakes():
    noisy = Corruption("gaussian_noise", 3).apply(flat([128] * 3, 64)).float()
    assert float(noisy.std()) == pytest.approx(0.065 * 255, rel=0.03)
    light, heavy = (Corruption("marine_snow", severity).apply(flat([0] * 3, 64)) for severity in (2, 3))
    assert (heavy >= light).all()
    assert 0 < light.count_nonzero() < heavy.count_nonzero()


@pytest.mark.parametrize("name", BUILT_IN)
def test_other_bands_keep_their_range_and_their_gaps_or_are_refused(name):
    for bands in (3, 5):
        image = noise(bands, 16, 16) + 400.0
        image[0, 3, 3] = torch.nan
        if BUILT_IN[name].needs_rgb:
            with pytest.raises(UserError, match=f"scene has {bands} bands of float32.*defocus_blur"):
                Corruption(name).apply(image, "scene")
        else:
            changed = Corruption(name).apply(image, "scene")
            assert torch.equal(changed.isnan(), image.isnan())
            assert float(changed.nanmean()) == pytest.approx(float(image.nanmean()), rel=0.01)


def test_a_users_function_class_or_object_is_seeded_and_leaves_the_image_alone():
    image = flat([100, 200, 50]).clone()
    assert Corruption(darken, 5).apply(image)[:, 0, 0].tolist() == [50, 100, 25]
    assert Corruption(Tint, 5).apply(image)[:, 0, 0].tolist() == [50, 200, 50]
    assert Corruption(Tint(5, band=1)).apply(image)[:, 0, 0].tolist() == [100, 100, 50]
    assert [Corruption(source).follows_severity for source in (darken, Tint, Tint(5))] == [True, True, False]
    assert image[:, 0, 0].tolist() == [100, 200, 50]
    state = torch.get_rng_state()
    first, again, other = (Corruption(speckle).apply(image, sample_id) for sample_id in "aab")
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image: image[:, 1:], "which the labels do not fit"),
        (lambda image: image.numpy(), "a ndarray"),
        (lambda image: image * 255, "values up to 255"),
        (lambda image: (image * 255).byte(), "uint8"),
        (lambda image: image * torch.nan, "NaN"),
        (lambda image, mask: image, "mask"),
    ],
)
def test_a_users_corruption_that_breaks_the_contract_is_refused(function, words):
    with pytest.raises(UserError, match=words):
        Corruption(function).apply(flat([255, 100, 0]))
