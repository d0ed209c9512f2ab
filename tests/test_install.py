"""The package as a user installs it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from segharness.data.coralscapes import LABELS
from tests.helpers import CHECKOUT, evaluate, results_of
from tests.models.tiny import save_segformer

PACKAGES = {"harness": "segharness", "models": "segharness/models", "conf": "segharness/conf"}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

# One process for all the commands, since each would spend its time on imports.
WITHOUT_EXTRAS = """
import json, sys
sys.modules.update(dict.fromkeys(["av", "onnx", "onnxruntime", "onnxscript"]))
sys.stderr = sys.stdout
import segharness.conf
from segharness.cli.main import main
print(segharness.conf.__file__)
print("Statuses:", [main(command) for command in json.loads(sys.argv[1])])
"""


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.slow
def test_an_installed_copy_has_every_file_and_runs_the_commands_from_any_folder(reef, tmp_path):
    clone, site, site_from_git = tmp_path / "clone", tmp_path / "site", tmp_path / "site from git"
    for folder in PACKAGES:
        shutil.copytree(CHECKOUT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / file, clone)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        call("git", *command.split(), cwd=clone)
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site_from_git, f"git+{clone.as_uri()}")
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone)
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, *tmp_path.glob("*.whl"))
    for folder, installed in PACKAGES.items():
        assert files_in(clone / folder).items() <= files_in(site / installed).items()
    # The two are the same to the byte, so it is enough to run one.
    for folder in ("segharness", "bin"):
        assert files_in(site_from_git / folder) == files_in(site / folder)

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    job = ["model=segformer", f"model.weights={save_segformer(tmp_path / 'weights', LABELS.outputs)}"]
    job += ["inference=whole", "examples=0", "num_workers=0"]
    scored = ["dataset=coralscapes", f"dataset.root={reef}", *job]
    (tmp_path / "clip.mp4").touch()
    commands = [
        ["evaluate", *scored, "output_dir=scores"],
        ["robustness", *scored, "corruptions=[haze]", "severities=[3]", "output_dir=robustness"],
        ["predict", f"input={reef / 'leftImg8bit/test'}", *job, "overlays=false", "output_dir=survey"],
        ["export", "scores", "--only", "table", "--output-dir", "paper"],
        ["predict", "input=clip.mp4", *job, "output_dir=video"],
        ["evaluate", *scored[:2], "model=onnx", "model.weights=clip.mp4", "output_dir=onnx"],
    ]
    printed = call(sys.executable, "-c", WITHOUT_EXTRAS, json.dumps(commands), **away)
    assert str(site) in printed
    assert "Statuses: [0, 0, 0, 0, 2, 2]" in printed
    assert "pip install 'segharness[video]'" in printed
    assert "pip install 'segharness[onnx]'" in printed
    for written in ("robustness/report.html", "survey/summary.csv", "paper/table.tex"):
        assert (tmp_path / written).is_file()
    assert (
        results_of(tmp_path / "scores")["confusion"] == evaluate(tmp_path / "from the checkout", *scored)["confusion"]
    )
    assert call(site / "bin/segharness", "--version", **away).strip() == PROJECT["version"]
