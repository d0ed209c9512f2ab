"""Video frames, and the ground area of pixels."""

import sys
from fractions import Fraction

import numpy as np
import pytest
from rasterio.crs import CRS

from segharness import UserError
from segharness.data.formats.grid import Grid
from segharness.data.formats.ground_area import pixel_areas
from segharness.data.formats.video import FrameReader, read_video
from segharness.data.inputs import InputData

av = pytest.importorskip("av")


def save_video(path, frames, codec="h264", rotation=0, **container_options):
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, Fraction(25), options={"qp": "4", "bf": "2", "g": "6", "threads": "1"})
        stream.height, stream.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            converted = av.VideoFrame.from_ndarray(frame, "rgb24").reformat(format="yuv420p", threads=1)
            container.mux(stream.encode(converted))
        container.mux(stream.encode())
    return path


def ramp(frames=14):
    """Frame n has the grey 15 n."""
    return [np.full((32, 48, 3), 15 * number, np.uint8) for number in range(frames)]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.avi", "h264"), ("a.avi", "mpeg4"), ("a.mts", "h264")]
)
def test_frames_are_numbered_as_they_are_shown(name, codec, tmp_path):
    video, reader = read_video(save_video(tmp_path / name, ramp(), codec)), FrameReader()
    assert video.seconds == pytest.approx(np.arange(14) / 25)
    assert video.missing_frames == 0
    order = [0, 1, 5, 5, 13, 2]
    assert [round(reader.read(video, number).mean() / 15) for number in order] == order


def test_a_phone_s_video_is_turned_upright(tmp_path):
    frame = np.zeros((32, 48, 3), np.uint8)
    frame[:, :24] = 255
    # Counter-clockwise, as FFmpeg counts.
    turned = FrameReader().read(read_video(save_video(tmp_path / "a.mp4", [frame] * 2, rotation=90)), 0)
    assert turned.shape == (48, 32, 3)
    assert turned[30:].min() > 200 > turned[:18].max()


def test_a_video_that_was_cut_short_says_so(tmp_path):
    noise = list(np.random.default_rng(0).integers(256, size=(20, 32, 48, 3), dtype=np.uint8))
    path = save_video(tmp_path / "a.mp4", noise, movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    data = InputData(path)
    assert 5 < len(data.split().items) < 15
    assert "a.mp4 is truncated" in data.gaps[0][0].error


def test_a_playlist_is_not_followed(tmp_path):
    save_video(tmp_path / "other.mkv", ramp(2))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(UserError, match="not a video"):
        read_video(tmp_path / "a.mp4")


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    (tmp_path / "a.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"pip install 'segharness\[video\]'"):
        InputData(tmp_path)


def zone_area(south, north, degrees_wide):
    """The closed form on the WGS 84 ellipsoid."""
    minor, e = 6_356_752.314245, 0.0818191908426
    sines = np.sin(np.radians([south, north]))
    integral = sines / (1 - (e * sines) ** 2) + np.arctanh(e * sines) / e
    return np.radians(degrees_wide) * minor**2 / 2 * (integral[1] - integral[0])


def areas(epsg, left, top, step, size=(300, 40)):
    return pixel_areas(Grid(CRS.from_epsg(epsg).to_wkt(), (step, 0, left, 0, -step, top), size))


@pytest.mark.parametrize(("left", "top", "step"), [(-1, 38, 1e-4), (179, 75, 0.05), (10, -20, 1e-7)])
def test_areas_in_degrees_are_geodesic(left, top, step):
    found = areas(4326, left, top, step)
    assert found.sum() == pytest.approx(zone_area(top - 300 * step, top, 40 * step), rel=1e-5)
    assert found[0, 0] == pytest.approx(zone_area(top - step, top, step), rel=1e-5)


def test_web_mercator_gives_the_ground_and_not_the_map():
    top, radius = 8_400_000, 6_378_137
    south, north = np.degrees(np.arctan(np.sinh(np.array([top - 3000, top]) / radius)))
    found = areas(3857, 0, top, 10).sum()
    assert found == pytest.approx(zone_area(south, north, np.degrees(400 / radius)), rel=1e-6)
    assert found < 3000 * 400 / 3.9


def test_projections_that_keep_areas_give_the_map_s_in_metres():
    assert areas(32633, 500_000, 5_000_000, 10).sum() == pytest.approx(3000 * 400)
    us_survey_foot = 1200 / 3937
    assert areas(2263, 1_000_000, 200_000, 2)[0, 0] == pytest.approx((2 * us_survey_foot) ** 2)
    assert pixel_areas(Grid(None, (1, 0, 0, 0, -1, 5), (2, 2))) is None
