"""`segharness evaluate corruption=NAME`."""

import numpy as np
import pytest
import torch
from PIL import Image

import segharness
from segharness.analysis.published import published_table
from segharness.data.sample import Sample
from segharness.inference.features import FeatureCache
from segharness.transforms.corruption import Corruption
from tests.helpers import evaluate, records_of, run, save
from tests.robustness.parts import MODEL, Brightness, draw_blocks


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    root = tmp_path_factory.mktemp("blocks")
    return root, [*draw_blocks(root, images=3), *MODEL, "examples=0"]


def confusions(folder):
    return [record["confusion"] for record in records_of(folder)]


def test_a_run_equals_one_on_files_that_were_corrupted_beforehand_and_is_marked(blocks, tmp_path, monkeypatch):
    root, job = blocks
    monkeypatch.setattr("segharness.data.base.SegmentationData.is_benchmark", lambda *_: True)
    for file in (root / "images").iterdir():
        image = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)
        corrupted = Corruption("gaussian_noise", 5, seed=7).apply(image, file.stem)
        save(tmp_path / "noisy" / file.name, corrupted.permute(1, 2, 0))
    plain = evaluate(tmp_path / "plain", *job, f"dataset.images={tmp_path / 'noisy'}")
    asked = ["corruption=gaussian_noise", "corruption.severity=5", "seed=7", "batch_size=2"]
    marked = evaluate(tmp_path / "marked", *job, *asked)
    assert confusions(tmp_path / "marked") == confusions(tmp_path / "plain")
    assert marked["provenance"]["ground_truth_hash"] == plain["provenance"]["ground_truth_hash"]
    assert marked["protocol"]["corruption"].items() >= {"name": "gaussian_noise", "severity": 5, "seed": 7}.items()
    assert "corruption" not in plain["protocol"]
    assert marked["warning_codes"] == ["corrupted"]
    assert (plain["protocol"]["benchmark"], marked["protocol"]["benchmark"]) == (True, False)
    assert "corrupted by gaussian_noise at severity 5" in (tmp_path / "marked/report.html").read_text()

    plain["published"] = {"source": "a paper", "note": "", "rows": {"theirs": {"miou": 0.5}}}
    assert [row[0] for row in published_table({"plain": plain, "marked": marked}).rows] == ["plain", "theirs"]
    again = [*job, *asked, "corruption.severity=4", "resume=true", f"output_dir={tmp_path / 'marked'}"]
    run("evaluate", *again).refused("protocol.corruption.severity (5 against 4)")


def test_a_users_corruption_is_named_by_target_by_dotted_name_or_by_file(blocks, tmp_path):
    target = "tests.robustness.parts.darken"
    (tmp_path / "conf/corruption").mkdir(parents=True)
    (tmp_path / "conf/corruption/dusk.yaml").write_text(f"_target_: {target}\nstep: 0.2\n")
    ways = [
        [f"+corruption._target_={target}", "+corruption.step=0.2", "corruption.severity=2"],
        [f"corruption={target}", "corruption.severity=4"],
        [f"--config-dir={tmp_path / 'conf'}", "corruption=dusk", "corruption.severity=2"],
    ]
    results = [evaluate(tmp_path / str(number), *blocks[1], *way) for number, way in enumerate(ways)]
    assert [each["protocol"]["corruption"]["name"] for each in results] == ["darken", "darken", "dusk"]
    assert results[0]["protocol"]["corruption"]["own"].keys() == {"_target_", "step", "code"}
    assert confusions(tmp_path / "0") == confusions(tmp_path / "1") == confusions(tmp_path / "2")
    assert results[0]["per_class"]["bright"]["iou"] == 0


def test_a_key_of_the_same_name_that_a_user_added_stays_theirs(blocks, tmp_path):
    results = evaluate(tmp_path, *blocks[1], "+corruption=2", "batch_size=${corruption}")
    assert "corruption" not in results["protocol"]
    assert results["warnings"] == []


def with_experiment(folder, text):
    (folder / "experiment").mkdir()
    (folder / "experiment/mine.yaml").write_text(f"# @package _global_\n{text}")
    return [f"--config-dir={folder}", "experiment=mine"]


@pytest.mark.parametrize(
    ("text", "typed", "expected"),
    [
        ("corruption: haze", "corruption.severity=4", ("haze", 4)),
        ("corruption: {_target_: tests.robustness.parts.darken, severity: 2}", "corruption=jpeg", ("jpeg", 2)),
        ("corruption: fog\nnote: ${corruption}", "corruption=jpeg", None),
        ("defaults: [/corruption: fog]", "corruption=jpeg", None),
        ("", "+corruption=haze", None),
    ],
)
def test_the_command_line_changes_a_corruption_or_a_key_of_the_users(blocks, tmp_path, text, typed, expected):
    if "defaults" in text:
        (tmp_path / "corruption").mkdir()
        for name in ("fog", "jpeg"):
            (tmp_path / f"corruption/{name}.yaml").write_text(f"name: {name}")
    results = evaluate(tmp_path / "run", *with_experiment(tmp_path, text or "seed: 0"), *blocks[1], typed)
    corruption = results["protocol"].get("corruption")
    assert (corruption and (corruption["name"], corruption["severity"])) == expected
    assert ("No image is corrupted" in str(results["warnings"])) == (expected is None and "defaults" not in text)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["corruption=gausian_noise"], "Did you mean gaussian_noise?"),
        (["corruption=haze", "corruption.severity=6"], "from 1 to 5"),
        (["corruption.severity=2"], "Name the corruption"),
        (["corruption=haze", "corruption.severty=2"], "only a severity, not severty"),
        (["corruption=haze", "submission=true"], "clean images"),
    ],
)
def test_mistakes_are_refused(blocks, tmp_path, overrides, words):
    run("evaluate", *blocks[1], *overrides, f"output_dir={tmp_path}").refused(words)


def test_cached_features_of_a_clean_image_are_not_those_of_a_corrupted_one(tmp_path):
    cache = FeatureCache(tmp_path, "extractor")
    clean = Sample("a", torch.zeros(3, 4, 4, dtype=torch.uint8), None, (4, 4), digests={"image": "same"})
    variants = [clean, *(Corruption("haze", *arguments)(clean) for arguments in [(1, 0), (2, 0), (1, 1)])]
    for number, sample in enumerate(variants):
        cache.put(sample, np.float32([number]))
    assert [cache.get(sample)[0] for sample in variants] == [0, 1, 2, 3]


def test_a_cell_of_a_robustness_run_has_the_intervals_of_its_single_run(tmp_path):
    draw_blocks(tmp_path)
    folders = {kind: tmp_path / kind for kind in ("images", "masks")}
    data, model = segharness.FolderData(**folders, classes=list(Brightness.classes)), Brightness()
    interval = segharness.evaluate(model, data, corruption=Corruption("gaussian_noise", 5)).intervals["miou"]
    found = segharness.robustness(model, data, corruptions="gaussian_noise", severities=[5])
    for score in (found.results["cells"]["gaussian_noise"]["5"]["score"], found.results["overall"]["score"]):
        assert (score["low"], score["high"]) == pytest.approx((interval["low"], interval["high"]))
    assert found.run.results["warning_codes"] == ["small_sample"]


def test_a_robustness_run_shows_the_conditions_and_the_cost_that_it_measured(blocks, tmp_path):
    grid = ["corruptions=[haze]", "severities=[1]", "metrics=[conditions,cost]", f"output_dir={tmp_path}"]
    printed = run("robustness", *blocks[1], *grid).ok().out
    for text in (printed, (tmp_path / "report.html").read_text()):
        assert "latency" in text
        assert "under which condition" in text
