from typing import ClassVar

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from torch import nn

from segharness.demo.mushrooms import draw_real_beds, draw_synthetic_beds
from tests.data.test_loveda import tile
from tests.helpers import evaluate, records_of, results_of, run, save
from tests.models.tiny import save_inception


class FirstRow(nn.Module):
    """The features are the red values of an image's first row."""

    seen: ClassVar[list] = []
    settings: ClassVar[dict] = {"resize": "none"}

    def __init__(self, gain=1.0):
        super().__init__()
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, images):
        if len(self.seen) == getattr(self, "stop_after", None):
            raise KeyboardInterrupt
        self.seen.extend(images.permute(0, 2, 3, 1).numpy())
        return images[:, 0, 0] * self.gain


STUB = [f"model._target_={__name__}.FirstRow", "num_workers=0"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGHARNESS_CACHE", str(tmp_path / "cache"))
    FirstRow.seen.clear()


def sets(root, real, generated):
    for side, images in {"real": real, "generated": generated}.items():
        for number, pixels in enumerate(images):
            save(root / side / f"{number}.png", pixels)
    return ["dataset=image_sets", f"dataset.real={root / 'real'}", f"dataset.generated={root / 'generated'}"]


def noise(images, side=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (images, side, side, 3), np.uint8)


def test_fid_is_right_with_fewer_images_than_dimensions(tmp_path):
    data = sets(tmp_path, [[0, 0, 0, 0], [2, 0, 0, 0]], [[0, 3, 0, 0], [4, 3, 0, 0]])
    results = evaluate(tmp_path / "run", *data, *STUB)
    assert results["metrics"]["fid"] == pytest.approx(12, abs=1e-6)
    assert [own["images"] for own in results["sets"].values()] == [2, 2]
    assert any("biased upwards in small samples" in warning for warning in results["warnings"])
    (tmp_path / "real/0.png").unlink()
    run("evaluate", *data, *STUB, f"output_dir={tmp_path / 'one'}").refused("dataset.real", "1 image", "at least 2")


@pytest.mark.parametrize(("generated", "kid"), [([[1], [2]], 9.5), ([[0], [1]], -3.5)])
def test_the_subset_size_of_kid_drops_to_the_smaller_set_and_kid_is_not_clamped(tmp_path, generated, kid):
    results = evaluate(tmp_path / "run", *sets(tmp_path, [[0], [1]], generated), *STUB)
    assert (results["metrics"]["kid"], results["kid"]["subset_size"]) == (kid, 2)


def test_pngs_reach_the_extractor_unchanged_and_jpegs_against_them_draw_a_warning(tmp_path):
    arrays = noise(8, 64)
    data = sets(tmp_path, arrays, [])
    (tmp_path / "generated").mkdir()
    for number, pixels in enumerate(arrays):
        Image.fromarray(pixels).save(tmp_path / f"generated/{number}.png", "JPEG", quality=75)
    results = evaluate(tmp_path / "run", *data, *STUB)
    assert np.array_equal(FirstRow.seen[:8], arrays)
    assert results["sets"]["real"] == {"images": 8, "formats": {"PNG": 8}, "sizes": {"64 x 64": 8}}
    assert results["sets"]["generated"]["formats"] == {"JPEG": 8}
    assert results["protocol"]["extractor"]["resize"] == "none"
    assert any("JPEG compression" in warning for warning in results["warnings"])


def test_features_are_cached_by_content_and_by_weights(tmp_path):
    data = sets(tmp_path, noise(4), noise(5, seed=1))
    first = evaluate(tmp_path / "a", *data, *STUB)
    (tmp_path / "real/0.png").rename(tmp_path / "real/00.png")
    next((tmp_path / "cache").rglob("*.npy")).write_bytes(b"\x93NUMPY cut short")
    assert evaluate(tmp_path / "b", *data, *STUB, "batch_size=4")["metrics"] == first["metrics"]
    assert len(FirstRow.seen) == 9 + 1
    doubled = evaluate(tmp_path / "c", *data, *STUB, "+model.gain=2.0")
    assert doubled["metrics"]["fid"] == pytest.approx(4 * first["metrics"]["fid"])
    save(tmp_path / "real/1.png", noise(1, seed=2)[0])
    assert evaluate(tmp_path / "d", *data, *STUB)["metrics"] != first["metrics"]
    assert len(FirstRow.seen) == 10 + 9 + 1


@pytest.mark.slow
def test_a_resumed_run_on_two_processes_gives_the_same_scores(tmp_path, monkeypatch, forked_ranks, capfd):
    data = [*sets(tmp_path, noise(5), noise(6, seed=1)), *STUB, "metrics.feature_cache=false"]
    whole = evaluate(tmp_path / "whole", *data)
    monkeypatch.setattr(FirstRow, "stop_after", 11 + 4, raising=False)
    assert run("evaluate", *data, f"output_dir={tmp_path / 'run'}").status == 130
    monkeypatch.delattr(FirstRow, "stop_after")
    again = ["resume=true", "trainer.devices=2", "trainer.accelerator=cpu", "batch_size=2"]
    evaluate(tmp_path / "run", *data, *again)
    assert "4 of 11 images" in capfd.readouterr().err
    assert records_of(tmp_path / "run") == records_of(tmp_path / "whole")
    for key in ("metrics", "intervals", "yardstick"):
        assert results_of(tmp_path / "run")[key] == whole[key]


def test_two_configured_datasets_can_be_the_sides(tmp_path):
    for split, start in [("Train", 0), ("Val", 100)]:
        for number in range(4):
            tile(tmp_path / split / ["Rural", "Urban"][number % 2], start + number, [start + number])
    sides = [f"dataset@dataset.{side}=loveda" for side in ("real", "generated")]
    sides += [f"dataset.{side}.root={tmp_path}" for side in ("real", "generated")]
    results = evaluate(tmp_path / "run", "dataset=image_sets", *sides, "dataset.generated_split=train", *STUB)
    assert results["protocol"]["sets"] == {"real": "loveda, val split", "generated": "loveda, train split"}
    assert results["metrics"]["fid"] == pytest.approx(100**2)
    assert results["slices"]["domain"]["urban"]["metrics"]["fid"] == pytest.approx(100**2)


def test_synwbm_counts_whole_against_m18k(tmp_path):
    draw_synthetic_beds(tmp_path / "synwbm", count=5, size=64)
    draw_real_beds(tmp_path / "m18k", count=4, size=(64, 64))
    real = ["dataset@dataset.real=m18k", f"dataset.real.root={tmp_path / 'm18k'}", "dataset.real.variety=all"]
    generated = ["dataset@dataset.generated=synwbm", f"dataset.generated.root={tmp_path / 'synwbm'}"]
    results = evaluate(
        tmp_path / "run", "dataset=image_sets", *real, *generated, "dataset.generated.config=sdxl", *STUB
    )
    assert [own["images"] for own in results["sets"].values()] == [4, 5]
    assert any("data is generated" in warning for warning in results["warnings"])


def test_a_limit_cuts_both_sides(tmp_path):
    results = evaluate(tmp_path / "run", *sets(tmp_path, noise(4), noise(5, seed=1)), *STUB, "dataset.limit=3")
    assert (results["partial"], [own["images"] for own in results["sets"].values()]) == (True, [3, 3])


@pytest.mark.slow
def test_fid_and_kid_equal_those_of_torch_fidelity(tmp_path):
    from torch_fidelity import calculate_metrics

    save_inception(tmp_path / "inception.pth")
    data = sets(tmp_path, noise(3, 40), noise(4, 40, seed=1) // np.uint8([1, 2, 3]))
    (tmp_path / "generated/2.png").rename(tmp_path / "generated/10.png")
    results = evaluate(tmp_path / "run", *data, f"model.weights={tmp_path / 'inception.pth'}", "num_workers=0")
    expected = calculate_metrics(
        input1=str(tmp_path / "generated"),
        input2=str(tmp_path / "real"),
        feature_extractor_weights_path=str(tmp_path / "inception.pth"),
        kid_subset_size=3,
        **dict.fromkeys(["fid", "kid", "save_cpu_ram"], True),
        **dict.fromkeys(["cuda", "cache", "verbose"], False),
    )
    found = [results["metrics"]["fid"], results["metrics"]["kid"]]
    keys = ["frechet_inception_distance", "kernel_inception_distance_mean"]
    assert found == pytest.approx([expected[key] for key in keys], rel=1e-4)
    assert results["score_names"] == {"fid": "FID", "kid": "KID"}


def test_inception_weights_are_never_unpickled(tmp_path):
    torch.save(nn.Linear(1, 1), tmp_path / "whole.pth")
    overrides = [*sets(tmp_path, noise(2), noise(2)), "model=inception", f"model.weights={tmp_path / 'whole.pth'}"]
    run("evaluate", *overrides, f"output_dir={tmp_path / 'run'}").refused("pickled Python object")


def test_a_failed_download_of_inception_names_the_ways_out(tmp_path, monkeypatch):
    def unreachable(*_):
        raise OSError("no route")

    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    outcome = run("evaluate", *sets(tmp_path, noise(2), noise(2)), f"output_dir={tmp_path / 'run'}")
    outcome.refused("no route", "model.weights=FILE", "model=dinov2_features")


@pytest.mark.network
def test_dinov2_puts_loveda_nearer_to_itself_than_to_blurred_loveda_than_to_reefs(shared_data, tmp_path):
    def crops(paths, each):
        return [
            Image.open(path).convert("RGB").crop((100 + 224 * i, 400, 324 + 224 * i, 624))
            for path in paths
            for i in range(each)
        ]

    tiles = sorted((shared_data / "loveda").rglob("images_png/*.png"))
    real, other = crops(tiles[::2], 1), crops(tiles[1::2], 1)
    reefs = crops(sorted((shared_data / "coralscapes/leftImg8bit").rglob("*.png")), 3)[:12]
    scores = []
    for name, images in enumerate([other, [crop.filter(ImageFilter.GaussianBlur(2)) for crop in other], reefs]):
        data = sets(tmp_path / str(name), real, images)
        outcome = run("evaluate", *data, "model=dinov2_features", "num_workers=0", f"output_dir={tmp_path}/run{name}")
        assert "FD-DINOv2" in outcome.ok().out
        scores.append(results_of(tmp_path / f"run{name}")["metrics"])
    for key in ("fid", "kid"):
        assert scores[0][key] < scores[1][key] < scores[2][key], scores


def test_the_masks_in_a_folder_of_pairs_are_not_taken_for_images(tmp_path):
    data = sets(tmp_path, noise(3), [])
    save(tmp_path / "real/mask/of_a_dancer.png", noise(1, seed=1)[0])
    for number, pixels in enumerate(noise(3, seed=2)):
        save(tmp_path / f"generated/Urban/images/{number}.png", pixels)
        save(tmp_path / f"generated/Urban/masks/{number}.png", pixels[..., 0] % 7)
    results = evaluate(tmp_path / "run", *data, *STUB)
    assert [own["images"] for own in results["sets"].values()] == [4, 3]
    assert any("masks are not images" in warning for warning in results["warnings"])


def test_a_sweep_shows_fid_and_kid_as_plain_numbers(tmp_path, jobs_in_this_process):
    job = [*sets(tmp_path, noise(4), noise(4, seed=1)), *STUB, "+model.gain=1.0,2.0"]
    table = run("evaluate", "--multirun", *job, f"output_dir={tmp_path / 'sweep'}").ok().out
    for folder in (tmp_path / "sweep").glob("model*"):
        results = results_of(folder)
        assert results["metric_info"]["fid"]["label"] in table
        assert f" {results['metrics']['fid']:.2f} " in table
