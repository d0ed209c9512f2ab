"""A short run's examples come from kept predictions, and equal those that predicting again gives."""

import numpy as np
import pytest

from segharness.engine import examples
from segharness.inference.instance import InstancePredictor
from tests.helpers import evaluate, run
from tests.scenes import coco, entry, grid, paint, painter, write
from tests.stubs import oracle_data, own_model


def example_files(folder):
    return {path.name: path.read_bytes() for path in (folder / "examples").iterdir()}


def predicted_again(folder, job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(examples, "_IMAGES_PER_SHOWN", 0)
        evaluate(folder, *job)
    return example_files(folder)


def take_forward_passes(tmp_path):
    notes = tmp_path / "notes"
    passes = len(notes.read_text().splitlines())
    notes.unlink()
    return passes


@pytest.fixture
def job(tmp_path):
    """Four images that are wider than a thumbnail. The model fails at the last while the file `armed` exists."""
    random = np.random.default_rng(0)
    truths, predictions = random.integers(0, 2, (2, 4, 5, 777))
    predictions[3, 0, 0] = 2
    model = own_model("Oracle", outputs=3, notes=tmp_path / "notes", fail_on=2, only_if=tmp_path / "armed")
    return [*oracle_data(tmp_path, truths, predictions, classes=3), *model, "trainer.accelerator=cpu"]


@pytest.mark.parametrize(
    "setting",
    [
        "examples=3",
        "corruption=gaussian_noise corruption.severity=1",
        pytest.param("trainer.devices=2", marks=pytest.mark.slow),
    ],
)
def test_each_image_is_predicted_once(job, setting, tmp_path, monkeypatch, forked_ranks):
    job += setting.split()
    evaluate(tmp_path / "kept", *job)
    assert take_forward_passes(tmp_path) == 4
    assert not list((tmp_path / "kept").rglob("*.safetensors"))
    assert example_files(tmp_path / "kept") == predicted_again(
        tmp_path / "again", [*job, "trainer.devices=1"], monkeypatch
    )
    assert take_forward_passes(tmp_path) == 8


def test_a_resumed_run_predicts_again_only_what_it_finds_damaged(job, tmp_path, monkeypatch):
    expected = predicted_again(tmp_path / "again", job, monkeypatch)
    (tmp_path / "armed").touch()
    with pytest.raises(ZeroDivisionError):
        run("evaluate", *job, f"output_dir={tmp_path / 'run'}")
    (tmp_path / "armed").unlink()
    take_forward_passes(tmp_path)
    damaged, _, _ = (tmp_path / "run").rglob("*.safetensors")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    evaluate(tmp_path / "run", *job, "resume=true")
    assert take_forward_passes(tmp_path) == 2
    assert example_files(tmp_path / "run") == expected


def test_instances_and_their_crops_are_predicted_once_unless_they_are_too_large_to_keep(tmp_path, monkeypatch):
    masks = grid(9, side=10, step=16)
    for image, shown in enumerate([masks, masks[:5], []], start=1):
        paint(tmp_path / f"bed{image}.png", shown, [0] * len(shown), [150 + 9 * n + image for n in range(len(shown))])
    annotations = [entry(mask, image, 1, area=100) for image in (1, 2, 3) for mask in masks[2:7]]
    file = write(tmp_path / "annotations.json", coco(annotations, [1, 2, 3], ["cap"]))
    job = ["dataset=coco", f"dataset.annotations={file}", *painter(tmp_path, ["cap"]), "num_workers=0"]
    predicted, predict = [], InstancePredictor.predict

    def noting(self, samples):
        predicted.extend(sample.id for sample in samples)
        return predict(self, samples)

    monkeypatch.setattr(InstancePredictor, "predict", noting)
    evaluate(tmp_path / "kept", *job)
    assert predicted == ["bed1", "bed2", "bed3"]
    monkeypatch.setattr(examples, "_MOST_BYTES_PER_PIXEL", 0)
    monkeypatch.setattr(examples, "_SMALL_FILE_BYTES", -1)
    evaluate(tmp_path / "again", *job)
    assert len(predicted) > 6
    assert example_files(tmp_path / "kept") == example_files(tmp_path / "again")
    assert b'"review"' in example_files(tmp_path / "kept")["index.json"]
