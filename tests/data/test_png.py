"""The fast PNG decoder gives Pillow's pixels, and leaves every odd or damaged file to Pillow."""

import io
import struct
import sys
import zlib
from functools import partial

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from segharness import File, UserError
from segharness.data.formats import png
from segharness.data.formats.images import read_image
from segharness.data.formats.mask_files import read_mask
from segharness.limits import adjusted_limits

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 15), reason="kornia-rs has no wheels")


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_of(stream, size, colour_type=0, before=b""):
    header = struct.pack(">IIBBBBB", *size[::-1], 8, colour_type, 0, 0, 0)
    parts = chunk(b"IDAT", stream[:5]) + chunk(b"IDAT", stream[5:])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + parts + chunk(b"IEND", b"")


def saved(picture, **options):
    picture.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


@pytest.fixture
def read_both_ways(tmp_path, monkeypatch):
    """Reads data as a mask and as an image, checks that Pillow alone gives the same, and returns the mask or error."""
    file = File(tmp_path / "a.png")

    def outcome():
        try:
            return *read_mask(file), read_image(file)
        except UserError as error:
            return (str(error),)

    def read(data):
        file.path.write_bytes(data)
        fast = outcome()
        with monkeypatch.context() as patch:
            patch.setattr(png, "_HAS_DECODER", False)
            np.testing.assert_equal(fast, outcome())
        return fast[0]

    return read


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (3, 1)])
def test_every_row_filter_gives_pillows_pixels(colour_type, channels, read_both_ways):
    random = np.random.default_rng(colour_type)
    for _ in range(20):
        height, width = random.integers(1, 70, 2).tolist()
        rows = random.integers(0, 256, (height, 1 + width * channels), np.uint8)
        rows[:, 0] %= 5
        before = chunk(b"gAMA", struct.pack(">I", 30_000))
        if colour_type == 3:
            before += chunk(b"PLTE", random.bytes(3 * int(random.integers(1, 257))))
        data = png_of(zlib.compress(rows.tobytes()), (height, width), colour_type, before)
        assert png.read_plain_png(data) is not None
        np.testing.assert_array_equal(read_both_ways(data), Image.open(io.BytesIO(data)))


def test_files_with_more_than_pixels_are_left_to_pillow(read_both_ways):
    grey = Image.fromarray(np.arange(12, dtype=np.uint8).reshape(3, 4))
    exif, xmp = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    xmp.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    for data in [
        saved(grey, exif=exif),
        saved(grey, pnginfo=xmp),
        saved(grey, transparency=3),
        saved(grey, save_all=True, append_images=[grey.rotate(180)]),
        saved(grey.convert("P"), bits=4),
        *(saved(grey.convert(mode)) for mode in ("1", "LA", "RGBA", "I;16")),
    ]:
        assert png.read_plain_png(data) is None
        read_both_ways(data)


@pytest.mark.parametrize(("colour_type", "size"), [(0, (4, 3)), (2, (4, 1))])
def test_damaged_files_are_refused_in_the_same_words(colour_type, size, read_both_ways):
    rows, png_with = bytes([0, 1, 2, 3] * 4), partial(png_of, size=size, colour_type=colour_type)
    whole = png_with(zlib.compress(rows))
    for position in range(len(whole)):
        read_both_ways(whole[:position])
        read_both_ways(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
    # These have right checksums on their chunks.
    assert "corrupt" in read_both_ways(png_with(zlib.compress(b"\7" + rows[1:])))
    assert "corrupt" in read_both_ways(png_with(zlib.compress(rows)[:7]))
    assert "corrupt" in read_both_ways(png_with(zlib.compress(rows), size=(0, 3)))
    read_both_ways(png_with(zlib.compress(rows[:8])))
    read_both_ways(png_with(zlib.compress(rows * 2)))
    assert "corrupt" in read_both_ways(png_with(zlib.compress(rows)[:-4] + bytes(4)))
    with adjusted_limits({"pixels": 3}):
        assert "limits.pixels" in read_both_ways(whole)
