"""Every TIFF that GDAL writes gives rasterio's values, and every one that Pillow shows gives Pillow's picture."""

import http.server
import sys

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps

from segharness.data.formats.grid import Window
from segharness.data.formats.images import read_bands, read_image, read_size
from segharness.data.formats.masks import read_class_mask
from segharness.data.formats.tiff import read_grid
from segharness.data.sample import File
from segharness.data.user_labels import user_labels
from segharness.errors import UserError
from segharness.limits import adjusted_limits
from tests.rasters import PLACE, geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

THREE = user_labels(["a", "b", "c"])
MASK = np.random.default_rng(0).integers(0, 3, (20, 36)).astype(np.uint8)
PHOTO = np.random.default_rng(1).integers(0, 256, (20, 36, 3)).astype(np.uint8)
WINDOW = Window(3, 5, 9, 12)
TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
COMPRESSIONS = ["none", "lzw", "deflate", "packbits", "zstd", "lzma", "lerc", "lerc_deflate", "lerc_zstd"]
LAYOUTS = [
    {},
    {"interleave": "band"},
    {"tiled": True, "blockxsize": 16, "blockysize": 16, "bigtiff": "yes"},
    {"interleave": "band", "endianness": "big", "blockysize": 3},
]


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_compression_and_layout_gives_the_stored_values(tmp_path, dtype):
    bands = np.random.default_rng(2).integers(0, 128, (5, 20, 36)).astype(dtype)
    # The layouts rotate, so that every pair of a type, a compression and a layout is met.
    for number, compression in enumerate(COMPRESSIONS, TYPES.index(dtype)):
        layout = LAYOUTS[number % len(LAYOUTS)]
        # GDAL's LERC takes neither 64-bit integers nor swapped bytes.
        if compression.startswith("lerc") and ("int64" in dtype or "endianness" in layout):
            continue
        options = {"compress": compression, **layout}
        # The libtiff in rasterio 1.4.0 cannot write a predictor for 64-bit integers.
        can_predict = "int64" not in dtype or rasterio.__version__ != "1.4.0"
        if compression in ("lzw", "zstd") and "endianness" not in layout and can_predict:
            options["predictor"] = 3 if "float" in dtype else 2
        image = File(geotiff(tmp_path / "image.tif", bands, **options))
        read = read_bands(image, [5, 1]).values
        assert read.dtype == dtype
        assert np.array_equal(read, bands[[4, 0]]), options
        mask = File(geotiff(tmp_path / "mask.tif", MASK.astype(dtype), **options))
        assert np.array_equal(read_class_mask(mask, THREE), MASK), options


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 7, 9, 12, 15, 24])
def test_any_number_of_bits_gives_the_stored_values_and_tells_what_is_white(tmp_path, bits):
    top = 2**bits - 1
    values = np.array([[0, 1, top // 3, top]], np.min_scalar_type(top))
    for interleave in ("pixel", "band"):
        file = File(geotiff(tmp_path / "a.tif", [values] * 3, nbits=bits, interleave=interleave))
        assert np.array_equal(read_bands(file, "all").values, [values] * 3)
        assert np.array_equal(read_image(file, top if bits > 16 else None)[..., 2], np.rint(values / top * 255))
    mask = np.minimum(MASK.astype(values.dtype), top)
    assert np.array_equal(read_class_mask(File(geotiff(tmp_path / "b.tif", mask, nbits=bits)), THREE), mask)


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "jpeg"},
        {"compress": "jpeg", "photometric": "ycbcr"},
        {"compress": "webp"},
        {"compress": "lerc", "max_z_error": 2},
        {"driver": "COG", "compress": "jpeg"},
    ],
    ids=str,
)
def test_a_lossy_tiff_is_an_image_but_no_mask(tmp_path, options):
    file = File(geotiff(tmp_path / "a.tif", PHOTO.transpose(2, 0, 1), **options, **PLACE))
    with rasterio.open(file.path) as reference:
        assert np.array_equal(read_image(file), reference.read().transpose(1, 2, 0))
    with pytest.raises(UserError, match="lossy mask"):
        read_class_mask(file, THREE)


def test_half_floats_fax_compression_and_complex_numbers(tmp_path):
    half = File(geotiff(tmp_path / "half.tif", MASK.astype("float32"), nbits=16))
    assert np.array_equal(read_class_mask(half, THREE), MASK)
    fax = File(geotiff(tmp_path / "fax.tif", MASK % 2, nbits=1, compress="ccittfax4"))
    assert np.array_equal(read_class_mask(fax, user_labels(["a", "b"], [0, 255])), MASK % 2)
    with pytest.raises(UserError, match="holds complex numbers"):
        read_image(File(geotiff(tmp_path / "radar.tif", MASK.astype("complex64"))))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_turns_the_picture_and_its_windows(tmp_path, orientation):
    picture, file = Image.fromarray(PHOTO), File(tmp_path / "a.tif")
    picture.getexif()[274] = orientation
    picture.save(file.path, tiffinfo={274: orientation})
    shown = np.asarray(ImageOps.exif_transpose(picture))
    assert read_size(file) == shown.shape[:2]
    assert np.array_equal(read_image(file), shown)
    assert np.array_equal(read_image(file, window=WINDOW), shown[WINDOW.slices])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "LAB"])
def test_a_picture_is_what_pillow_shows(tmp_path, mode):
    Image.fromarray(PHOTO).convert(mode).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(File(tmp_path / "a.tif")), Image.open(tmp_path / "a.tif").convert("RGB"))


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_min_is_white_is_what_pillow_shows(tmp_path, bits):
    path = geotiff(tmp_path / "a.tif", PHOTO[..., 0] >> (8 - bits), photometric="miniswhite", nbits=bits)
    assert np.array_equal(read_image(File(path)), Image.open(path).convert("RGB"))


def test_classes_may_be_given_as_the_bytes_that_pillow_shows(tmp_path):
    two_bits = File(geotiff(tmp_path / "a.tif", MASK, nbits=2))
    assert np.array_equal(read_class_mask(two_bits, user_labels(list("abc"), [0, 85, 170])), MASK)
    signed = File(geotiff(tmp_path / "b.tif", np.int8([[-1, 2]])))
    assert read_class_mask(signed, THREE).tolist() == [[THREE.void, 2]]


def test_a_window_of_a_scene_past_the_limit_is_read_with_its_size_and_grid(tmp_path):
    scene = File(geotiff(tmp_path / "a b!#?.tif", MASK, **PLACE))
    with adjusted_limits({"pixels": 200}):
        assert read_size(scene) == (20, 36)
        assert read_grid(scene).cropped(WINDOW).transform == (0.5, 0, 500_002.5, 0, -0.5, 3_999_998.5)
        assert np.array_equal(read_class_mask(scene, THREE, window=WINDOW), MASK[WINDOW.slices])
        assert np.array_equal(read_bands(scene, [1], WINDOW).values[0], MASK[WINDOW.slices])
        with pytest.raises(UserError, match=r"limits\.pixels=720"):
            read_image(scene)


@pytest.mark.parametrize("compression", ["none", "deflate"])
def test_a_file_that_is_cut_short_is_corrupt(tmp_path, compression):
    path = geotiff(tmp_path / "a.tif", PHOTO.transpose(2, 0, 1), compress=compression)
    content = path.read_bytes()
    for length in (6, 40, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"a\.tif is corrupt"):
            read_image(File(path))


def test_nothing_that_a_file_refers_to_is_followed(tmp_path):
    # GDAL may hold the interpreter's lock, so nothing answers here: a request would wait in the queue.
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        server.socket.setblocking(False)
        address = f"/vsicurl/http://127.0.0.1:{server.server_port}/other.tif"
        virtual = (
            '<VRTDataset rasterXSize="36" rasterYSize="20"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
            "<SourceFilename>{}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
        )
        with rasterio.Env(GDAL_HTTP_TIMEOUT=1):
            for target in (address, geotiff(tmp_path / "other.tif", MASK)):
                (tmp_path / "virtual.tif").write_text(virtual.format(target))
                with pytest.raises(UserError, match="never followed"):
                    read_image(File(tmp_path / "virtual.tif"))
            file = File(geotiff(tmp_path / "a.tif", MASK, tags={"OVERVIEWS": {"OVERVIEW_FILE": address}}))
            assert address.encode() in file.read()
            for sidecar in ("a.tif.ovr", "a.tif.msk"):
                (tmp_path / sidecar).write_text(virtual.format(address))
            (tmp_path / "a.tfw").write_text("1\n0\n0\n-1\n50\n50\n")
            assert read_grid(file) is None
            assert np.array_equal(read_image(file)[..., 0], MASK)
            assert np.array_equal(read_class_mask(file, THREE), MASK)
            assert np.array_equal(read_class_mask(file, THREE, window=WINDOW), MASK[WINDOW.slices])
        with pytest.raises(BlockingIOError):
            server.socket.accept()


def test_reading_a_png_imports_no_rasterio(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    Image.fromarray(MASK).save(tmp_path / "a.png")
    file = File(tmp_path / "a.png")
    assert read_grid(file) is None
    assert np.array_equal(read_image(file)[..., 0], read_class_mask(file, THREE))
