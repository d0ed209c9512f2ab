"""SAM and SAM 2. The reference is transformers' own processor and model, on the same tiny random weights."""

import json
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage

from segharness.analysis.published import published_table
from segharness.data.instances import Instances
from segharness.data.rle_masks import RleMasks
from segharness.data.sample import Sample
from segharness.data.tensors import normalise
from segharness.errors import UserError
from segharness.inference.prompted import PromptedPredictor, box_prompts, point_prompts
from segharness.models import sam
from segharness.models.pretrained import quiet
from tests.helpers import CHECKOUT, evaluate, records_of, results_of, run, save, warning_texts
from tests.manual import blocks, commands
from tests.scenes import coco, entry, rle, square, write

from .tiny_sam import SIDE, save_sam

SIZE = (40, 56)
OBJECTS = [square(2, 3, 20, SIZE), square(26, 4, 25, SIZE, 11), square(30, 20, 15, SIZE)]
PAGE = CHECKOUT / "docs/models.md"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    root = tmp_path_factory.mktemp("sam")
    return {kind: save_sam(root / kind, kind) for kind in ("sam", "sam2")}


def photo(size, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC)


def normalised(image, model):
    return normalise(torch.from_numpy(np.array(image)).permute(2, 0, 1)[None], model.mean, model.std)


class Reference:
    def __init__(self, folder):
        is_sam2 = "sam2" in json.loads((folder / "config.json").read_text())["model_type"]
        with quiet():
            self.net = (transformers.Sam2Model if is_sam2 else transformers.SamModel).from_pretrained(folder)
        self.images = transformers.AutoImageProcessor.from_pretrained(folder)
        self.processor = (transformers.Sam2Processor if is_sam2 else transformers.SamProcessor)(self.images)
        self.size_keys = ["original_sizes"] if is_sam2 else ["original_sizes", "reshaped_input_sizes"]

    @torch.inference_mode()
    def __call__(self, image, prompts):
        """(N, M, H, W) logits and (N, M) predicted IoUs."""
        is_point = len(prompts[0]) == 2
        given = {"input_points": [[[point] for point in prompts]]} if is_point else {"input_boxes": [prompts]}
        # Bytes would be rounded after resizing, which random weights do not forgive.
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).float()
        inputs = self.processor(images=pixels, return_tensors="pt", **given)
        tensors = {key: inputs[key].float() for key in ("pixel_values", *given)}
        output = self.net(**tensors, multimask_output=is_point)
        sizes = [inputs[key] for key in self.size_keys]
        return self.processor.post_process_masks(output.pred_masks, *sizes, binarize=False)[0], output.iou_scores[0]


def assert_same_masks(masks, expected):
    assert masks.shape == expected.shape
    assert 0.05 < expected.float().mean() < 0.95
    assert (masks != expected).sum((1, 2)).max() <= 2


@pytest.mark.parametrize("kind", ["sam", "sam2"])
@torch.inference_mode()
def test_boxes_and_points_give_the_masks_of_transformers(weights, kind, monkeypatch):
    monkeypatch.setattr(sam, "CHUNK_PIXELS", 2 * SIDE**2)
    model, reference = sam.load_sam(str(weights[kind]), points_per_batch=3), Reference(weights[kind])
    for size in [SIZE, (131, 77)]:
        image, rng = photo(size), np.random.default_rng(1)
        points = rng.uniform(0, size[::-1], (4, 2))
        for prompts in (points, np.hstack([points / 2, points])):
            batches = model.segment(normalised(image, model)[0], torch.tensor(prompts).float())
            masks, scores = map(torch.cat, zip(*batches, strict=True))
            logits, ious = reference(image, prompts.tolist())
            assert_same_masks(masks, logits[range(4), ious.argmax(1)] > 0)
            torch.testing.assert_close(scores, ious.amax(1).clamp(0, 1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["sam", "sam2"])
@torch.inference_mode()
def test_the_grid_keeps_the_masks_that_transformers_keeps(weights, kind):
    image, reference = photo(SIZE), Reference(weights[kind])
    points = [[(x + 0.5) * SIZE[1] / 4, (y + 0.5) * SIZE[0] / 4] for y in range(4) for x in range(4)]
    logits, ious = reference(image, points)
    stabilities = (logits > 1).sum((2, 3)) / (logits > -1).sum((2, 3))
    least_iou, least_stability = ious.quantile(0.5).item(), stabilities.nanquantile(0.25).item()
    candidates = reference.images.filter_masks(logits, ious, SIZE, [0, 0, *SIZE[::-1]], least_iou, least_stability)
    assert 1 < len(candidates[0]) < min((ious > least_iou).sum(), (stabilities > least_stability).sum())
    filters = {"pred_iou_thresh": least_iou, "stability_score_thresh": least_stability}
    counts = []
    for overlap in (1, 0.7):
        masks, scores, *_ = reference.images.post_process_for_mask_generation(*candidates, overlap)
        model = sam.load_sam(
            str(weights[kind]), points_per_side=4, points_per_batch=5, box_nms_thresh=overlap, **filters
        )
        (found,) = model(normalised(image, model))
        torch.testing.assert_close(found["scores"], scores.clamp(0, 1), atol=1e-5, rtol=0)
        expected = torch.stack([torch.as_tensor(mask) for mask in masks])
        # Masks of nearly equal score may change places.
        differences = (found["masks"][:, None] != expected).sum((2, 3))
        assert_same_masks(found["masks"], expected[differences.argmin(1)])
        assert_same_masks(found["masks"][differences.argmin(0)], expected)
        counts.append(len(scores))
    assert counts[0] > counts[1]


@torch.inference_mode()
def test_only_the_kept_masks_of_a_large_photo_reach_its_size(weights, monkeypatch):
    size, at_full_size, resize = (200, 300), [], sam.resize

    def counting_resize(maps, wanted):
        at_full_size.extend([tuple(wanted) == size] * len(maps))
        return resize(maps, wanted)

    monkeypatch.setattr(sam, "resize", counting_resize)
    no_filters = {"pred_iou_thresh": 0, "stability_score_thresh": 0, "box_nms_thresh": 1}
    model = sam.load_sam(str(weights["sam2"]), points_per_side=3, max_detections=2, **no_filters)
    (found,) = model(normalised(photo(size), model))
    assert (sum(at_full_size), len(at_full_size)) == (2, 2 + 27)
    assert found["masks"].shape == (2, *size)
    for mask, (x0, y0, x1, y1) in zip(found["masks"], found["boxes"].tolist(), strict=True):
        assert coco_mask.toBbox(rle(mask.numpy())).tolist() == [x0, y0, x1 - x0, y1 - y0]


@pytest.mark.parametrize("seed", range(5))
def test_a_box_is_tight_and_a_point_is_furthest_from_the_outline(seed):
    masks = ndimage.uniform_filter(np.random.default_rng(seed).random((4, 19, 23)), (1, 5, 5)) > 0.5
    runs = RleMasks.from_masks(torch.from_numpy(masks))
    for mask, box, (x, y) in zip(masks, box_prompts(runs).tolist(), point_prompts(runs).int().tolist(), strict=True):
        rows, columns = mask.nonzero()
        assert box == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        distances = ndimage.distance_transform_edt(np.pad(mask, 1))
        assert distances[y + 1, x + 1] == distances.max()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"weights": None}, "needs model.weights"),
        ({"prompt": "box"}, "grid, boxes, points"),
        ({"points_per_side": 0}, "model.points_per_side"),
        ({"points_per_batch": 1.5}, "model.points_per_batch"),
        ({"pred_iou_thresh": 88}, "between 0 and 1"),
    ],
)
def test_a_wrong_setting_is_refused_before_the_weights_are_read(keys, words):
    with pytest.raises(ValueError, match=words):
        sam.load_sam(**{"weights": "/no/such/folder", **keys})


def test_the_published_video_config_loads_and_grid_settings_warn_beside_prompts(weights, tmp_path):
    folder = save_sam(tmp_path, "sam2")
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", {**config, "model_type": "sam2_video"})
    with warning_texts() as warnings:
        model = sam.load_sam(str(folder), prompt="boxes", points_per_side=8)
    assert (model.truth_prompts, model.settings, model.untrained) == ("boxes", {"prompt": "boxes"}, False)
    assert warnings == ["model.points_per_side=8 has no effect: it applies to model.prompt=grid, and not to boxes."]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ([(torch.ones(2, *SIZE, dtype=torch.bool), torch.ones(2))], "2 masks for 3 prompts"),
        ([(torch.ones(3, *SIZE), torch.ones(3))], "boolean masks"),
        ([(torch.ones(3, *SIZE, dtype=torch.bool), torch.full((3,), torch.nan))], "NaN"),
    ],
)
def test_a_wrong_answer_to_the_prompts_is_refused(answer, words):
    model = torch.nn.Module()
    model.mean, model.std, model.truth_prompts, model.segment = (0, 0, 0), (1, 1, 1), "boxes", lambda *_: answer
    runs = RleMasks.from_masks(torch.from_numpy(np.array(OBJECTS)))
    truth = Instances(runs, torch.zeros(3, dtype=torch.long), torch.zeros(3, dtype=torch.bool))
    with pytest.raises(UserError, match=words):
        PromptedPredictor(model).predict([Sample("bed", torch.zeros(3, *SIZE, dtype=torch.uint8), truth, SIZE)])


@pytest.fixture(scope="module")
def beds(tmp_path_factory):
    """A crowd and an empty object come first, and the last image has no object."""
    root = tmp_path_factory.mktemp("beds")
    unprompted = [entry(square(0, 30, 8, SIZE), iscrowd=1), entry(np.zeros(SIZE, bool))]
    objects = [entry(mask, image, 1 + n % 2) for image in (1, 2) for n, mask in enumerate(OBJECTS)]
    for image in (1, 2, 3):
        photo(SIZE, image).save(root / f"bed{image}.png")
    return write(root / "labels.json", coco([*unprompted, *objects], (1, 2, 3), ("cap", "stem"), SIZE))


def job(beds, folder):
    return ["dataset=coco", f"dataset.annotations={beds}", "model=sam", f"model.weights={folder}", "num_workers=0"]


def words_of(text):
    return " ".join(text.split())


@pytest.mark.slow
def test_the_manuals_commands_run_and_a_prompted_run_says_so_everywhere(beds, weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "boxes.py").write_text(blocks(PAGE, "python", "SAM")[0])
    stand_ins = {"dataset.annotations": beds, "dataset.root": beds.parent, "model.weights": weights["sam2"]}
    stand_ins |= {"model.points_per_side": 2, "inference.window": 48}
    outputs = {}
    for name, (command, *arguments) in zip(["grid", "boxes", "tiled", "own"], commands(PAGE, "SAM"), strict=True):
        given = dict(word.split("=", 1) for word in arguments)
        given |= {key: value for key, value in stand_ins.items() if key in given}
        given |= {"num_workers": 0, "examples": int(name == "boxes"), "output_dir": name, "save_predictions": "true"}
        outputs[name] = run(command, *(f"{key}={value}" for key, value in given.items())).ok()
    grid, boxes, tiled, own = map(results_of, outputs)

    said = "prompted with boxes from the ground truth"
    assert said in words_of(outputs["boxes"].out)
    assert said in words_of((tmp_path / "boxes/report.html").read_text())
    assert (boxes["protocol"]["truth_prompts"], boxes["protocol"]["benchmark"]) == ("boxes", False)
    assert "truth_prompts" in boxes["warning_codes"]
    assert not {"truth_prompts", "prompt_iou"} & {*grid["protocol"], *grid["metrics"], *grid["warning_codes"]}
    assert grid["protocol"]["model_settings"]["points_per_side"] == 2
    assert tiled["protocol"]["inference"]["stride"] == 36
    assert own["metrics"]["prompt_iou"] == 1

    saved = json.loads((tmp_path / "boxes/predictions/results.json").read_text())
    assert [result["category_id"] for result in saved] == [1, 2, 1] * 2
    pairs = zip(saved, OBJECTS * 2, strict=True)
    ious = [coco_mask.iou([result["segmentation"]], [rle(mask)], [0]).item() for result, mask in pairs]
    assert 0 < boxes["metrics"]["prompt_iou"] == pytest.approx(np.mean(ious))

    run("rescore", "boxes", "metrics.class_agnostic=true", "metrics.max_detections=1", "output_dir=again").ok()
    again = results_of("again")
    assert again["metrics"]["prompt_iou"] == boxes["metrics"]["prompt_iou"]
    assert "truth_prompts" in again["warning_codes"]
    compared = run("compare", "grid", "again").ok()
    assert "Only again had prompts from the ground truth" in words_of(compared.out + compared.err)

    published = {"source": "a paper", "note": "", "rows": {"theirs": {"f1": 0.9}}}
    benchmark = {**grid, "protocol": {**grid["protocol"], "benchmark": True}, "published": published}
    assert published_table({"boxes": boxes}) is None
    assert [row[0] for row in published_table({"boxes": boxes, "grid": benchmark}).rows] == ["grid", "theirs"]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_points_in_half_precision(beds, weights, tmp_path, precision):
    keys = ["model.prompt=points", f"trainer.precision={precision}", "examples=0"]
    results = evaluate(tmp_path / "run", *job(beds, weights["sam"]), *keys)
    assert results["protocol"]["truth_prompts"] == "points"
    assert [len(record["matches"]["detections"]["area"]) for record in records_of(tmp_path / "run")] == [3, 3, 0]


@pytest.mark.slow
def test_what_sam_cannot_do_is_refused_with_the_remedy(beds, weights, tmp_path):
    keys = [*job(beds, weights["sam"]), f"output_dir={tmp_path / 'run'}"]
    run("evaluate", *keys).refused("metrics.class_agnostic=true")
    run("evaluate", *keys, "model.prompt=boxes", "inference=tiled").refused("whole images", "model.prompt=grid")
    run("train", *keys).refused("cannot be trained", "segharness evaluate")
    save(tmp_path / "yolo/images/test/0.png", np.array(photo(SIZE)))
    (tmp_path / "yolo/data.yaml").write_text("test: images/test\nnames: [cap]")
    unlabelled = ["dataset=yolo", f"dataset.root={tmp_path / 'yolo'}", "save_predictions=true", *keys[2:]]
    run("evaluate", *unlabelled, "model.prompt=points").refused("have no labels", "model.prompt=grid")


@pytest.mark.network
def test_the_published_sam2_outlines_real_fruits(shared_data, tmp_path):
    fruits = shared_data / "fruits"
    data = [f"dataset.annotations={fruits / 'trainval.json'}", f"dataset.root={fruits / 'images'}"]
    model = ["model=sam", "model.weights=facebook/sam2.1-hiera-tiny", "model.prompt=boxes"]
    results = evaluate(tmp_path, "dataset=coco", *data, *model, "dataset.limit=1", "num_workers=0", "examples=0")
    assert results["metrics"]["f1"] == 1
    # transformers' Sam2Model and its processor give this on the same photo and boxes.
    assert results["metrics"]["prompt_iou"] == pytest.approx(0.9372, abs=0.002)
