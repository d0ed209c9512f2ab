"""metrics=conditions: the measures, the thirds, and what may be said of them."""

import json

import numpy as np
import pytest
import torch

from benchmarks.condition_alarms import Scenario, alarm_rate
from segharness.demo.mushrooms import draw_real_beds
from segharness.errors import UserError
from segharness.metrics.conditions import Conditions, measure_conditions
from segharness.scores.class_cells import ClassCells
from segharness.scores.conditions import thirds_of, thresholds_of
from segharness.scores.weakness import adjusted_gaps
from tests.helpers import evaluate, records_of, results_of, run, save, saved_masks

MEASURES = ["brightness", "contrast", "sharpness", "colour_cast"]
IMAGES = 48


def reference_measures(pixels):
    """Of (H, W, 3) pixels."""
    pixels = pixels.astype(np.float64)
    grey = pixels.mean(axis=2)
    steps = np.abs(np.concatenate([np.diff(grey, axis=axis).ravel() for axis in (0, 1)]))
    cast = 100 * pixels.mean(axis=(0, 1)).std() / grey.mean()
    return dict(zip(MEASURES, [grey.mean(), grey.std(), steps.mean(), cast], strict=True))


def measured(pixels):
    return measure_conditions(torch.from_numpy(pixels).permute(2, 0, 1), torch.ones(pixels.shape[:2], dtype=bool))


@pytest.fixture(scope="module")
def dark(tmp_path_factory):
    """Saved masks that are poor on the darkest third. Returns the folder, the job without images, and the data."""
    root, random = tmp_path_factory.mktemp("conditions"), np.random.default_rng(0)
    light = random.permutation(IMAGES)
    images = (20 + 4 * light[:, None, None, None] + random.integers(0, 20, (IMAGES, 8, 8, 3))).astype(np.uint8)
    truths = random.integers(0, 3, (IMAGES, 8, 8))
    wrong = random.random(truths.shape) < np.where(light < IMAGES // 3, 0.5, 0.1)[:, None, None]
    predictions = (truths + wrong) % 3
    for number, image in enumerate(images):
        save(root / f"images/{number}.png", image)
    bare = [*saved_masks(root, truths, predictions, 3), "examples=0"]
    job = [*bare, f"dataset.images={root / 'images'}", "metrics=conditions"]
    outcome = run("evaluate", *job, f"output_dir={root / 'run'}").ok()
    return root, bare, job, outcome, light, images, truths, predictions


def test_the_measures_are_those_of_numpy_at_any_depth():
    pixels = np.random.default_rng(0).integers(0, [256, 100, 30], (9, 14, 3)).astype(np.uint8)
    assert measured(pixels) == pytest.approx(reference_measures(pixels), rel=1e-12)
    deep = pixels.astype(np.float32) / 64
    assert measured(deep) == pytest.approx(reference_measures(deep), rel=1e-12)


def test_constant_images_tie_exactly_and_a_single_pixel_has_no_sharpness():
    for level, side in [(0, 3), (77, 7), (255, 300)]:
        assert list(measured(np.full((side, side, 3), level, np.uint8)).values()) == [level, 0, 0, 0]
    assert measured(np.full((1, 1, 3), 9, np.uint8))["sharpness"] is None


def test_thresholds_never_part_equal_values():
    assert thresholds_of(np.arange(6.0)) == [1.5, 3.5]
    assert thresholds_of(np.array([0.0] * 9 + [1, 2])) == [0.5]
    assert thresholds_of(np.zeros(9)) == thresholds_of(np.arange(2.0)) == []
    random = np.random.default_rng(0)
    for size in range(3, 40):
        values = random.random(size)
        assert np.ptp(np.bincount(np.searchsorted(thresholds_of(values), values), minlength=3)) <= 1
        tied = random.integers(0, 4, size).astype(float)
        records = [{"tags": {}, "conditions": dict.fromkeys(MEASURES, value)} for value in [*tied, None]]
        members = thirds_of(records, {"metrics": {"condition_slices": "thirds"}})[0].members.values()
        assert all(row.any() and not row[-1] for row in members)
        assert sum(len(set(tied[row[:-1]])) for row in members) == (len(set(tied)) if members else 0)


def test_the_darkest_third_is_scored_and_named(dark):
    root, _, _, outcome, light, images, truths, predictions = dark
    results, darkest = results_of(root / "run"), light < IMAGES // 3
    for record in records_of(root / "run"):
        assert record["conditions"] == pytest.approx(reference_measures(images[int(record["id"])]))
    truth, predicted = truths[darkest], predictions[darkest]
    ious = [((truth == c) & (predicted == c)).sum() / ((truth == c) | (predicted == c)).sum() for c in range(3)]
    low = results["slices"]["brightness"]["low"]
    assert low["intervals"]["miou"]["low"] < low["metrics"]["miou"] == pytest.approx(np.mean(ious))
    for measure in MEASURES:
        sizes = {level: scores["num_samples"] for level, scores in results["slices"][measure].items()}
        assert list(sizes) == ["low", "middle", "high"]
        assert sum(sizes.values()) == IMAGES
    threshold = results["conditions"]["measures"]["brightness"]["thresholds"][0]
    assert ((images.mean(axis=(1, 2, 3)) < threshold) == darkest).all()
    assert results["conditions"]["weakest"]["gap"] == pytest.approx(-0.4, abs=0.04)
    sentence = "The model is weakest on the darkest images (brightness low)"
    assert sentence in outcome.out
    assert sentence in (root / "run/report.html").read_text()


def test_resuming_and_rescoring_keep_the_thirds(dark, tmp_path, monkeypatch):
    root, _, job, *_ = dark
    record = Conditions.record

    def stop(self, sample, prediction):
        if sample.id == "20":
            raise UserError("The disk is full.")
        return record(self, sample, prediction)

    with monkeypatch.context() as patch:
        patch.setattr(Conditions, "record", stop)
        run("evaluate", *job, f"output_dir={tmp_path / 'resumed'}").refused("disk is full")
    resumed = evaluate(tmp_path / "resumed", *job, "resume=true", "batch_size=7")
    merge = "dataset.class_map={c2:c1}"
    run("rescore", root / "run", merge, f"output_dir={tmp_path / 'rescored'}").ok()
    pairs = [
        (resumed, results_of(root / "run")),
        (results_of(tmp_path / "rescored"), evaluate(tmp_path / "m", *job, merge)),
    ]
    for first, second in pairs:
        assert (first["slices"], first["conditions"]) == (second["slices"], second["conditions"])


def test_compare_tests_each_third(dark, tmp_path):
    root, _, job, *_ = dark
    perfect = [override for override in job if not override.startswith(("model.path", "metrics"))]
    evaluate(tmp_path / "perfect", *perfect, f"model.path={root / 'masks'}")
    run("compare", root / "run", tmp_path / "perfect", "--json", tmp_path / "c.json").ok()
    rows = {(row["kind"], row["name"]): row for row in json.loads((tmp_path / "c.json").read_text())["slices"]}
    assert len(rows) == 12
    assert rows["brightness", "low"]["low"] > rows["brightness", "high"]["high"]
    assert rows["brightness", "low"]["p_holm"] < 0.05
    reverse = run("compare", tmp_path / "perfect", root / "run").ok()
    assert "none by image condition" in reverse.out + reverse.err


def test_a_dark_site_is_no_evidence_and_a_users_column_keeps_its_name(dark, tmp_path):
    _, _, job, _, light, *_ = dark
    rows = [f"{number},reef{rank // 16},{number % 2}" for number, rank in enumerate(light)]
    (tmp_path / "sites.csv").write_text("\n".join(["id,site,contrast", *rows]))
    results = evaluate(tmp_path / "run", *job, f"dataset.metadata={tmp_path / 'sites.csv'}")
    assert {"condition_confounded", "condition_renamed"} <= set(results["warning_codes"])
    measures = results["conditions"]["measures"]
    assert (measures["brightness"]["confounded"], measures["sharpness"]["confounded"]) == (True, False)
    assert results["conditions"]["weakest"] is None
    assert list(results["slices"]["contrast"]) == ["0", "1"]
    assert list(results["slices"]["measured_contrast"]) == ["low", "middle", "high"]


def test_no_images_and_too_few(dark, tmp_path):
    _, bare, job, *_ = dark
    run("evaluate", *bare, "metrics=conditions", f"output_dir={tmp_path / 'a'}").refused("dataset.images", "48 of")
    outcome = run("evaluate", *job, "dataset.limit=2", f"output_dir={tmp_path / 'b'}").ok()
    assert "too few or too alike" in outcome.out
    assert "condition_not_cut" in results_of(tmp_path / "b")["warning_codes"]
    assert results_of(tmp_path / "b")["slices"] == {}


def test_black_pixels_count_only_where_they_are_labelled(tmp_path):
    truths = [[0, 1, 255, 255], [0, 1, 0, 255], [255] * 4, [0, 1, 0, 1]]
    for number, grey in enumerate([[90, 90, 0, 0], [90, 90, 0, 60], [0] * 4, [9] * 4]):
        save(tmp_path / f"images/{number}.png", grey)
    job = [*saved_masks(tmp_path, truths, [[0] * 4] * 4, 2), f"dataset.images={tmp_path / 'images'}", "examples=0"]
    results = evaluate(tmp_path / "run", *job, "dataset.ignore=255", "metrics=conditions")
    assert [record["conditions"]["brightness"] for record in records_of(tmp_path / "run")] == [90, 60, None, 9]
    assert any("leave out 1 image" in text for text in results["warnings"])


def test_an_instance_run_is_sliced_and_rescored(tmp_path):

    labels = draw_real_beds(tmp_path / "beds", count=6, size=(48, 64)) / "test/_annotations.coco.json"
    found = [{**annotation, "score": 0.6} for annotation in json.loads(labels.read_text())["annotations"][::2]]
    (tmp_path / "found.json").write_text(json.dumps(found))
    job = [
        "dataset=coco",
        f"dataset.annotations={labels}",
        "model=predictions",
        f"model.path={tmp_path / 'found.json'}",
    ]
    results = evaluate(tmp_path / "run", *job, "metrics=conditions", "examples=0", "num_workers=0")
    assert results["conditions"]["score"] == "F1"
    run("rescore", tmp_path / "run", "metrics.score_threshold=0.9", f"output_dir={tmp_path / 'strict'}").ok()
    strict = results_of(tmp_path / "strict")
    assert strict["conditions"]["measures"] == results["conditions"]["measures"]
    assert strict["slices"]["sharpness"]["low"]["metrics"]["f1"] == 0
    assert results["slices"]["sharpness"]["low"]["metrics"]["f1"] > 0


def test_the_gap_is_a_regression_coefficient():
    random = np.random.default_rng(0)
    scores = np.where(random.random((60, 3)) < 0.7, random.random((60, 3)), np.nan)
    members, sites = random.random(60) < 0.3, random.integers(0, 2, 60)
    image, label = np.nonzero(~np.isnan(scores))
    design = np.column_stack([members[image], np.eye(6)[sites[image] * 3 + label]])
    coefficient = np.linalg.lstsq(design, scores[image, label], rcond=None)[0][0]
    assert adjusted_gaps(ClassCells.of_scores(scores), members[None], sites).gap[0] == pytest.approx(coefficient)
    assert adjusted_gaps(ClassCells.of_scores(np.full((60, 3), 0.1)), members[None], sites).p_value[0] == 1


def test_classes_and_sites_alone_raise_few_alarms():
    assert alarm_rate(Scenario(images=90, sites=4, class_mix=1.5), 60) <= 0.12


def test_a_corrupted_run_on_two_ranks_has_the_clean_images_thirds(dark, tmp_path, forked_ranks):
    root, _, job, *_ = dark
    torch.save(torch.nn.Conv2d(3, 3, 1).state_dict(), tmp_path / "conv.pt")
    live = [override for override in job if not override.startswith("model")]
    live += ["model=module", "model.target=torch.nn.Conv2d", "model.mean=[0,0,0]", "model.std=[1,1,1]"]
    live += ["model.args={in_channels:3,out_channels:3,kernel_size:1}", f"model.weights={tmp_path / 'conv.pt'}"]
    evaluate(tmp_path / "run", *live, "corruption=gaussian_noise", "corruption.severity=5", "trainer=two_cpus")
    clean, noisy = ([record["conditions"] for record in records_of(folder / "run")] for folder in (root, tmp_path))
    assert noisy == clean
