from functools import partial

import pytest

from segharness.demo.folder import write_generated
from segharness.demo.landcover import draw_landcover, draw_synthetic_pairs
from segharness.demo.mushrooms import draw_real_beds, draw_synthetic_beds
from segharness.demo.reef import draw_reef
from segharness.errors import UserError

every_generator = pytest.mark.parametrize(
    "draw",
    [
        partial(draw_reef, sites=1, frames_per_site=1, size=(32, 64)),
        partial(draw_landcover, tiles=1, size=32),
        partial(draw_synthetic_pairs, count=2, size=32),
        partial(draw_synthetic_beds, count=1, size=32),
        partial(draw_real_beds, count=2, size=(32, 48)),
    ],
    ids=lambda draw: draw.func.__name__,
)


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@every_generator
def test_the_seed_alone_decides_the_bytes(draw, tmp_path):
    first, other, again = (contents(draw(tmp_path / str(n), seed=seed)) for n, seed in enumerate((3, 4, 3)))
    assert first == again
    assert all(first[path] != other[path] for path in first if path.suffix in (".png", ".jpg", ".parquet"))


@every_generator
def test_a_root_says_it_is_generated_and_is_then_left_as_it_is(draw, tmp_path):
    before = contents(draw(tmp_path))
    assert "say nothing about real data" in (tmp_path / "GENERATED.txt").read_text()
    assert contents(draw(str(tmp_path), seed=9)) == before


@every_generator
def test_a_folder_with_other_files_is_refused_untouched(draw, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(UserError, match="new or empty folder"):
        draw(tmp_path)
    assert list(contents(tmp_path).values()) == [b"keep"]


@every_generator
def test_a_size_too_small_to_draw_is_refused(draw, tmp_path):
    with pytest.raises(UserError, match="size=4"):
        draw(tmp_path, size=4)


@pytest.mark.parametrize("root", ["file", "file/below"])
def test_a_file_in_the_way_is_named(root, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=root):
        write_generated(tmp_path / root, lambda folder: None)


def test_an_interrupted_drawing_leaves_nothing(tmp_path):
    def fill(folder):
        (folder / "half.png").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_generated(tmp_path / "data", fill)
    assert list(tmp_path.iterdir()) == []


def test_of_two_drawings_at_once_the_first_to_finish_stays(tmp_path):
    def slow(folder):
        (folder / "slow").touch()
        write_generated(tmp_path / "data", lambda other: (other / "quick").touch())

    write_generated(tmp_path / "data", slow)
    assert {path.name for path in tmp_path.rglob("*")} == {"data", "quick", "GENERATED.txt"}


def test_the_working_directory_can_be_the_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = write_generated(".", lambda folder: (folder / "tile").touch())
    assert {path.name for path in root.iterdir()} == {"tile", "GENERATED.txt"}
