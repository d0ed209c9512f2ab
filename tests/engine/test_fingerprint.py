"""A run resumes only with the model that began it."""

import json
import sys
import textwrap

import numpy as np
import pytest

from tests.helpers import results_of, run, save
from tests.models.tiny import save_segformer
from tests.stubs import oracle_data

MODEL = """
import json
from pathlib import Path

import torch


class Threshold(torch.nn.Module):
    mean, std, classes, untrained = (0, 0, 0), (1, 1, 1), ["c0", "c1"], False
    settings = {}

    def __init__(self, level=0.01, config=None, table=None, tensors=True):
        super().__init__()
        self.level = json.loads(Path(config or table).read_text()) if config or table else level
        if tensors:
            self.register_buffer("gain", torch.ones(()))

    def forward(self, images):
        if Path("stop").exists() and images.max() > 0:
            raise KeyboardInterrupt
        bright = images[:, :1] - self.level
        return torch.cat([-bright, bright], dim=1)


class Features(Threshold):
    def forward(self, images):
        return images[:, 0, 0].float() * self.level
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEGHARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "thresholds.py").write_text(textwrap.dedent(MODEL))
    yield tmp_path / "thresholds.py"
    sys.modules.pop("thresholds", None)


@pytest.fixture
def stopped(source, tmp_path):
    """Stops a run after its first image, and gives the command that resumes it."""
    masks = [[0, 0], [1, 1], [0, 1]]
    job = ["evaluate", *oracle_data(tmp_path, masks, masks), "+model._target_=thresholds.Threshold", "examples=0"]

    def stop(*overrides):
        (tmp_path / "stop").touch()
        assert run(*job, *overrides, "output_dir=run").status == 130
        (tmp_path / "stop").unlink()
        return [*job, "output_dir=run", "resume=true"]

    return stop


def test_another_constructor_argument_is_refused_by_name(stopped):
    resume = stopped("+model.level=0.01")
    run(*resume, "+model.level=0.5").refused("model.arguments.level (0.01 against 0.5)")
    run(*resume, "+model.level=0.01").ok()
    assert results_of("run")["metrics"]["miou"] == 1
    assert results_of("run")["provenance"]["model_arguments"] == {"level": 0.01}


def test_an_edited_config_file_is_refused_and_a_moved_one_is_not(stopped, tmp_path):
    (tmp_path / "config.json").write_text("0.01")
    resume = stopped("+model.config=config.json")
    (tmp_path / "config.json").rename(tmp_path / "moved.json")
    (tmp_path / "config.json").write_text("0.5")
    run(*resume, "+model.config=config.json").refused("model.arguments.config")
    run(*resume, "+model.config=moved.json").ok()


def test_a_model_without_tensors_is_known_by_its_files_and_its_code(stopped, source, tmp_path):
    arguments = ["+model.tensors=false", "+model.table=level.bin"]
    (tmp_path / "level.bin").write_text("0.01")
    resume = [*stopped(*arguments), *arguments]
    (tmp_path / "level.bin").write_text("0.5")
    run(*resume).refused("model.arguments.table")
    (tmp_path / "level.bin").write_text("0.01")
    source.write_text(MODEL.replace("[-bright, bright]", "[bright, -bright]"))
    run(*resume).refused("model.code")
    source.write_text(MODEL + "\n# A comment changes nothing.\n")
    assert "source code" not in run(*resume).ok().err


def test_mended_code_resumes_with_a_warning(stopped, source):
    resume = stopped()
    source.write_text(MODEL.replace("raise KeyboardInterrupt", "pass"))
    run(*resume).ok()
    assert any("source code changed" in warning for warning in results_of("run")["warnings"])


@pytest.mark.slow
def test_an_edited_transformers_config_is_refused(tmp_path):
    save_segformer(tmp_path / "weights", ["c0", "c1"])
    job = ["evaluate", *oracle_data(tmp_path, [[0, 1]], [[0, 1]]), "model=segformer", "examples=0"]
    job += [f"model.weights={tmp_path / 'weights'}", f"output_dir={tmp_path / 'run'}"]
    run(*job).ok()
    run(*job, "resume=true").ok()
    config = tmp_path / "weights/config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "hidden_act": "relu"}))
    run(*job, "resume=true").refused("model.architecture")


def test_the_feature_cache_misses_for_another_argument(source, tmp_path):
    for side, shift in [("real", 0), ("generated", 2)]:
        for number in range(3):
            save(tmp_path / side / f"{number}.png", np.full(4, number + shift))
    job = ["evaluate", "dataset=image_sets", "dataset.real=real", "dataset.generated=generated", "num_workers=0"]
    for level in (1, 3):
        run(*job, "model._target_=thresholds.Features", f"+model.level={level}", f"output_dir=run{level}").ok()
    assert results_of("run3")["metrics"]["fid"] == pytest.approx(9 * results_of("run1")["metrics"]["fid"])
    assert len({results_of(f"run{level}")["provenance"]["model_fingerprint"] for level in (1, 3)}) == 2
