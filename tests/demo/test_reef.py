import json
import re

import numpy as np
import pytest
from PIL import Image

from segharness.demo.reef import draw_reef
from segharness.demo.reef_life import Label


@pytest.fixture(scope="module")
def reef(tmp_path_factory):
    return draw_reef(tmp_path_factory.mktemp("reef"), sites=(4, 1, 2), frames_per_site=(4, 1, 2), size=(64, 128))


def frames(root, split):
    paths = sorted(root.glob(f"leftImg8bit/{split}/*/*"))
    masks = [root / str(path.relative_to(root)).replace("leftImg8bit", "gtFine") for path in paths]
    return (np.stack([Image.open(path) for path in files]) for files in (paths, masks))


@pytest.mark.slow
def test_frames_lie_in_the_coralscapes_folders_and_no_site_is_in_two_splits(reef):
    pattern = r"(leftImg8bit|gtFine)/(train|val|test)/site(\d+)/site\3_\d{6}_\d{6}_\1\.png"
    names = [re.fullmatch(pattern, path.relative_to(reef).as_posix()) for path in reef.rglob("*.png")]
    assert all(names)
    assert len(names) == 2 * (16 + 1 + 4)
    sites = sorted({(int(name[3]), name[2]) for name in names})
    assert sites == list(enumerate(["train"] * 4 + ["val"] + ["test"] * 2, start=1))


def test_every_class_occurs_with_a_long_tail_and_little_is_unlabelled(reef):
    images, masks = frames(reef, "train")
    assert (images.shape, masks.shape, masks.dtype) == ((16, 64, 128, 3), (16, 64, 128), np.uint8)
    ids, pixels = np.unique(masks, return_counts=True)
    assert set(ids) == set(Label)
    assert pixels[1:].max() > 20 * pixels[1:].min()
    assert pixels[0] < 0.02 * masks.size


def test_ids_are_those_of_coralscapes(shared_data):
    official = json.loads((shared_data / "coralscapes" / "classes.json").read_text())
    ids = {name.replace("/meandering", "").replace(" ", "_").upper(): id for name, id in official.items()}
    assert {label.name: label.value for label in Label}.items() <= {**ids, "UNLABELLED": 0}.items()


def test_masks_line_up_with_the_images(reef):
    images, masks = frames(reef, "train")

    def unexplained(labels):
        return sum(images[labels == id].var(axis=0).sum() * (labels == id).sum() for id in np.unique(labels))

    shifted = [np.roll(masks, step, axis) for step in (-1, 1) for axis in (1, 2)]
    assert unexplained(masks) < min(map(unexplained, shifted))


def test_water_differs_more_between_sites_than_within_one(reef):
    images, masks = frames(reef, "train")
    water = np.array([image[mask == Label.BACKGROUND].mean(0) for image, mask in zip(images, masks, strict=True)])
    greenness = (water[:, 1] / water[:, 2]).reshape(4, 4)
    assert greenness.mean(axis=1).std() > 3 * greenness.std(axis=1).mean()
