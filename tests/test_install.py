"""The package as a user installs it, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from segharness.data.coralscapes import LABELS
from tests.helpers import CHECKOUT, evaluate, results_of
from tests.models.tiny import save_segformer

PACKAGES = {"harness": "segharness", "models": "segharness/models", "conf": "segharness/conf"}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.slow
def test_an_installed_copy_has_every_file_and_runs_the_job_from_any_folder(reef, tmp_path):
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
    assert str(site) in call(sys.executable, "-c", "import segharness.conf as c; print(c.__file__)", **away)
    job = ["dataset=coralscapes", f"dataset.root={reef}", "inference=whole", "examples=0", "model=segformer"]
    job += [f"model.weights={save_segformer(tmp_path / 'weights', LABELS.outputs)}"]
    call(site / "bin/segharness", "evaluate", *job, **away)
    (folder,) = (tmp_path / "runs").iterdir()
    assert results_of(folder)["confusion"] == evaluate(tmp_path / "from the checkout", *job)["confusion"]
