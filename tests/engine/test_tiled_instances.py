"""Instance models on tiles. The reference is the same perfect detector on the whole image."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage

from segharness.data.formats.rle import read_segmentations
from segharness.data.rle_masks import RleMasks
from segharness.data.sample import Sample
from segharness.inference.instance import Detections, InstancePredictor
from segharness.inference.protocol import InferenceSettings
from segharness.inference.tiled_instances import TiledInstancePredictor, join_tiles
from segharness.inference.tiles import Grid
from segharness.labels import LabelSpace
from segharness.models.detections import tight_boxes
from tests.helpers import evaluate, results_of, run
from tests.scenes import PaintDetector, TrainablePainter, coco, entry, grid, paint, painter, square, write

TILES = ["inference=tiled", "inference.window=24", "inference.stride=20"]


class Regions(torch.nn.Module):
    """Detects each connected region of one colour, so a seam may cut an object into several within one tile."""

    mean, std, classes = (0, 0, 0), (1, 1, 1), (None,)

    def forward(self, images):
        return [self._detect((image * 255).round().long().numpy()) for image in images]

    def _detect(self, image):
        ids, masks = image[0] + 256 * image[1], [np.zeros((0, *image.shape[1:]), bool)]
        for value, window in enumerate(ndimage.find_objects(ids), start=1):
            if window is not None:
                regions, number = ndimage.label(ids[window] == value, np.ones((3, 3)))
                masks.append(np.zeros((number, *ids.shape), bool))
                masks[-1][:, *window] = regions == np.arange(1, number + 1)[:, None, None]
        masks = torch.from_numpy(np.concatenate(masks))
        ones = torch.ones(len(masks))
        return {"boxes": tight_boxes(masks), "labels": 0 * ones, "scores": ones, "masks": masks}


def as_set(detections):
    columns = detections.masks().numpy(), detections.labels.tolist(), detections.scores.tolist(), detections.boxes
    return sorted(
        (mask.tobytes(), label, score, box.tolist()) for mask, label, score, box in zip(*columns, strict=True)
    )


def whole_and_tiled(model, pixels, window, stride):
    sample = Sample("bed", torch.from_numpy(pixels.astype(np.uint8)).permute(2, 0, 1), None, pixels.shape[:2])
    arguments = model, LabelSpace.of(["cap", "stem"]), [0, 1]
    tiled = TiledInstancePredictor(*arguments, InferenceSettings("tiled", window, stride))
    tiled.batch_size = 5
    first, second = tiled.predict([sample, sample])
    assert as_set(first) == as_set(second)
    return as_set(InstancePredictor(*arguments).predict([sample])[0]), as_set(first)


@pytest.mark.parametrize("seed", range(24))
def test_tiles_give_what_the_whole_image_gives(seed):
    """Rectangles up to twice the window. Where tiles overlap, the rectangles may touch."""
    rng = np.random.default_rng(seed)
    pixels, window = np.zeros((*rng.integers(14, 70, 2), 3), int), int(rng.integers(16, 33))
    stride = [window, window - 1, window - 8, window // 2][seed % 4]
    gap = 0 if seed % 4 > 1 else 4
    for number in range(1, 60):
        (top, left), (height, width) = rng.integers(0, pixels.shape[:2]), rng.integers(1, rng.choice([10, 48]), 2)
        if not pixels[max(top - gap, 0) : top + height + gap, max(left - gap, 0) : left + width + gap].any():
            pixels[top : top + height, left : left + width] = number, rng.integers(2), rng.integers(1, 256)
    whole, tiled = whole_and_tiled(PaintDetector(["cap", "stem"]), pixels, window, stride)
    assert tiled == whole != []


@pytest.mark.parametrize("stride", [32, 28])
def test_the_teeth_of_a_cut_comb_are_joined_to_it(stride):
    pixels = np.zeros((32, 32 + stride, 3), int)
    pixels[4:26, 10:14, 0] = pixels[4:8, 10:50, 0] = pixels[13:17, 10:50, 0] = pixels[22:26, 10:50, 0] = 1
    whole, tiled = whole_and_tiled(Regions(), pixels, 32, stride)
    assert tiled == whole
    assert len(tiled) == 1


def joined(stride, left, right, agnostic=False):
    """Two tiles of 64 side by side. A detection is its columns in the image, its class and its score."""
    tiles = []
    for start, detections in [(0, left), (stride, right)]:
        masks = [square(first - start, 10, end - first, height=30) for first, end, *_ in detections]
        runs = RleMasks.from_masks(torch.from_numpy(np.array(masks, bool).reshape(-1, 64, 64)))
        labels, scores = (torch.tensor([detection[n] for detection in detections]) for n in (2, 3))
        tiles.append(Detections(runs, labels.long(), scores, runs.boxes().float()))
    result = join_tiles(Grid.tiled((64, 64 + stride), 64, stride), tiles, agnostic)
    assert torch.equal(result.boxes, result.runs.boxes().float())
    rows = zip(result.boxes.tolist(), result.labels.tolist(), result.scores.tolist(), strict=True)
    return sorted((x, x + width, label, round(score, 3)) for (x, _, width, _), label, score in rows)


def test_the_whole_object_wins_over_a_stronger_piece_of_another_class():
    assert joined(32, [(50, 64, 1, 0.99)], [(50, 80, 0, 0.6)]) == [(50, 80, 0, 0.6)]


def test_a_weak_duplicate_does_not_double_a_confident_detection():
    assert joined(32, [(40, 55, 0, 0.9), (41, 56, 0, 0.1)], [(41, 56, 0, 0.8)]) == [(40, 55, 0, 0.9), (41, 56, 0, 0.1)]


def test_a_cut_duplicate_is_dropped_but_not_for_a_weak_blob():
    assert joined(32, [(50, 64, 0, 0.9), (58, 64, 0, 0.7)], [(50, 80, 0, 0.8)]) == [(50, 80, 0, 0.8)]
    assert (60, 64, 0, 0.9) in joined(32, [(60, 64, 0, 0.9)], [(40, 90, 0, 0.1)])


def test_pieces_are_joined_across_a_seam_within_their_slack_and_class():
    assert joined(64, [(30, 63, 0, 0.7)], [(65, 80, 0, 0.9)]) == [(30, 80, 0, 0.9)]
    assert len(joined(64, [(30, 61, 0, 0.7)], [(64, 80, 0, 0.9)])) == 2
    two_classes = [(30, 64, 1, 0.7)], [(64, 80, 0, 0.9)]
    assert len(joined(64, *two_classes)) == 2
    assert joined(64, *two_classes, agnostic=True) == [(30, 80, 1, 0.9)]
    assert joined(64, [], []) == []


@pytest.fixture
def beds(tmp_path):
    masks = grid(9, side=13, step=17)
    for image in (1, 2, 3):
        paint(tmp_path / f"bed{image}.png", masks)
    content = coco([entry(mask, image) for image in (1, 2, 3) for mask in masks], (1, 2, 3))
    data = ["dataset=coco", f"dataset.annotations={write(tmp_path / 'annotations.json', content)}"]
    TrainablePainter.sizes.clear()
    return [*data, *painter(tmp_path, target="TrainablePainter")]


@pytest.mark.slow
def test_the_command_shows_the_model_only_tiles_and_saves_whole_masks(beds, tmp_path):
    outcome = run(
        "evaluate", *beds, *TILES, "inference.blend=gaussian", "save_predictions=true", f"output_dir={tmp_path / 'run'}"
    )
    assert "sliding window of 24 with stride 20;" in " ".join(outcome.ok().out.split())
    assert "inference.blend has no effect" in outcome.err
    assert set(TrainablePainter.sizes) == {(24, 24)}
    assert results_of(tmp_path / "run")["metrics"]["ap"] == 1
    saved = json.loads((tmp_path / "run/predictions/results.json").read_text())
    assert [int(coco_mask.area(result["segmentation"])) for result in saved] == [13 * 13] * 27


@pytest.mark.slow
def test_training_validates_in_tiles(beds, tmp_path):
    run(
        "train", *beds, *TILES, "trainer.max_steps=1", "batch_size=2", "examples=0", f"output_dir={tmp_path / 'run'}"
    ).ok()
    results = results_of(tmp_path / "run")
    assert set(TrainablePainter.sizes) == {(24, 24)}
    assert results["training"]["score"] == results["metrics"]["f1"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("given", "stride"), [("null", 384), (512, 512)])
def test_a_perfect_stub_on_powder(shared_data, tmp_path, given, stride):
    """With the default overlap, and without any, which is the hardest case."""
    content = json.loads((shared_data / "powder/annotations.json").read_text())
    for image in content["images"]:
        size = image["height"], image["width"]
        outlines = [row["segmentation"] for row in content["annotations"] if row["image_id"] == image["id"]]
        masks = read_segmentations(outlines, size, str)
        ids = masks.id_map(size, masks.areas()).numpy()
        Image.fromarray(np.dstack([ids % 256, ids // 256, 0 * ids]).astype(np.uint8)).save(
            tmp_path / image["file_name"]
        )
    annotations = shutil.copy(shared_data / "powder/annotations.json", tmp_path)
    job = ["dataset=coco", f"dataset.annotations={annotations}", f"+model._target_={__name__}.Regions"]
    tiles = ["inference=tiled", "inference.window=512", f"inference.stride={given}"]
    results = evaluate(tmp_path / "run", *job, *tiles, "num_workers=0", "examples=0")
    print(results["metrics"]["f1"], results["counts"])
    assert results["protocol"]["inference"]["stride"] == stride
    assert results["counts"]["objects"] == 1360
    assert results["metrics"]["f1"] >= 0.98
