import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from segharness.demo.mushroom_bed import draw_bed
from segharness.demo.mushrooms import FARM_STYLE, draw_real_beds, draw_synthetic_beds, outline


@pytest.mark.parametrize("config", ["blender", "sdxl"])
def test_synthetic_beds_hold_an_image_a_depth_map_and_one_value_per_mushroom(config, tmp_path):
    draw_synthetic_beds(tmp_path, count=2, size=96)
    rows = pq.read_table(tmp_path / config / "train-00000-of-00001.parquet").to_pylist()
    assert len({row["image"]["path"] for row in rows}) == 2
    for row in rows:
        assert list(row) == ["image", "depth", "mask"]
        image, depth, mask = (np.array(Image.open(io.BytesIO(cell["bytes"]))) for cell in row.values())
        assert image.shape == (*depth.shape, 3) == (*mask.shape, 3) == (96, 96, 3)
        assert mask.max() >= 15
        assert np.unique(mask).tolist() == list(range(mask.max() + 1))
        assert image[mask > 0].mean() > 2 * image[mask == 0].mean()
        assert depth[mask > 0].mean() < depth[mask == 0].mean()


def test_real_beds_have_the_quirks_of_m18k(tmp_path):
    folder = draw_real_beds(tmp_path, count=4, size=(96, 128), seed=1) / "test"
    coco = COCO(folder / "_annotations.coco.json")
    assert {id: category["name"] for id, category in coco.cats.items()} == {0: "mushrooms", 1: "BB", 2: "WB"}
    assert list(coco.anns) == list(range(len(coco.anns)))
    assert [{label["category_id"] for label in coco.imgToAnns[id]} for id in coco.imgs] == [
        {2},
        {2},
        {2},
        {1},
    ]
    for entry in coco.imgs.values():
        with Image.open(folder / entry["file_name"]) as image:
            assert (image.format, image.size) == ("JPEG", (entry["width"], entry["height"]))
    for label in coco.anns.values():
        assert label["area"] == pytest.approx(label["bbox"][2] * label["bbox"][3])
        np.testing.assert_allclose(rle.toBbox(coco.annToRLE(label)), label["bbox"], atol=2)
    beds = [draw_bed(np.random.default_rng([1, id]), FARM_STYLE, (96, 128)) for id in coco.imgs]
    assert 0.8 < len(coco.anns) / sum(int(bed.instances.max()) for bed in beds) < 1


def test_polygons_rasterise_to_the_mushrooms_they_outline():
    instances = draw_bed(np.random.default_rng(0), FARM_STYLE, (192, 256)).instances
    masks = [instances == value for value in range(1, instances.max() + 1)]
    polygons = rle.frPyObjects([outline(mask).ravel().tolist() for mask in masks], 192, 256)
    truth = rle.encode(np.asfortranarray(np.stack(masks, axis=2), np.uint8))
    ious = rle.iou(polygons, truth, [0] * len(masks)).diagonal()
    assert ious.mean() > 0.96
    assert ious.min() > 0.85
