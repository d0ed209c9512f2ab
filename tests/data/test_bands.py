"""Any number of bands: reading, pictures, augmentation and a loop of the user's own."""

import numpy as np
import pytest
import rasterio
import torch

from segharness import FolderData
from segharness.data.augment import Augment, augment
from segharness.data.formats.bands import BandLayout
from segharness.data.formats.images import read_image
from segharness.data.multiband import read_sample_image
from segharness.data.options import DataOptions
from segharness.data.remarks import collect_remarks
from segharness.data.sample import File, Sample
from segharness.data.tensors import normalise
from segharness.errors import UserError
from segharness.parts import Part
from tests.helpers import save
from tests.rasters import PLACE, geotiff


def sample_of(path, **options):
    image, bands = read_sample_image(File(path), DataOptions(**options))
    return Sample("a", image, None, None, bands=bands)


def named(path, values, names):
    with rasterio.open(geotiff(path, values, **PLACE), "r+") as file:
        file.descriptions = names
    return path


def folder(root, images, **options):
    for number, image in enumerate(images):
        geotiff(root / f"images/{number}.tif", image)
        save(root / f"masks/{number}.png", np.zeros(image.shape[1:]))
    paths = {"images": str(root / "images"), "masks": str(root / "masks")}
    data = FolderData(["a", "b"], train=paths, val=paths)
    data.options = DataOptions(**options)
    return data


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32", "float64"])
@pytest.mark.parametrize("white_level", [None, 100])
def test_the_model_gets_the_stored_values_over_the_white_level(tmp_path, dtype, white_level):
    low, high = {"uint8": (0, 255), "uint16": (0, 65535)}.get(dtype, (-30000, 30000))
    stored = np.random.default_rng(0).uniform(low, high, (6, 5, 7)).astype(dtype)
    sample = sample_of(geotiff(tmp_path / "a.tif", stored), bands=[6, 2, 2, 1], white_level=white_level)
    expected = stored[[5, 1, 1, 0]] / (white_level or (255 if dtype == "uint8" else 1))
    assert not sample.is_rgb8
    np.testing.assert_allclose(normalise(sample.image, [0], [1]), expected, rtol=3e-7)


def test_three_8_bit_bands_are_rgb(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.random.default_rng(0).integers(0, 256, (4, 5, 7), np.uint8))
    sample = sample_of(path, bands=[1, 2, 3])
    assert sample.is_rgb8
    assert np.array_equal(sample.picture().permute(1, 2, 0), read_image(File(path)))


@pytest.mark.parametrize(
    ("stored", "tag", "missing"),
    [
        (np.int16([[-9999, 5, -9999], [7, 8, -9999]]), -9999, [[1, 0, 1], [0, 0, 1]]),
        (np.uint16([[0, 5, 0], [7, 8, 0]]), 0, [[0, 0, 1], [0, 0, 1]]),
        (np.uint8([[255, 5, 255], [7, 0, 255]]), 255, [[0, 0, 1], [0, 0, 1]]),
        (np.float32([[np.nan, 0, -3.4e38], [-20, np.inf, 1]]), None, [[1, 0, 1], [0, 1, 0]]),
        (np.float32([[-99.9, 0, 2], [1, 1, 1]]), -99.9, [[1, 0, 0], [0, 0, 0]]),
        (np.float64([[-1.7e308, 0, 2], [1, 1, 1]]), -1.7e308, [[1, 0, 0], [0, 0, 0]]),
    ],
)
def test_no_data_becomes_the_mean_and_is_counted(tmp_path, stored, tag, missing):
    with collect_remarks() as remarks:
        sample = sample_of(geotiff(tmp_path / "a.tif", stored[:, None], nodata=tag), bands="all", white_level=1)
    expected = np.where(missing, 0, (stored.astype(float) - 3) / 2)
    np.testing.assert_allclose(normalise(sample.image, [3, 3], [2, 2])[:, 0], expected, rtol=1e-6)
    assert [(remark["code"], remark["pixels"]) for remark in remarks] == [("no_data", np.any(missing, 0).sum())]
    assert sample.rgb().isfinite().all()


def test_an_internal_mask_marks_no_data(tmp_path):
    with rasterio.open(geotiff(tmp_path / "a.tif", np.ones((2, 1, 2), np.uint16), **PLACE), "r+") as file:
        file.write_mask(np.array([[True, False]]))
    assert sample_of(tmp_path / "a.tif", bands="all").image.isnan().tolist() == [[[False, True]]] * 2


@pytest.mark.parametrize(
    ("names", "options", "shown"),
    [
        (None, {"bands": "all"}, [1, 2, 3]),
        (None, {"bands": [5, 2]}, [5, 5, 5]),
        (None, {"bands": [2, 3, 4, 5], "rgb_bands": [5, 4, 2]}, [5, 4, 2]),
        (("B02", "B03", "B04", "B08", "B8A"), {"bands": "all"}, [3, 2, 1]),
        (("B2", "B3", "B4", "B8", "B11"), {"bands": "all"}, [3, 2, 1]),
        (("nir", "Blue", "Green", "Red", "dsm"), {"bands": "all"}, [4, 3, 2]),
    ],
)
def test_a_picture_shows_the_chosen_view_stretched(tmp_path, names, options, shown):
    stored = np.random.default_rng(0).normal(-15, 4, (5, 20, 20)).astype(np.float32)
    sample = sample_of(named(tmp_path / "a.tif", stored, names or [None] * 5), **options)
    bands = stored[np.array(shown) - 1]
    low, high = np.percentile(bands, [2, 98], axis=(1, 2), keepdims=True)
    assert np.abs(sample.picture().numpy() - 255 * ((bands - low) / (high - low)).clip(0, 1)).max() < 0.51
    np.testing.assert_allclose(sample.rgb(), 255 * bands, rtol=1e-6)


def test_a_view_of_bands_that_are_not_read_is_refused(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.ones((5, 2, 2), np.uint16))
    with pytest.raises(UserError, match=r"rgb_bands has band 5, but dataset\.bands takes only 1, 2"):
        sample_of(path, bands=[1, 2], rgb_bands=[5])
    with pytest.raises(UserError, match=r"dataset\.bands=all"):
        DataOptions(rgb_bands=[1])


@pytest.mark.parametrize(
    ("second", "words"),
    [(np.ones((5, 2, 2), np.uint16), "has 5 bands, but"), (np.ones((4, 2, 2), np.uint8), "differ in bit depth")],
)
def test_images_that_differ_in_their_bands_are_refused(tmp_path, second, words):
    data = folder(tmp_path, [np.ones((4, 2, 2), np.uint16), second], bands="all")
    with pytest.raises(UserError, match=words):
        [data.load(item) for item in data.split("train").items]


def test_the_statistics_pool_the_valid_pixels_and_standardise_a_user_s_batches(tmp_path):
    random = np.random.default_rng(0)
    images = [random.normal(1000 * side, 30, (4, side, side)).astype(np.float32) for side in (4, 9)]
    for image in images:
        image[0, 0], image[3] = np.nan, 7
    data = folder(tmp_path, images, bands="all", white_level=10)
    pixels = np.concatenate([image.reshape(4, -1) for image in images], axis=1).astype(float) / 10
    mean, std = data.band_statistics()
    np.testing.assert_allclose(mean, np.nanmean(pixels, axis=1), rtol=1e-5)
    np.testing.assert_allclose(std, [*np.nanstd(pixels[:3], axis=1), 1], rtol=1e-5)

    changes = {"scale": [0.8, 1.2], "rotation": 30, "crop": 8, "flip": True, "colour": 0.3}
    data.configure_loaders(batch_size=2, augment=changes)
    batch, masks = data.as_tensors(next(iter(data.train_dataloader())), mean, std)
    assert batch.shape == (2, 4, *masks.shape[1:])
    assert batch.isfinite().all()
    plain, _ = data.as_tensors(next(iter(data.val_dataloader())))
    np.testing.assert_allclose(plain[1], np.nan_to_num(images[1]) / 10, rtol=1e-6)
    with pytest.raises(UserError, match="4 bands, but the mean and std have 3 values"):
        data.as_tensors(next(iter(data.val_dataloader())), [0, 0, 0], [1, 1, 1])


def test_colour_augmentation_nearly_keeps_the_ratios_of_bands_and_clips_nothing():
    torch.manual_seed(0)
    image, masks = torch.randn(13, 4, 4) * 1000, torch.zeros(1, 4, 4, dtype=torch.uint8)
    gains = torch.stack([augment(image, masks, Augment(colour=0.4), 2)[0] / image for _ in range(50)])
    assert torch.allclose(gains, gains[..., :1, :1])
    assert (gains.amax(1) / gains.amin(1)).max() < 1.05 / 0.95
    assert 0.57 < gains.min() < 0.7 < 1.3 < gains.max() < 1.47


def test_a_user_s_transform_gets_white_as_1_and_no_nan():
    seen = []

    def halve(image, mask):
        seen.append(image.flatten().tolist())
        return image / 2, mask

    part = Part("augment", "halve", lambda: halve)
    image = torch.tensor([[[255, 765, torch.nan]]])
    changed, _ = augment(image, torch.zeros(1, 1, 3, dtype=torch.uint8), Augment(part=part), 2)
    assert seen == [[1, 3, 2]]
    assert changed.flatten().tolist() == [127.5, 382.5, 255]


@pytest.mark.parametrize(
    ("numbers", "names", "matches", "named_otherwise"),
    [
        ((3, 8), (None, None), True, False),
        ((1, 2), ("B03", "b08"), True, False),
        ((3, 8), ("VV", "VH"), True, True),
        ((3, 8), ("B8", "B3"), False, True),
        ((8, 3), (None, None), False, False),
    ],
)
def test_bands_are_told_by_their_names_and_then_by_their_numbers(numbers, names, matches, named_otherwise):
    trained, given = BandLayout((3, 8), ("B3", "B8"), 1), BandLayout(numbers, names, 1)
    assert (given.matches(trained), given.is_named_otherwise(trained)) == (matches, named_otherwise)
