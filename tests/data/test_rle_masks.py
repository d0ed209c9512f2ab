import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from segharness.data import rle_masks as runs_module
from segharness.data.formats.rle import read_segmentations, write_segmentations
from segharness.data.instance_masks import masks_from_id_map
from segharness.data.rle_masks import RleMasks
from segharness.errors import UserError
from segharness.metrics import matches
from tests.scenes import rle

SIZES = [(1, 1), (1, 9), (7, 1), (13, 16), (30, 21), (300, 8)]


def random_masks(seed, size):
    """Empty, full and noisy masks, some with empty rows."""
    rng = np.random.default_rng(seed)
    masks = rng.random((8, *size)) < np.array([0, 1, 1, 0.02, 0.5, 0, 0.97, 0.5])[:, None, None]
    masks[-1] &= rng.random((size[0], 1)) < 0.5
    return masks[rng.permutation(8)]


def read(shapes, size):
    return read_segmentations(shapes, size, lambda index: f"entry {index}")


@pytest.mark.parametrize("size", SIZES)
def test_dense_masks_and_run_length_strings_give_the_same_runs(size, monkeypatch):
    monkeypatch.setattr(runs_module, "_CHUNK_PIXELS", 3 * size[0] * size[1])
    for seed in range(5):
        masks = random_masks(seed, size)
        encoded = list(map(rle, masks))
        runs = RleMasks.from_masks(torch.from_numpy(masks))
        assert torch.equal(runs.table, read(encoded, size).table)
        assert np.array_equal(runs.masks(), masks)
        assert runs.areas().tolist() == masks.sum((1, 2)).tolist()
        assert runs.boxes().tolist() == coco_mask.toBbox(encoded).tolist()
        assert write_segmentations(runs) == encoded


def test_no_masks_and_strided_masks_are_taken():
    assert RleMasks.from_masks(torch.zeros(0, 4, 8, dtype=torch.bool)).masks().shape == (0, 4, 8)
    assert RleMasks.from_masks(torch.zeros(2, 4, 8, dtype=torch.bool)).areas().tolist() == [0, 0]
    assert write_segmentations(read([], (4, 8))) == []
    masks = torch.from_numpy(random_masks(0, (16, 24))).transpose(1, 2)
    assert torch.equal(RleMasks.from_masks(masks[:1]).masks(), masks[:1])
    assert torch.equal(RleMasks.from_masks(masks).masks(), masks)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dense", [0, 100])
def test_overlaps_equal_the_products_of_the_masks(size, dense, monkeypatch):
    monkeypatch.setattr(matches, "_CHUNK_RUNS", 50)
    monkeypatch.setattr(matches, "_DENSE_PAIRS", dense)
    found, truth = random_masks(1, size), random_masks(2, size)[:5]
    shared = (found[:, None] & truth).sum((2, 3))
    pairs = matches.overlaps(*(RleMasks.from_masks(torch.from_numpy(masks)) for masks in (found, truth)))
    assert pairs.tolist() == [*map(list, shared.nonzero()), shared[shared > 0].tolist()]


def test_polygons_are_rasterised_as_pycocotools_does():
    rng = np.random.default_rng(0)
    for size in [(1, 1), (9, 40), (50, 37), (64, 128), (200, 300)] * 12:
        digits = rng.integers(0, 3)
        shapes = [
            [
                (rng.uniform(-0.3, 1.3, (rng.integers(3, 9), 2)) * size[::-1]).round(digits).ravel().tolist()
                for _ in parts
            ]
            for parts in map(range, rng.integers(1, 4, 25))
        ]
        shapes.append([[2, 2, 2, 2, 7, 2, 7, 2, 7, 7, 2, 2]])
        expected = [coco_mask.merge(coco_mask.frPyObjects(shape, *size))["counts"].decode() for shape in shapes]
        runs = read(shapes, size)
        assert [own["counts"] for own in write_segmentations(runs)] == expected
        assert torch.equal(runs.table, RleMasks.from_masks(runs.masks()).table)


def test_a_polygon_of_four_numbers_is_not_a_box():
    assert read([[[1, 1, 5, 5]], [[1, 1, 5, 5], [0, 0, 4, 0, 4, 4, 0, 4]]], (9, 9)).areas().tolist() == [0, 16]


def test_counts_may_be_a_list_with_empty_runs():
    masks = read([{"size": [2, 3], "counts": [0, 1, 0, 2, 2, 1, 0]}], (2, 3)).masks()
    assert masks.int().tolist() == [[[1, 1, 0], [1, 0, 1]]]


@pytest.mark.parametrize(
    "counts", ["", "5", "7", "3P", "1O6", "é", "~6", "PPPPPPPP6", [1, 2], [7, -1], [2.5, 3.5], None]
)
def test_damaged_counts_name_their_entry(counts):
    with pytest.raises(UserError, match="entry 1 has run-length counts"):
        read([{"size": [2, 3], "counts": "6"}, {"size": [2, 3], "counts": counts}], (2, 3))


@pytest.mark.parametrize(
    "shape", [[[0, 0, 1e9, 0, 3, 3]], [[0, 0, float("nan"), 0, 3, 3]], [[0, 0, 3, 0, 3]], "x", [[[]]]]
)
def test_impossible_polygons_name_their_entry(shape):
    with pytest.raises(UserError, match="entry 1 has a segmentation"):
        read([[[0, 0, 3, 0, 3, 3]], shape], (9, 9))


def test_an_id_map_is_the_nearest_neighbour_thumbnail():
    ids = np.random.default_rng(0).integers(0, 5, (45, 63)).astype(np.uint8)
    runs = masks_from_id_map(ids, 0, "mask")
    for size in [(45, 63), (15, 21), (9, 7)]:
        expected = Image.fromarray(ids).resize(size[::-1], Image.Resampling.NEAREST)
        assert np.array_equal(runs.id_map(size, torch.arange(4)), expected)
    stacked = RleMasks.from_masks(torch.ones(3, 1, 1, dtype=torch.bool))
    assert stacked.id_map((1, 1), torch.tensor([5, 1, 3])).item() == 2


def test_counts_of_every_length_in_characters_are_read_as_pycocotools_writes_them():
    rng, size = np.random.default_rng(0), (2**15, 2**15)
    counts = [np.exp2(rng.uniform(0, 25, 2 * runs)).astype(int).tolist() for runs in rng.integers(0, 6, 60)]
    counts = [[*own, size[0] * size[1] - sum(own)] for own in counts]
    shapes = [{"size": list(size), "counts": own} for own in counts]
    assert read(shapes, size).areas().tolist() == [sum(own[1::2]) for own in counts]
