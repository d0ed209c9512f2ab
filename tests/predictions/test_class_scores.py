"""Saved class scores, and masks in other values."""

import numpy as np
import pytest
from scipy.special import softmax

from tests.helpers import evaluate, run, save

TRUTH = np.tile(np.repeat([0, 1, 2], [16, 8, 8]), (32, 1))
PREDICTED = np.tile(np.repeat([0, 1, 2], [12, 12, 8]), (32, 1))
ONE_HOT = np.arange(3)[:, None, None] == PREDICTED
LOGITS = (ONE_HOT * 3 - np.random.default_rng(0).random(ONE_HOT.shape) * 2).astype(np.float32)
PROBABILITIES = softmax(LOGITS, axis=0)
MIOU = pytest.approx((3 / 4 + 2 / 3 + 1) / 3)


def job(root, arrays, truth=TRUTH, classes="[a,b,c]"):
    """A dict among `arrays` becomes an archive."""
    (root / "saved").mkdir(exist_ok=True)
    for number, array in enumerate(arrays):
        save(root / f"masks/{number}.png", truth)
        if isinstance(array, dict):
            np.savez_compressed(root / f"saved/{number}.npz", **array)
        else:
            np.save(root / f"saved/{number}.npy", array)
    data = ["dataset=folder", f"dataset.masks={root / 'masks'}", f"dataset.classes={classes}"]
    return [*data, "model=predictions", f"model.path={root / 'saved'}", "num_workers=0", "examples=0"]


def expected_calibration_error(probabilities, truth):
    confidence, correct = probabilities.max(0).ravel(), (probabilities.argmax(0) == truth).ravel()
    gaps = np.bincount(np.minimum(confidence * 15, 14).astype(int), confidence - correct)
    return pytest.approx(np.abs(gaps).sum() / truth.size, abs=1e-4)


def test_scores_in_any_usual_form_give_their_argmax(tmp_path):
    arrays = [LOGITS, PROBABILITIES.astype(np.float16), LOGITS[None].astype(">f8"), ONE_HOT, {"arr_0": LOGITS}]
    arrays += [np.where(ONE_HOT, 0, -np.inf), {"spacing": np.ones(3), "probabilities": PROBABILITIES[:, None]}]
    assert evaluate(tmp_path / "run", *job(tmp_path, arrays))["metrics"]["miou"] == MIOU


def test_classes_may_come_last_in_another_order_and_at_another_size(tmp_path):
    overrides = [*job(tmp_path, [ONE_HOT[::-1, ::2, ::2].T.swapaxes(0, 1) * 1.0]), "model.class_map={0:c,1:b,2:a}"]
    run("evaluate", *overrides, f"output_dir={tmp_path / 'refused'}").refused("16 x 16", "model.resize=true")
    assert evaluate(tmp_path / "run", *overrides, "model.resize=true")["metrics"]["miou"] == MIOU


@pytest.mark.parametrize(
    ("array", "keys"), [({"arr_0": PROBABILITIES}, []), ({"logits": LOGITS}, []), (LOGITS, ["model.scores=logits"])]
)
def test_calibration_reads_probabilities_and_declared_logits(tmp_path, array, keys):
    overrides = job(tmp_path, [array])
    save(tmp_path / "saved/0.png", PREDICTED)  # as nnU-Net leaves it beside the array
    metrics = evaluate(tmp_path / "run", *overrides, "metrics=calibration", *keys)["metrics"]
    assert (metrics["miou"], metrics["ece"]) == (MIOU, expected_calibration_error(PROBABILITIES, TRUTH))


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_one_map_decides_between_two_classes(tmp_path, kind):
    logit, truth = LOGITS[1] - 0.5, TRUTH == 1
    both = softmax([0 * logit, logit], axis=0)
    overrides = job(tmp_path, [logit if kind == "logits" else both[1]], truth, "[a,b]")
    run("evaluate", *overrides, f"output_dir={tmp_path / 'refused'}").refused(f"model.scores={kind}")
    metrics = evaluate(tmp_path / "run", *overrides, f"model.scores={kind}", "metrics=calibration")["metrics"]
    assert metrics["miou"] == pytest.approx((20 / 24 + 8 / 12) / 2)
    assert metrics["ece"] == expected_calibration_error(both, truth)


@pytest.mark.parametrize(
    ("arrays", "keys", "words"),
    [
        ([LOGITS], ["metrics=calibration"], "model.scores=logits"),
        ([LOGITS], ["model.scores=probabilities"], "not probabilities"),
        ([LOGITS], ["model.encoding=plus_one"], "holds class scores"),
        ([LOGITS[:2]], [], "(2, 32, 32), but the dataset has 3 classes"),
        ([LOGITS * np.nan], [], "NaN"),
        ([ONE_HOT * np.uint8(255)], [], "not one-hot"),
        ([LOGITS, PREDICTED], [], "1.npy is a mask"),
        ([{"a": LOGITS, "b": LOGITS}], [], "2 arrays: a, b"),
        ([{"logits": np.array([{}])}], [], "pickled"),
    ],
)
def test_scores_that_cannot_be_read_one_way_are_refused(tmp_path, arrays, keys, words):
    run("evaluate", *job(tmp_path, arrays), *keys, f"output_dir={tmp_path / 'run'}").refused(words)


def test_masks_that_count_from_1_are_mapped_by_a_key(tmp_path):
    overrides = job(tmp_path, [PREDICTED + 1, {"arr_0": PREDICTED + 1}])
    run("evaluate", *overrides, f"output_dir={tmp_path / 'refused'}").refused("model.encoding=plus_one")
    assert evaluate(tmp_path / "run", *overrides, "model.encoding=plus_one")["metrics"]["miou"] == MIOU
