import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import jensenshannon
from torch import nn
from torch.nn import functional

from segharness.demo.landcover import draw_landcover, draw_synthetic_pairs
from segharness.scores.similarity import nearest
from segharness.workflows.synthetic.shift_tests import gap_beyond_labels, kernel_distance, largest_gap, shift_test
from segharness.workflows.synthetic.shifts import jensen_shannon
from tests.data.test_loveda import ReadsRed, stub
from tests.helpers import run, save


class Colours(nn.Module):
    def forward(self, images):
        pixels = images.float() / 64
        return torch.cat([functional.adaptive_avg_pool2d(pixels, 2).flatten(1), pixels.std(dim=(2, 3))], dim=1)


def check(real, synthetic, folder, *overrides):
    data = ["dataset=loveda", f"dataset.root={real}", f"dataset.synthetic.root={synthetic}", "num_workers=0"]
    outcome = run("distribution", *data, f"model._target_={__name__}.Colours", *overrides, f"output_dir={folder}").ok()
    found = json.loads((folder / "distribution.json").read_text())
    assert all(finding["text"] in outcome.out for finding in found["findings"])
    return found


def failed(found):
    return {finding["check"] for finding in found["findings"]}


@pytest.fixture(scope="module")
def halves(shared_data, tmp_path_factory):
    """The real tiles at a quarter of their size. Odd training tiles are held out, and stand in for synthetic ones."""
    root = tmp_path_factory.mktemp("halves")
    for path in (shared_data / "loveda").rglob("images_png/*.png"):
        image = np.asarray(Image.open(path).convert("RGB").reduce(4))
        mask = np.asarray(Image.open(path.parents[1] / "masks_png" / path.name))[2::4, 2::4]
        split = path.parents[2].name
        folder = root / ("held/Rural" if split == "Train" and int(path.stem) % 2 else f"real/{split}/Rural")
        save(folder / "images_png" / path.name, image)
        save(folder / "masks_png" / path.name, mask)
    return root


@pytest.fixture
def held(halves, tmp_path):
    return shutil.copytree(halves / "held", tmp_path / "held")


@pytest.mark.slow
def test_a_held_out_half_of_real_data_passes(halves, held, tmp_path):
    found = check(halves / "real", held, tmp_path / "run")
    assert (found["passed"], found["findings"], found["copies"]["pairs"]) == (True, [], [])
    rural = found["domains"]["rural"]
    counts = [
        sum(np.bincount(np.asarray(Image.open(path)).ravel(), minlength=8)[1:] for path in root.rglob("masks_png/*"))
        for root in (halves / "real/Train", held)
    ]
    mixed = sum(counts) / sum(counts).sum()
    assert [own["mixed"] for own in rural["labels"]["per_class"].values()] == pytest.approx(mixed)
    assert rural["labels"]["per_class"]["road"]["times_seen"] == pytest.approx(mixed[2] / counts[0][2] * sum(counts[0]))
    assert rural["labels"]["jensen_shannon"]["mixed"] == pytest.approx(jensenshannon(counts[0], mixed, base=2))
    assert rural["images"]["yardstick"]["real"]["fid"] > 0
    assert "No unintended shift" in (tmp_path / "run/report.html").read_text()


def test_a_colour_shift_is_caught(halves, held, tmp_path):
    for path in held.rglob("images_png/*"):
        save(path, (np.asarray(Image.open(path)) + np.array([20, 0, 0])).clip(0, 255))
    found = check(halves / "real", held, tmp_path / "run")
    assert "colour" in failed(found) <= {"colour", "features"}
    assert any("red minus green" in finding["text"] for finding in found["findings"])


def test_shuffled_masks_are_caught_without_a_judge(halves, held, tmp_path):
    masks = sorted(held.rglob("masks_png/*"))
    for path, content in zip(masks, [path.read_bytes() for path in masks[3:] + masks[:3]], strict=True):
        path.write_bytes(content)
    assert failed(check(halves / "real", held, tmp_path / "run")) == {"outlines"}


def test_a_copied_validation_tile_is_caught_though_flipped_and_resaved(halves, held, tmp_path):
    source = halves / "real/Val/Rural"
    flipped = [
        Image.open(source / kind / "20.png").transpose(Image.FLIP_LEFT_RIGHT) for kind in ("images_png", "masks_png")
    ]
    flipped[0].resize((200, 200)).point(lambda value: value * 0.9).save(held / "Rural/images_png/x.jpg", quality=70)
    flipped[1].resize((200, 200), Image.NEAREST).save(held / "Rural/masks_png/x.png")
    found = check(halves / "real", held, tmp_path / "run")
    assert failed(found) == {"copies"}
    assert [(pair["id"], pair["split"], pair["of"]) for pair in found["copies"]["pairs"]] == [("Rural/x", "val", "20")]


def test_the_judge_names_the_pairs_whose_masks_are_wrong(tmp_path):
    rng = np.random.default_rng(0)
    for folder, numbers in {"real/Train": range(8), "real/Val": range(8, 16), "made": range(10)}.items():
        for number in numbers:
            mask = rng.integers(1, 8, (32, 32))
            save(tmp_path / folder / f"Urban/images_png/{number}.png", np.dstack([mask, mask * 30, mask * 30]))
            wrong = folder == "made" and number > 1
            save(tmp_path / folder / f"Urban/masks_png/{number}.png", mask.T if wrong else mask)
    torch.save({"unused": torch.zeros(1)}, tmp_path / "judge.pt")
    judge = [f"judge._target_={__name__}.Judge", f"judge.weights={tmp_path / 'judge.pt'}"]
    # Only water, the value 4, is left in the mean.
    excluded = "dataset.exclude_from_mean=[background,building,road,barren,forest,agriculture]"
    found = check(tmp_path / "real", tmp_path / "made", tmp_path / "run", *judge, excluded)
    images, masks = (
        np.stack([Image.open(path) for path in sorted(tmp_path.glob(f"made/Urban/{kind}_png/*"))])
        for kind in ("images", "masks")
    )
    judged, labelled = images[..., 0] == 4, masks == 4
    assert found["all"]["agreement"]["miou"]["synthetic"] == (judged & labelled).sum() / (judged | labelled).sum()
    agreement = found["domains"]["urban"]["agreement"]
    assert "agreement" in failed(found)
    assert agreement["miou"]["synthetic"] < 0.3 < agreement["miou"]["real"] == 1
    assert {pair["id"] for pair in agreement["worst"][:8]} == {f"Urban/{number}" for number in range(2, 10)}


class Judge(ReadsRed):
    def __init__(self):
        super().__init__()
        self.register_buffer("unused", torch.zeros(1))


def test_each_domain_is_held_against_its_own_real_images(tmp_path):
    draw_landcover(tmp_path / "real", tiles=(12, 2, 0), size=32)
    draw_landcover(tmp_path / "other", tiles=(12, 0, 0), size=32, seed=5)
    assert check(tmp_path / "real", tmp_path / "other/Train", tmp_path / "a")["passed"]
    for old, new in [("Rural", "was"), ("Urban", "Rural"), ("was", "Urban")]:
        (tmp_path / "other/Train" / old).rename(tmp_path / "other/Train" / new)
    found = check(tmp_path / "real", tmp_path / "other/Train", tmp_path / "b")
    assert {finding["domain"] for finding in found["findings"]} == {"rural", "urban"}
    assert found["all"]["images"]["differs"] is False
    again = ["dataset=loveda", f"dataset.root={tmp_path / 'real'}", f"model._target_={__name__}.Colours"]
    run("distribution", *again, f"output_dir={tmp_path / 'b'}").refused("never overwritten")
    run("distribution", *again, f"output_dir={tmp_path / 'c'}").refused("dataset.synthetic.root=DIR")


@pytest.mark.parametrize("test", [kernel_distance, largest_gap])
def test_a_shift_that_the_labels_explain_is_told_from_one_that_they_do_not(test):
    rng = np.random.default_rng(0)
    looks = rng.normal(size=(3, 8))

    def drawn(weights, tint=0):
        shares = rng.dirichlet(weights, 60)
        return shares @ looks + rng.normal(tint, 0.1, (60, 8)), shares

    real, more_tail, tinted = drawn([4, 2, 1]), drawn([2, 2, 4]), drawn([2, 2, 4], 0.2)
    assert shift_test(test, more_tail, real) <= 0.01 < shift_test(test, more_tail, real, beyond_labels=True)
    assert shift_test(test, tinted, real, beyond_labels=True) <= 0.01
    assert [gap_beyond_labels(side, real) for side in (more_tail, tinted)] == pytest.approx([0, 0.2], abs=0.07)


def test_equal_distributions_rarely_fail_and_tiny_sets_get_no_verdict():
    rng = np.random.default_rng(0)

    def drawn(size):
        return rng.normal(size=(size, 5)), rng.dirichlet([1, 1, 1], size)

    p_values = np.array([[shift_test(kernel_distance, drawn(8), drawn(12), b) for b in (0, 1)] for _ in range(200)])
    assert np.mean(p_values <= 0.01, axis=0).max() <= 0.03
    assert np.mean(p_values, axis=0) == pytest.approx([0.5, 0.5], abs=0.06)
    assert np.isnan(shift_test(kernel_distance, drawn(3), drawn(4)))


def test_blank_images_are_not_copies_and_disjoint_classes_are_at_distance_one():
    blank = np.full((2, 32, 32), 0.01, np.float32)
    assert nearest(blank, blank.copy())[1].tolist() == [0, 0]
    assert jensen_shannon(np.array([3, 0, 0]), np.array([0, 5, 0])) == 1


def test_a_finished_check_stays_whatever_is_run_in_its_folder(halves, held, tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "run").glob("[!.]*")}

    check(halves / "real", held, tmp_path / "run")
    before = contents()
    check(halves / "real", held, tmp_path / "run", "resume=true", "dataset.synthetic.count=4")
    data = ["dataset=loveda", f"dataset.root={halves / 'real'}", *stub()]
    run("evaluate", *data, f"output_dir={tmp_path / 'run'}").refused("never overwritten")
    assert contents() == before


def test_a_copy_with_only_a_training_split_is_checked(tmp_path):
    draw_landcover(tmp_path / "real", tiles=(3, 1, 1), size=32)
    shutil.rmtree(tmp_path / "real/Val")
    draw_synthetic_pairs(tmp_path / "pairs", count=6, size=32)
    assert "split_not_searched" in check(tmp_path / "real", tmp_path / "pairs", tmp_path / "run")["warning_codes"]
