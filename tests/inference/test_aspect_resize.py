"""`inference.short_side` and `inference.max_side`, against mmsegmentation's steps and detectron2's sizes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import segharness
from segharness.cli.config.defaults import with_default_inference
from segharness.data.folder import FolderData
from segharness.data.options import DataOptions
from segharness.data.published import Published, PublishedModel
from segharness.demo.mushrooms import draw_real_beds
from segharness.inference.protocol import InferenceSettings
from tests.helpers import evaluate, results_of, run
from tests.inference.spy import Spy, noise, predict
from tests.inference.test_semantic_inference import stretch
from tests.stubs import Oracle, oracle_data, own_model

SIDES = ("short_side", "max_side")


def fitted(height, width, short_side, max_side, ratio):
    """The largest size of this aspect within the limits, which test-time augmentation has scaled."""
    short_limit, long_limit = int(short_side * ratio), int(max_side * ratio)
    factor = min(long_limit / max(height, width), short_limit / min(height, width))
    return int(height * factor + 0.5), int(width * factor + 0.5)


@torch.no_grad()
def plain_probabilities(model, image, inference):
    """Resize, flip, predict whole or in windows, flip back, resize the logits, and average their softmax."""
    passes = []
    for ratio, flipped in inference.augmentations:
        size = fitted(*image.shape[1:], inference.short_side, inference.max_side, ratio)
        seen = (stretch(image[None].float(), size) / 255 - 0.5) / 0.5
        seen = seen.flip(-1) if flipped else seen
        window = (inference.window,) * 2 if inference.window else size
        step = inference.step or max(size)
        tops, lefts = ({min(at, n - side) for at in range(0, n, step)} for n, side in zip(size, window, strict=True))
        sums, counts = torch.zeros(1, 5, *size), torch.zeros(size)
        for where in [(..., slice(y, y + window[0]), slice(x, x + window[1])) for y in tops for x in lefts]:
            sums[where] += stretch(model(seen[where]), window)
            counts[where] += 1
        logits = sums / counts
        passes.append(stretch(logits.flip(-1) if flipped else logits, image.shape[1:]).softmax(1)[0])
    return torch.stack(passes).mean(0)


@pytest.mark.parametrize("tiles", [{}, {"mode": "tiled", "window": 12, "stride": 8}, {"mode": "tiled", "window": 12}])
@pytest.mark.parametrize("augmentation", [{}, {"flip": True, "scales": [0.75, 1, 1.3]}])
def test_predictions_equal_the_plain_steps(tiles, augmentation):
    inference = InferenceSettings(short_side=22, max_side=50, **tiles, **augmentation)
    samples = [noise(*size) for size in [(32, 48), (13, 9), (22, 30), (30, 85)]]
    with_probabilities = predict(Spy(), samples, inference, needs=["probabilities"])
    for sample, fast, full in zip(samples, predict(Spy(), samples, inference), with_probabilities, strict=True):
        expected = plain_probabilities(Spy(), sample.image, inference)
        torch.testing.assert_close(full.probabilities, expected)
        assert torch.equal(fast.labels.long(), expected.argmax(0))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(50, 5000), st.integers(50, 5000), st.integers(100, 1024), st.sampled_from([0.5, 0.75, 1, 1.75]))
def test_sizes_are_rounded_as_in_mmcv(height, width, short_side, ratio):
    inference = InferenceSettings(short_side=short_side, max_side=2048)
    assert inference.input_size(height, width, ratio) == fitted(height, width, short_side, 2048, ratio)


@pytest.mark.parametrize(
    ("sides", "image", "expected"),
    [
        # From mmcv's `rescale_size` and detectron2's `ResizeShortestEdge.get_output_shape`, which agree on these.
        ((512, 2048), (375, 500), (512, 683)),
        ((512, 2048), (500, 333), (769, 512)),
        ((512, 2048), (1024, 1025), (512, 513)),
        ((512, 2048), (3000, 300), (2048, 205)),
        ((800, 1333), (256, 256), (800, 800)),
        ((800, 1333), (427, 1640), (347, 1333)),
        ((800, 1333), (720, 1280), (750, 1333)),
        # From mmcv. detectron2 scales twice, lands just below 666.5, and gives 666.
        ((800, 1333), (3016, 1508), (1333, 667)),
        # Settings that neither has.
        ((512, None), (3000, 300), (5120, 512)),
        ((3, None), (2, 3), (3, 5)),  # 4.5, which Python's round() would take down.
        ((None, 100), (30, 40), (30, 40)),
        ((None, 100), (300, 400), (75, 100)),
        ((None, 10), (1, 400), (1, 10)),
        ((False, False), (30, 40), (30, 40)),
    ],
)
def test_sizes(sides, image, expected):
    assert InferenceSettings(**dict(zip(SIDES, sides, strict=True))).input_size(*image) == expected


@pytest.fixture
def data(tmp_path):
    masks = np.random.default_rng(0).integers(2, size=(5, 8, 12))
    return [*oracle_data(tmp_path, masks, masks), "examples=0"]


def sides_of(results):
    return tuple(results["protocol"]["inference"].get(key) for key in SIDES)


def test_the_protocol_has_the_sides_only_when_set_and_labels_keep_their_size(data, tmp_path):
    job = [*data, *own_model("Oracle")]
    plain = evaluate(tmp_path / "plain", *job, "inference.short_side=false")
    assert plain["protocol"]["inference"] == {"mode": "whole", "flip": False, "scales": [1]}
    job += ["inference.short_side=4", "inference.max_side=9", f"output_dir={tmp_path / 'small'}"]
    assert "short side resized to 4, long side at most 9" in " ".join(run("evaluate", *job).ok().out.split())
    small = results_of(tmp_path / "small")
    assert small["metrics"]["miou"] < plain["metrics"]["miou"] == 1
    assert np.sum(small["confusion"]) == 5 * 8 * 12

    folder = FolderData(images=tmp_path / "images", masks=tmp_path / "masks", classes=["c0", "c1"])
    from_python = segharness.evaluate(Oracle(), folder, inference={"short_side": 4, "max_side": 9}, num_workers=0)
    assert from_python.results["confusion"] == small["confusion"]


def test_a_run_does_not_resume_with_a_new_resize(tmp_path):
    masks = [np.zeros((8, 12)), np.ones((8, 12))]
    model = own_model("Oracle", fail_on=1, how="interrupt")
    job = [*oracle_data(tmp_path, masks, masks), *model, "batch_size=1", f"output_dir={tmp_path / 'run'}"]
    assert run("evaluate", *job).status == 130
    run("evaluate", *job, "resume=true", "inference.short_side=4").refused("Cannot resume", "short_side")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (4, 9)),
        ({"mode": "tiled", "window": 4}, (4, 9)),
        ({"max_side": False}, (4, None)),
        ({"short_side": 16}, (16, None)),
        ({"short_side": False}, (None, None)),
        ({"mode": "resized", "size": [4, 4]}, (None, None)),
    ],
)
def test_a_benchmark_s_default_yields_to_the_user(given, expected):
    published = Published(models={"mine": PublishedModel(inference={"short_side": 4, "max_side": 9})})
    benchmark = SimpleNamespace(
        name="benchmark", task="semantic", options=DataOptions(), published_facts=lambda: published
    )
    config = {**dict.fromkeys(vars(InferenceSettings())), "mode": "auto", **given}
    filled = with_default_inference(config, benchmark, SimpleNamespace(family="mine", metadata={}))
    assert tuple(InferenceSettings(**filled).describe().get(key) for key in SIDES) == expected


@pytest.mark.slow
def test_a_checkpoint_keeps_the_sides(data, tmp_path):
    job = [*data, *own_model("Small")]
    training = ["trainer.max_steps=1", "batch_size=2", "augment.crop=8", "logger=none", "inference.short_side=6"]
    run("train", *job, *training, f"output_dir={tmp_path / 'run'}").ok()
    job.append(f"model.weights={tmp_path / 'run/checkpoints/best.ckpt'}")
    assert sides_of(evaluate(tmp_path / "kept", *job)) == (6, None)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["inference.short_side=0"], "false to switch it off"),
        (["inference.max_side=true"], "whole number of pixels"),
        (["inference.short_side=[512,2048]"], "whole number of pixels"),
        (["inference.short_side=8", "inference.max_side=4"], "cannot be less than inference.short_side=8"),
        (["inference=resized", "inference.size=[4,4]", "inference.max_side=4"], "fixes both sides"),
    ],
)
def test_bad_sides_are_refused(overrides, words, data, tmp_path):
    run("evaluate", *data, *own_model("Oracle"), *overrides, f"output_dir={tmp_path / 'run'}").refused(words)


@pytest.mark.parametrize("key", SIDES)
def test_instance_models_refuse_the_sides(key, tmp_path):
    draw_real_beds(tmp_path / "beds", count=2, size=(48, 64))
    job = ["dataset=m18k", f"dataset.root={tmp_path / 'beds'}", *own_model("Oracle"), f"inference.{key}=32"]
    run("evaluate", *job, f"output_dir={tmp_path / 'run'}").refused("without resizing")
