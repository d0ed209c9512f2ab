import numpy as np
from PIL import Image

from segharness.demo.aerial import draw_aerial


def read(folder):
    return np.stack([Image.open(file) for file in sorted(folder.iterdir())])


def test_the_masks_follow_the_images_and_the_predictions_are_near_them(tmp_path):
    root = draw_aerial(tmp_path, sites=2, tiles_per_site=3)
    images, masks, predictions = (read(root / kind) for kind in ("images", "masks", "predictions"))
    assert np.unique(masks).tolist() == [0, 1, 2]
    land, water, forest = (images[masks == value].mean(axis=0) for value in range(3))
    assert land[0] > max(water[0], forest[0])
    assert water[2] > forest[2]
    assert 0.8 < (predictions == masks).mean() < 1
    assert (root / "metadata.csv").read_text().splitlines()[::6] == ["id,site", "site1-2,site1"]
