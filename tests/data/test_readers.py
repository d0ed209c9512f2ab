"""However an image or a mask was saved, it gives the clean file's pixels or a message."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from segharness.data.images import read_image
from segharness.data.masks import read_class_mask, write_class_mask
from segharness.data.own_labels import own_labels
from segharness.data.sample import File
from segharness.errors import UserError
from segharness.labels import LabelSpace
from segharness.limits import adjusted_limits
from tests.helpers import save

MASK = np.uint8([[0, 1], [2, 1]])
THREE = own_labels(["a", "b", "c"])


def paletted(indices, colours):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette([part for colour in colours for part in colour])
    return picture


def read(tmp_path, picture, labels=THREE, name="mask.png", palette="auto", **options):
    picture.save(tmp_path / name, **options)
    return read_class_mask(File(tmp_path / name), labels, palette).tolist()


@pytest.mark.parametrize(
    ("picture", "name", "options"),
    [
        (paletted(MASK, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]), "palette.png", {}),
        (paletted(MASK, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]), "two-bit.png", {"bits": 2, "transparency": 0}),
        (paletted(MASK, [(0, 0, 0), (128, 128, 128), (255, 255, 255)]), "shown-in-grey.png", {}),
        (Image.fromarray(MASK.astype(np.uint16)), "16-bit.png", {}),
        (Image.fromarray(MASK.astype(np.int32)), "32-bit.tif", {}),
        (Image.fromarray(MASK.astype(np.float32)), "float.tif", {}),
        (Image.fromarray(MASK), "compressed.TIFF", {"compression": "tiff_lzw"}),
        (Image.fromarray(MASK), "grey.bmp", {}),
        (Image.fromarray(MASK), "lossless.webp", {"lossless": True}),
        *((Image.fromarray(MASK).convert(mode), f"{mode}.png", {}) for mode in ("RGB", "RGBA", "LA")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mask_keeps_its_values(tmp_path, picture, name, options):
    assert read(tmp_path, picture, name=name, **options) == MASK.tolist()


@pytest.mark.parametrize(
    "array", [MASK, MASK.astype(">i8"), MASK[None], MASK[..., None].astype(float), MASK.T.copy().T]
)
def test_an_array_is_a_mask(tmp_path, array):
    np.save(tmp_path / "mask.npy", array)
    assert read_class_mask(File(tmp_path / "mask.npy"), THREE).tolist() == MASK.tolist()


@pytest.mark.parametrize("array", [MASK / 3, np.zeros((3, 2, 2)), np.array([[{}]]), MASK - np.int8(1)])
def test_an_array_that_holds_no_classes_is_refused(tmp_path, array):
    np.save(tmp_path / "odd.npy", array)
    with pytest.raises(UserError, match=r"odd\.npy"):
        read_class_mask(File(tmp_path / "odd.npy"), THREE)


@pytest.mark.parametrize("values", [[0, 1], [0, 255]])
def test_a_one_bit_mask_holds_the_two_classes(tmp_path, values):
    assert read(tmp_path, Image.fromarray(np.array([[False, True]])), own_labels(["a", "b"], values)) == [[0, 1]]


def test_a_colour_mask_needs_a_table_that_has_its_colours(tmp_path):
    picture = Image.fromarray(np.uint8([[(0, 0, 0), (255, 0, 0)]]))
    with pytest.raises(UserError, match=r"mask\.png is a colour mask.*dataset\.colours"):
        read(tmp_path, picture)
    assert read(tmp_path, picture, own_labels(["a", "b"], colours=[[0, 0, 0], [255, 0, 0]])) == [[0, 1]]
    with pytest.raises(UserError, match=r"not in the colour table: \(255, 0, 0\)"):
        read(tmp_path, picture, own_labels(["a", "b"], colours=[[0, 0, 0], [0, 255, 0]]))


def test_a_palette_that_an_optimiser_renumbered_is_never_guessed_at(tmp_path):
    picture = paletted([[0, 1]], [(2, 2, 2), (0, 0, 0)])
    with pytest.raises(UserError, match=r"dataset\.palette=index or dataset\.palette=colour"):
        read(tmp_path, picture)
    assert read(tmp_path, picture, palette="colour") == [[2, 0]]
    assert read(tmp_path, picture, palette="index") == [[0, 1]]
    assert read(tmp_path, paletted([[0, 1]], [(0, 0, 0), (255, 255, 255)]), own_labels(["a", "b"], [0, 255])) == [
        [0, 1]
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {}), ("renamed.png", {"format": "JPEG"}), ("a.webp", {}), ("a.tif", {"compression": "jpeg"})],
)
def test_a_lossy_mask_is_refused_though_its_values_are_in_range(tmp_path, name, options):
    mask = np.zeros((16, 16), np.uint8)
    mask[3:10, 3:10] = 5
    with pytest.raises(UserError, match=f"{name} is a lossy mask"):
        read(tmp_path, Image.fromarray(mask), own_labels(list("abcdefgh")), name, quality=75, **options)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.bmp"), ("RGBA", "a.png"), ("P", "a.png"), ("CMYK", "a.tif"), ("RGB", "a.webp"), ("RGB", "a.TIFF")],
)
def test_an_image_is_read_as_rgb(tmp_path, mode, name):
    pixels = np.uint8([[(255, 0, 0), (0, 0, 255)]])
    Image.fromarray(pixels).convert(mode).save(tmp_path / name, lossless=True)
    assert read_image(File(tmp_path / name)).tolist() == pixels.tolist()


def test_a_16_bit_image_is_scaled_from_its_white_level(tmp_path):
    assert read_image(File(save(tmp_path / "a.png", [0, 257 * 9, 65535], np.uint16)))[0, :, 0].tolist() == [0, 9, 255]
    twelve_bits = File(save(tmp_path / "b.png", [0, 4095], np.uint16))
    with pytest.raises(UserError, match=r"dataset\.white_level"):
        read_image(twelve_bits)
    assert read_image(twelve_bits, 4095)[0, :, 0].tolist() == [0, 255]


def test_exif_rotation_is_applied(tmp_path):
    pixels, exif = np.zeros((16, 32), np.uint8), Image.Exif()
    pixels[:, :16], exif[0x0112] = 255, 6
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    image = read_image(File(tmp_path / "a.jpg"))
    assert image.shape == (32, 16, 3)
    assert image[:16].min() > 240 > 15 > image[16:].max()


def test_an_image_past_the_pixel_limit_is_refused(tmp_path):
    with adjusted_limits({"pixels": 3}), pytest.raises(UserError, match=r"limits\.pixels=4"):
        read_image(File(save(tmp_path / "a.png", MASK)))


class InMemory:
    name = "in memory"

    def __init__(self, data):
        self.read = lambda: data


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(["PNG", "BMP", "TIFF", "WEBP", "npy"]), st.data())
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_pixels_or_our_error_and_a_damaged_png_never_wrong_pixels(kind, data):
    mask, file = np.tile(MASK, (4, 4)), io.BytesIO()
    np.save(file, mask) if kind == "npy" else Image.fromarray(mask).save(file, kind, lossless=True)
    damaged = bytearray(file.getvalue())
    at = data.draw(st.integers(0, len(damaged) - 1))
    damaged[at : data.draw(st.sampled_from([at + 1, None]))] = data.draw(st.binary(max_size=1))
    try:
        with adjusted_limits({"pixels": 10**6}):
            pixels = read_class_mask(InMemory(bytes(damaged)), THREE)
    except UserError:
        return
    assert pixels.ndim == 2
    assert kind != "PNG" or np.array_equal(pixels, mask)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 255) | st.integers(0, 65535), min_size=2, max_size=12, unique=True))
def test_a_written_mask_reads_back_in_any_label_space(tmp_path_factory, values):
    labels = LabelSpace.of([f"c{value}" for value in values], values, ignore=values[:1])
    indices, path = np.arange(labels.void + 1)[None], tmp_path_factory.mktemp("mask") / "mask.png"
    write_class_mask(path, indices, labels)
    assert np.asarray(Image.open(path)).tolist() == [[*values[1:], values[0]]]
    assert read_class_mask(File(path), labels).tolist() == indices.tolist()
