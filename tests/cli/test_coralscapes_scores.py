"""The reference scores of real frames, through the real command."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score, precision_recall_fscore_support

from tests.helpers import evaluate, records_of, results_of, run
from tests.parquet import write_coralscapes_parquet

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def job(shared_data):
    model = ["model=segformer", f"model.weights={shared_data / 'tiny_segformer'}"]
    return ["dataset=coralscapes", f"dataset.root={shared_data / 'coralscapes'}", *model, "examples=0"]


@pytest.fixture(scope="module")
def published_protocol(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, run("evaluate", *job, "save_predictions=true", f"output_dir={folder}").ok()


def assert_expected(results, shared_data, split, mode):
    expected = json.loads((shared_data / "expected.json").read_text())[f"coralscapes/{split}/tiny_segformer/{mode}"]
    assert {key: results["metrics"][key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_the_default_is_the_published_protocol_on_the_test_split(published_protocol, shared_data):
    folder, outcome = published_protocol
    results = results_of(folder)
    assert_expected(results, shared_data, "test", "tiled")
    assert results["protocol"]["inference"].items() >= {"mode": "tiled", "window": 1024, "stride": 1024}.items()
    assert (results["num_samples"], results["partial"], results["slices"]["site"]["site1"]["num_samples"]) == (
        2,
        False,
        2,
    )
    assert "mIoU 11.8" in outcome.out or "mIoU 11.76" in outcome.out
    assert "unknown hard substrate" in outcome.out
    assert "window: 1024" in (folder / "config.yaml").read_text()
    assert all(f"Warning: {warning}" in outcome.err for warning in results["warnings"])
    assert outcome.err.count("Warning: ") == len(results["warnings"])


@pytest.mark.parametrize(
    ("split", "mode"), [("test", "whole"), ("val", "tiled"), ("val", "whole"), ("train", "tiled"), ("train", "whole")]
)
def test_reference_scores(job, shared_data, tmp_path, split, mode):
    results = evaluate(tmp_path, *job, f"dataset.split={split}", f"inference={mode}", "batch_size=2")
    assert_expected(results, shared_data, split, mode)


@pytest.mark.parametrize("split", ["test", "val"])
def test_two_processes_give_the_reference_scores(job, shared_data, tmp_path, forked_ranks, split):
    results = evaluate(tmp_path, *job, f"dataset.split={split}", "trainer.accelerator=cpu", "trainer.devices=2")
    assert_expected(results, shared_data, split, "tiled")
    assert results["provenance"]["devices"]["processes"] == 2


def test_parquet_gives_the_records_of_the_folders(job, published_protocol, shared_data, tmp_path):
    write_coralscapes_parquet(shared_data / "coralscapes", tmp_path / "snapshot")
    results = evaluate(tmp_path / "run", *job, f"dataset.root={tmp_path / 'snapshot'}")
    assert records_of(tmp_path / "run") == records_of(published_protocol[0])
    assert_expected(results, shared_data, "test", "tiled")


def test_saved_predictions_score_the_same_and_agree_with_scikit_learn(job, published_protocol, shared_data, tmp_path):
    folder, _ = published_protocol
    live = results_of(folder)
    saved = evaluate(tmp_path, *job[:2], "model=predictions", f"model.path={folder / 'predictions'}")
    assert (saved["metrics"], saved["per_class"]) == (live["metrics"], live["per_class"])

    files = sorted((folder / "predictions").glob("*.png"))
    assert {Image.open(file).mode for file in files} == {"P"}
    predicted = np.concatenate([np.asarray(Image.open(file)).ravel() for file in files])
    masks = sorted((shared_data / "coralscapes/gtFine/test").rglob("*.png"))
    truth = np.concatenate([np.asarray(Image.open(file)).ravel() for file in masks])
    pairs, weight = np.unique(truth[truth > 0].astype(int) * 40 + predicted[truth > 0], return_counts=True)
    options = {"labels": range(1, 40), "average": None, "zero_division": 0, "sample_weight": weight}
    columns = (
        jaccard_score(*divmod(pairs, 40), **options),
        *precision_recall_fscore_support(*divmod(pairs, 40), **options),
    )
    for key, expected in zip(["iou", "precision", "recall", "dice", "support"], columns, strict=True):
        assert [own[key] or 0 for own in live["per_class"].values()] == pytest.approx(expected, abs=1e-12)
