import csv
import json
import subprocess
import sys

import pytest

from segharness.cli.launch import gpus
from segharness.cli.launch.sweep import Sweep, job_name
from segharness.errors import UserError
from tests.helpers import CHECKOUT, finish, results_of, run, spawn
from tests.stubs import oracle_data, own_model


@pytest.fixture
def job(tmp_path):
    data = oracle_data(tmp_path, [[0, 0, 1, 1]] * 2, [[0, 1, 1, 1]] * 2)
    return ["evaluate", "--multirun", *data, *own_model("Oracle", notes=tmp_path / "notes"), "examples=0"]


def notes(tmp_path):
    return sorted((tmp_path / "notes").read_text().splitlines())


def test_each_job_of_a_two_process_sweep_runs_once(job, tmp_path):
    two = ["trainer.devices=2", "trainer.accelerator=cpu"]
    outcome = run(*job, "seed=1,2", *two, f"output_dir={tmp_path / 'sweep'}").ok()
    assert notes(tmp_path) == ["1 0", "1 1", "2 0", "2 1"]
    assert sorted(path.parent.name for path in tmp_path.rglob("results.json")) == ["seed-1", "seed-2"]
    assert results_of(tmp_path / "sweep/seed-2")["provenance"]["sweep"] == {"seed": "2"}
    rows = list(csv.DictReader((tmp_path / "sweep/sweep.csv").open()))
    assert [(row["seed"], float(row["miou"])) for row in rows] == [(seed, pytest.approx(7 / 12)) for seed in "12"]
    assert outcome.out.count("58.3") == 2


def test_a_failed_job_loses_no_other_and_a_resume_runs_only_it(job, tmp_path, jobs_in_this_process):
    sweep = [*job, f"dataset.masks={tmp_path / 'later'},{tmp_path / 'masks'}", f"output_dir={tmp_path / 'sweep'}"]
    sweep.remove(f"dataset.masks={tmp_path / 'masks'}")
    assert "FAILED" in run(*sweep).refused("1 of 2 jobs failed", "does not exist").out
    assert len(notes(tmp_path)) == 2
    (tmp_path / "later").symlink_to(tmp_path / "masks")
    run(*sweep, "resume=true").ok()
    assert len(notes(tmp_path)) == 4
    assert [row["error"] for row in json.loads((tmp_path / "sweep/sweep.json").read_text())["runs"]] == [None, None]


@pytest.mark.parametrize("launcher", [["joblib", "hydra.launcher.n_jobs=2"], ["submitit_local"]])
def test_hydra_s_launchers_run_the_jobs(job, tmp_path, launcher):
    options = [f"hydra/launcher={launcher[0]}", *launcher[1:], "trainer.accelerator=cpu"]
    outcome = finish(spawn(*job, "seed=1,2", *options, cwd=tmp_path, env={"PYTHONPATH": str(CHECKOUT)})).ok()
    assert notes(tmp_path) == ["1 0", "1 0", "2 0", "2 0"]
    assert outcome.out.count("58.3") == 2
    assert len(list(tmp_path.glob("runs/sweep-*/seed-*/results.json"))) == 2


def test_job_names_differ_and_need_no_quotes():
    names = [job_name({"model.weights": value}) for value in ("a/b", "a-b", "a=b", "../b", "x" * 300, "x" * 301)]
    assert len(set(names)) == len(names)
    assert all(len(name) < 200 and not set(name) & set("/= ") for name in names)


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    """A stand-in for nvidia-smi, whose second GPU is busy."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\nprintf '0, GPU-a, 3\\n1, GPU-b, 40000\\n2, GPU-c, 0\\n3, GPU-d, 0\\n'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,GPU-c")


def test_a_job_gets_gpus_that_are_visible_and_idle(four_gpus, tmp_path):
    with gpus.own_gpus(tmp_path, 2) as environment:
        assert environment == {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-c"}
    with pytest.raises(UserError, match="3 GPUs are visible"), gpus.own_gpus(tmp_path, 4):
        pass


def test_parallel_jobs_never_share_a_gpu(four_gpus, tmp_path, monkeypatch):
    hold = "import sys, pathlib\nfrom segharness.cli.launch.gpus import own_gpus\n"
    hold += "with own_gpus(pathlib.Path(sys.argv[1]), 1) as env: print(*env.values(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], **pipes) as other:
        assert other.stdout.readline() == "GPU-a\n"
        with gpus.own_gpus(tmp_path, 1) as environment:
            assert environment == {"CUDA_VISIBLE_DEVICES": "GPU-c"}
        # The other job ends only once this one has begun to wait for it.
        monkeypatch.setattr(gpus, "note", lambda _: other.communicate("\n"))
        with gpus.own_gpus(tmp_path, 2) as environment:
            assert environment == {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-c"}


def test_the_same_command_finds_its_sweep_and_the_table_keeps_the_warnings(
    job, tmp_path, monkeypatch, jobs_in_this_process
):
    monkeypatch.chdir(tmp_path)
    job += ["dataset.limit=1"]
    run(*job, "seed=1,2", "inference.flip=true,false", "resume=true").refused("No sweep in runs/")
    assert run(*job, "seed=1,2", "inference.flip=true,false").ok().out.count("(partial)") == 4
    assert run(*job, "inference.flip=true,false", "seed=1,2", "resume=true").ok().err.count("already finished") == 4
    (table,) = tmp_path.glob("runs/*/sweep.csv")
    assert all(row["partial"] == "True" and "partial result" in row["warnings"] for row in csv.DictReader(table.open()))


def test_a_launcher_that_gives_up_still_leaves_the_table(job, tmp_path, monkeypatch, jobs_in_this_process):
    def give_up(self, job, number, run_here, real=Sweep.run):
        if number:
            raise RuntimeError("the job was cancelled")
        real(self, job, number, run_here)

    monkeypatch.setattr(Sweep, "run", give_up)
    outcome = run(*job, "seed=1,2", f"output_dir={tmp_path / 'sweep'}")
    assert (outcome.status, outcome.out.count("58.3")) == (1, 1)
    assert "the job was cancelled" in outcome.err
