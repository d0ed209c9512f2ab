import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from segharness.cli.launch import gpus
from segharness.cli.launch.entry import run_here
from segharness.cli.launch.sweep import Sweep, job_name
from segharness.errors import UserError
from tests.helpers import CHECKOUT, finish, results_of, run, spawn
from tests.results.runs import compared
from tests.stubs import oracle_data, own_model

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tmp_path):
    data = oracle_data(tmp_path, [[0, 0, 1, 1]] * 2, [[0, 1, 1, 1]] * 2)
    return ["evaluate", "--multirun", *data, *own_model("Oracle", notes=tmp_path / "notes"), "examples=0"]


def notes(tmp_path):
    return sorted((tmp_path / "notes").read_text().splitlines())


def table(folder):
    with (folder / "sweep.csv").open() as file:
        return list(csv.DictReader(file))


def compared_runs(tmp_path, folder):
    """The folders' names that `compare` groups into each setting."""
    settings = compared(tmp_path, folder)[0]["settings"]
    return {setting["name"]: [path.rpartition("/")[2] for path in setting["runs"]] for setting in settings}


def test_each_job_runs_once_on_its_ranks_under_joblib_though_nobody_reads_its_messages(job, tmp_path):
    options = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "trainer.accelerator=cpu", "seed=7"]
    process = spawn(*job, "trainer.devices=1,2", *options, cwd=tmp_path, env={"PYTHONPATH": str(CHECKOUT)})
    process.stderr.close()
    outcome = finish(process)
    (folder,) = tmp_path.glob("runs/sweep-*")
    assert outcome.status == 0, table(folder)
    assert notes(tmp_path) == ["7 0", "7 0", "7 0", "7 1"]
    names = sorted(path.parent.name for path in tmp_path.rglob("results.json"))
    assert names == ["trainer.devices-1", "trainer.devices-2"]
    assert results_of(folder / names[1])["provenance"]["sweep"] == {"trainer.devices": "2"}
    scores = [(row["trainer.devices"], float(row["miou"])) for row in table(folder)]
    assert scores == [(devices, pytest.approx(7 / 12)) for devices in "12"]
    assert outcome.out.count("58.3") == 2


@pytest.fixture(scope="module")
def two_seeds(tmp_path_factory):
    """A command, and the folder of its finished sweep over seeds 1 and 2."""
    root = tmp_path_factory.mktemp("two_seeds")
    data = oracle_data(root, [[0, 0, 1, 1]] * 2, [[0, 1, 1, 1]] * 2)
    command = ["evaluate", "--multirun", *data, *own_model("Oracle"), "examples=0"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("segharness.cli.launch.sweep.supervise", lambda job, *_: run_here(job))
        run(*command, "seed=1,2", f"output_dir={root / 'sweep'}").ok()
    return command, root / "sweep"


@pytest.fixture
def again(two_seeds, tmp_path, jobs_in_this_process):
    """That command, aimed at a copy of its folder."""
    command, folder = two_seeds
    return [*command, f"output_dir={shutil.copytree(folder, tmp_path / 'sweep')}"]


def test_a_repeated_job_is_refused_and_keeps_its_row_while_submitit_runs_a_new_one(again, tmp_path):
    options = ["hydra/launcher=submitit_local", "trainer.accelerator=cpu"]
    outcome = finish(spawn(*again, "seed=2,3", *options, cwd=tmp_path, env={"PYTHONPATH": str(CHECKOUT)}))
    assert outcome.refused("For 1 of 2 jobs").out.count("58.3") == 3
    assert results_of(tmp_path / "sweep/seed-3")["provenance"]["seed"] == 3
    assert compared_runs(tmp_path, tmp_path / "sweep") == {"all seeds": ["seed-1", "seed-2", "seed-3"]}


def test_repeating_a_finished_sweep_is_refused_and_leaves_its_table(again, tmp_path):
    before = table(tmp_path / "sweep")
    assert run(*again, "seed=1,2").refused("never overwritten", "resume=true").out.count("58.3") == 2
    assert table(tmp_path / "sweep") == before


def test_added_seeds_join_the_table_and_other_settings_never_pass_for_seeds(again, tmp_path):
    folder = tmp_path / "sweep"
    assert run(*again, "seed=3,4", "resume=true", "batch_size=2").ok().out.count("58.3") == 4
    assert [row["seed"] for row in table(folder)] == list("1234")
    seeds = {"all seeds": ["seed-1", "seed-2", "seed-3", "seed-4"]}
    assert compared_runs(tmp_path, folder) == seeds
    run(*again, "seed=5", "resume=true", "inference.flip=true").ok()
    assert [(row["seed"], row["inference.flip"]) for row in table(folder)[3:]] == [("4", ""), ("5", "True")]
    assert compared_runs(tmp_path, folder) == {**seeds, "inference.flip=True": ["job"]}


def test_compare_reads_the_runs_that_a_table_lost_or_marked_as_failed(again, tmp_path):
    folder, both = tmp_path / "sweep", {"all seeds": ["seed-1", "seed-2"]}
    (folder / "sweep.json").rename(tmp_path / "sweep.json")
    assert compared_runs(tmp_path, folder) == both
    shutil.rmtree(folder / ".launches")
    content = json.loads((tmp_path / "sweep.json").read_text())
    content["runs"] = [{**content["runs"][0], "error": "It holds a finished run.", "metrics": {}}]
    (folder / "sweep.json").write_text(json.dumps(content))
    assert compared_runs(tmp_path, folder) == both


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_stopped_sweep_ends_with_its_table(again, tmp_path, stop, status):
    # A shell's background job ignores SIGINT, and so would its children.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = spawn(*again, "seed=3,4")
    signal.signal(signal.SIGINT, before)
    next(line for line in process.stderr if line.startswith("Job 1"))
    os.kill(process.pid, stop)
    outcome = finish(process)
    assert (outcome.status, outcome.out.count("58.3"), outcome.out.count("UNFINISHED")) == (status, 2, 1)
    assert [row["error"] for row in table(tmp_path / "sweep")] == ["", "", "did not finish"]


def test_a_study_key_of_the_users_own_starts_no_study(job, tmp_path, jobs_in_this_process):
    outcome = run(*job, "+study=pilot,{arm:left}", f"output_dir={tmp_path / 'sweep'}").ok()
    assert outcome.out.count("58.3") == 2
    assert not (tmp_path / "sweep/study.json").exists()


def test_a_failed_job_loses_no_other_and_a_resume_runs_only_it(job, tmp_path, jobs_in_this_process):
    sweep = [*job, f"dataset.masks={tmp_path / 'later'},{tmp_path / 'masks'}", f"output_dir={tmp_path / 'sweep'}"]
    sweep.remove(f"dataset.masks={tmp_path / 'masks'}")
    assert "FAILED" in run(*sweep).refused("1 of 2 jobs failed", "does not exist").out
    assert len(notes(tmp_path)) == 2
    (tmp_path / "later").symlink_to(tmp_path / "masks")
    run(*sweep, "resume=true").ok()
    assert len(notes(tmp_path)) == 4
    assert [row["error"] for row in json.loads((tmp_path / "sweep/sweep.json").read_text())["runs"]] == [None, None]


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
    with gpus.reserve_gpus(tmp_path, 2) as environment:
        assert environment == {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-c"}
    with pytest.raises(UserError, match="3 GPUs are visible"), gpus.reserve_gpus(tmp_path, 4):
        pass


def test_parallel_jobs_never_share_a_gpu(four_gpus, tmp_path, monkeypatch):
    hold = "import sys, pathlib\nfrom segharness.cli.launch.gpus import reserve_gpus\n"
    hold += "with reserve_gpus(pathlib.Path(sys.argv[1]), 1) as env: print(*env.values(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], **pipes) as other:
        assert other.stdout.readline() == "GPU-a\n"
        with gpus.reserve_gpus(tmp_path, 1) as environment:
            assert environment == {"CUDA_VISIBLE_DEVICES": "GPU-c"}
        # The other job ends only once this one has begun to wait for it.
        monkeypatch.setattr(gpus, "note", lambda _: other.communicate("\n"))
        with gpus.reserve_gpus(tmp_path, 2) as environment:
            assert environment == {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-c"}


def test_the_same_command_finds_its_sweep_and_the_table_keeps_the_warnings(
    job, tmp_path, monkeypatch, jobs_in_this_process
):
    monkeypatch.chdir(tmp_path)
    job += ["dataset.limit=1"]
    flips = "inference.flip=true,false"
    run(*job, "seed=range(1,2)", flips, "resume=true").refused("No sweep in runs/")
    assert run(*job, "seed=range(1,2)", flips).ok().out.count("(partial)") == 2
    assert run(*job, flips, "seed=range(1,2)", "resume=true").ok().err.count("already finished") == 2
    (folder,) = (path.parent for path in tmp_path.glob("runs/*/sweep.csv"))
    assert [row["partial"] == "True" and "partial result" in row["warnings"] for row in table(folder)] == [True] * 2


def test_a_launcher_that_gives_up_still_leaves_the_table(job, tmp_path, monkeypatch, jobs_in_this_process):
    def give_up(self, job, number, run_here, real=Sweep.run):
        if number:
            raise RuntimeError("the job was cancelled")
        real(self, job, number, run_here)

    monkeypatch.setattr(Sweep, "run", give_up)
    outcome = run(*job, "seed=1,2", f"output_dir={tmp_path / 'sweep'}")
    assert (outcome.status, outcome.out.count("58.3")) == (1, 1)
    assert "the job was cancelled" in outcome.err
