"""The package as a user installs it, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import CHECKOUT, results_of

PACKAGES = {"harness": "segharness", "models": "segharness/models", "conf": "segharness/conf"}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_has_every_file_and_runs_the_job_from_any_folder(shared_data, tmp_path, source):
    clone, site = tmp_path / "clone", tmp_path / "site"
    for folder in PACKAGES:
        shutil.copytree(CHECKOUT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / file, clone)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        call(*pip, "wheel", *offline, "--wheel-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            call("git", *command.split(), cwd=clone)
        package = f"git+{clone.as_uri()}"
    call(*pip, "install", *offline, "--no-compile", "--target", site, package)
    for folder, installed in PACKAGES.items():
        assert files_in(clone / folder) <= files_in(site / installed)

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "import segharness.conf as c; print(c.__file__)", **away)
    job = ["dataset=coralscapes", f"dataset.root={shared_data / 'coralscapes'}", "model=segformer", "examples=0"]
    call(site / "bin/segharness", "evaluate", *job, f"model.weights={shared_data / 'tiny_segformer'}", **away)
    (folder,) = (tmp_path / "runs").iterdir()
    assert results_of(folder)["metrics"]["miou"] == pytest.approx(0.117619691, abs=1e-4)
