import csv

import numpy as np
import pytest
from PIL import Image

from segharness.demo.landcover import draw_landcover, draw_synthetic_pairs
from segharness.errors import UserError

BUILDING, ROAD, BARREN, AGRICULTURE = 2, 3, 5, 7


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return draw_landcover(tmp_path_factory.mktemp("real"), tiles=(40, 2, 1), size=32)


def pixels(root, pattern):
    return np.stack([Image.open(path) for path in root.glob(pattern)])


def shares(masks):
    return np.bincount(masks.ravel()) / masks.size


@pytest.mark.parametrize(
    ("folder", "first", "count"),
    [
        ("Train/Rural", 0, 40),
        ("Train/Urban", 1366, 40),
        ("Val/Rural", 2522, 2),
        ("Val/Urban", 3514, 2),
        ("Test/Rural", 4191, 1),
        ("Test/Urban", 5167, 1),
    ],
)
def test_tiles_have_official_ids_and_test_has_no_masks(real, folder, first, count):
    kinds = ["images_png"] if folder.startswith("Test") else ["images_png", "masks_png"]
    found = {(path.parent.name, path.name) for path in (real / folder).glob("*/*")}
    assert found == {(kind, f"{first + n}.png") for kind in kinds for n in range(count)}


def test_more_tiles_than_official_ids_are_refused(tmp_path):
    with pytest.raises(UserError, match="Val split has ids for 677"):
        draw_landcover(tmp_path, tiles=678)


def test_all_values_occur_and_road_and_barren_are_the_rarest_classes(real):
    share = shares(pixels(real, "Train/*/masks_png/*"))
    assert np.flatnonzero(share).tolist() == list(range(8))
    assert set(np.argsort(share[1:])[:2] + 1) == {ROAD, BARREN}


def test_the_domains_differ_in_classes_and_in_colour(real):
    rural, urban = (shares(pixels(real, f"Train/{name}/masks_png/*")) for name in ("Rural", "Urban"))
    assert urban[BUILDING] > 3 * rural[BUILDING]
    assert rural[AGRICULTURE] > 3 * urban[AGRICULTURE]
    rural, urban = (pixels(real, f"Train/{name}/images_png/*")[..., 2].mean() for name in ("Rural", "Urban"))
    assert urban > rural + 15


def test_synthetic_pairs_are_listed_fully_labelled_and_richer_in_tail_classes(real, tmp_path):
    draw_synthetic_pairs(tmp_path, count=30, size=32)
    rows = list(csv.DictReader((tmp_path / "metadata.csv").read_text().splitlines()))
    assert [row["domain"] for row in rows] == ["rural", "urban"] * 15
    for folder in ("images", "masks"):
        assert [row["id"] for row in rows] == sorted(path.stem for path in (tmp_path / folder).iterdir())
    share = shares(pixels(tmp_path, "masks/*"))
    assert np.flatnonzero(share).tolist() == list(range(1, 8))
    assert (share > 1.5 * shares(pixels(real, "Train/*/masks_png/*")))[[ROAD, BARREN]].all()
