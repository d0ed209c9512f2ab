"""However an image or a mask was saved, it gives the clean file's pixels or a message."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from segharness.data.formats.images import read_image
from segharness.data.formats.masks import read_class_mask, write_class_mask
from segharness.data.sample import File
from segharness.data.user_labels import user_labels
from segharness.errors import UserError
from segharness.labels import LabelSpace
from segharness.limits import adjusted_limits
from tests.helpers import save

MASK = np.uint8([[0, 1], [2, 1]])
THREE = user_labels(["a", "b", "c"])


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
    assert read(tmp_path, Image.fromarray(np.array([[False, True]])), user_labels(["a", "b"], values)) == [[0, 1]]


def test_a_colour_mask_needs_a_table_that_has_its_colours(tmp_path):
    picture = Image.fromarray(np.uint8([[(0, 0, 0), (255, 0, 0)]]))
    with pytest.raises(UserError, match=r"mask\.png is a colour mask.*dataset\.colours"):
        read(tmp_path, picture)
    assert read(tmp_path, picture, user_labels(["a", "b"], colours=[[0, 0, 0], [255, 0, 0]])) == [[0, 1]]
    with pytest.raises(UserError, match=r"not in the colour table: \(255, 0, 0\)"):
        read(tmp_path, picture, user_labels(["a", "b"], colours=[[0, 0, 0], [0, 255, 0]]))


def test_a_palette_that_an_optimiser_renumbered_is_never_guessed_at(tmp_path):
    picture = paletted([[0, 1]], [(2, 2, 2), (0, 0, 0)])
    with pytest.raises(UserError, match=r"dataset\.palette=index or dataset\.palette=colour"):
        read(tmp_path, picture)
    assert read(tmp_path, picture, palette="colour") == [[2, 0]]
    assert read(tmp_path, picture, palette="index") == [[0, 1]]
    assert read(tmp_path, paletted([[0, 1]], [(0, 0, 0), (255, 255, 255)]), user_labels(["a", "b"], [0, 255])) == [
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
        read(tmp_path, Image.fromarray(mask), user_labels(list("abcdefgh")), name, quality=75, **options)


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


def wide_png(pixels):
    """Pillow writes no 16-bit colour. Each row is stored as its difference from the one above."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = pixels.shape
    rows = pixels.astype(">u2").reshape(height, -1).view(np.uint8)
    rows = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    chunks = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows.tobytes())), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def wide_tiff(pixels, order="<", deflate=False, more=()):
    height, width, channels = pixels.shape
    body = pixels.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if deflate else body
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2 if channels > 1 else 1, 273: 8}
    tags |= {277: channels, 278: height, 279: len(body), **dict(more)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items()))
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


WIDE_FILES = {
    "png": wide_png,
    "png with alpha": lambda pixels: wide_png(np.insert(pixels, 3, 65535, axis=2)),
    "tiff": wide_tiff,
    "big-endian tiff": lambda pixels: wide_tiff(pixels, ">"),
    "compressed tiff": lambda pixels: wide_tiff(pixels, deflate=True),
    "compressed big-endian tiff": lambda pixels: wide_tiff(pixels, ">", deflate=True),
    "turned tiff": lambda pixels: wide_tiff(np.rot90(pixels), more={274: 6}),
}
WIDE_GREY_FILES = {
    "grey png with alpha": lambda pixels: wide_png(np.insert(pixels[..., :1], 1, 65535, axis=2)),
    "grey big-endian tiff": lambda pixels: wide_tiff(pixels[..., :1], ">"),
    "grey compressed big-endian tiff": lambda pixels: wide_tiff(pixels[..., :1], ">", deflate=True),
}


@pytest.mark.parametrize("kind", WIDE_FILES)
def test_16_bit_colour_is_scaled_from_its_white_level(kind):
    write, pixels = WIDE_FILES[kind], np.random.default_rng(0).integers(0, 256, (3, 4, 3))
    assert read_image(InMemory(write(pixels * 257))).tolist() == pixels.tolist()
    twelve_bits = InMemory(write(np.rint(pixels * 4095 / 255)))
    with pytest.raises(UserError, match=r"dataset\.white_level"):
        read_image(twelve_bits)
    assert read_image(twelve_bits, 4095).tolist() == pixels.tolist()


@pytest.mark.parametrize("kind", WIDE_FILES | WIDE_GREY_FILES)
def test_a_16_bit_mask_keeps_both_bytes_of_its_values(kind):
    values = np.array([1, 2, 300])[MASK]
    content = (WIDE_FILES | WIDE_GREY_FILES)[kind](np.dstack([values] * 3))
    assert read_class_mask(InMemory(content), user_labels(list("abc"), [1, 2, 300])).tolist() == MASK.tolist()


def test_a_16_bit_colour_mask_is_read_only_if_its_colours_have_8_bits():
    labels, colours = user_labels(["a", "b"], colours=[[0, 0, 0], [255, 0, 0]]), np.array([[(0, 0, 0), (255, 0, 0)]])
    assert read_class_mask(InMemory(wide_png(colours * 257)), labels).tolist() == [[0, 1]]
    with pytest.raises(UserError, match="colour mask with 16 bits"):
        read_class_mask(InMemory(wide_png(colours)), labels)


def test_a_tiff_whose_bands_are_cut_short_is_corrupt():
    with pytest.raises(UserError, match="is corrupt"):
        read_image(InMemory(wide_tiff(np.ones((2, 2, 3)), more={257: 900, 278: 900, 259: 8})))


def test_no_data_in_a_float_image_is_black(tmp_path):
    raster = File(save(tmp_path / "a.tif", [np.nan, -3e38, 0.2, np.inf], np.float32))
    assert read_image(raster, 1)[0, :, 0].tolist() == [0, 0, 51, 255]


@pytest.mark.parametrize("name", ["stack.tif", "animated.png", "animated.webp"])
def test_a_file_of_several_frames_is_refused(tmp_path, name):
    more = {"save_all": True, "append_images": [Image.fromarray(2 - MASK)], "lossless": True}
    with pytest.raises(UserError, match=f"{name} holds several pages or frames"):
        read(tmp_path, Image.fromarray(MASK), name=name, **more)


def test_overviews_and_a_phone_s_previews_are_not_frames(tmp_path):
    more = {"save_all": True, "append_images": [Image.new("L", (1, 1))]}
    assert read(tmp_path, Image.fromarray(MASK), name="pyramid.tif", **more) == MASK.tolist()
    Image.new("L", (8, 8), 200).save(tmp_path / "phone.jpg", "MPO", **more)
    assert read_image(File(tmp_path / "phone.jpg")).tolist() == np.full((8, 8, 3), 200).tolist()


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_a_grey_or_cmyk_jpeg_is_read_as_rgb(tmp_path, mode):
    Image.new("RGB", (8, 8), (200, 200, 200)).convert(mode).save(tmp_path / "a.JPG")
    assert np.abs(read_image(File(tmp_path / "a.JPG")) - np.full((8, 8, 3), 200)).max() <= 1


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_a_mask_is_turned_by_its_exif_tag_as_an_image_is(tmp_path, name):
    stored = np.rot90(np.uint8([[0, 1, 2], [2, 2, 1]]))
    picture = Image.fromarray(stored) if name == "a.webp" else paletted(stored, [(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    assert read(tmp_path, picture, name=name, exif=turned(), lossless=True) == [[0, 1, 2], [2, 2, 1]]


def test_exif_rotation_is_applied(tmp_path):
    pixels = np.zeros((16, 32), np.uint8)
    pixels[:, :16] = 255
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=turned())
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
