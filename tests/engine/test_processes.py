"""Several ranks, and runs that end early."""

import atexit
import errno
import io
import math
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.distributed import _destroy_dist_connection
from sklearn.metrics import matthews_corrcoef

from segharness.cli.launch.processes import _rendezvous
from segharness.results.journal import Journal, read_journal
from tests.cli.test_train import same_weights, split_data, train
from tests.forks import Command
from tests.helpers import CHECKOUT, evaluate, finish, records_of, results_of, run, save, spawn
from tests.stubs import Oracle, oracle_data, own_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("forked_ranks")]
TWO = ["trainer.accelerator=cpu", "trainer.devices=2"]
IMPORTABLE = {"PYTHONPATH": str(CHECKOUT)}
TRUTHS = [[0, 0, 1, 1]] * 5
# The model meets the value 2, at which it may fail, only in the fourth image.
PREDICTIONS = [[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1], [0, 0, 1, 2], [0, 0, 0, 1]]


@pytest.fixture
def data(tmp_path):
    return oracle_data(tmp_path, TRUTHS, PREDICTIONS, classes=3)


def failing(tmp_path, how):
    """A model that fails at the fourth image for as long as the file `armed` exists."""
    (tmp_path / "armed").touch()
    model = own_model("Oracle", outputs=3, fail_on=2, how=how, only_if=tmp_path / "armed", notes=tmp_path / "notes")
    return [*model, "examples=0"]


def test_torchrun_ranks_count_each_image_once_in_one_folder(tmp_path):
    truths, predictions = [[0, 0, 1, 1]] * 3, [[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]
    job = [*oracle_data(tmp_path, truths, predictions), *own_model("Oracle"), "metrics=mcc", "trainer.accelerator=cpu"]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    torchrun += ["--local-addr=127.0.0.1"]
    outcome = finish(
        spawn("evaluate", *job, "output_dir=runs/${now:%S-%f}", launcher=torchrun, env=IMPORTABLE, cwd=tmp_path)
    )
    assert outcome.ok().out.count("Run folder") == 1
    (folder,) = (tmp_path / "runs").iterdir()
    results = results_of(folder)
    assert (results["num_samples"], np.sum(results["confusion"]), results["metrics"]["miou"]) == (3, 12, 0.5)
    assert results["metrics"]["mcc"] == pytest.approx(matthews_corrcoef(np.ravel(truths), np.ravel(predictions)))
    assert results["provenance"]["devices"]["processes"] == 2


def slurm_tasks(*command, **options):
    """Two nodes of one task each."""
    shared = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_LOCALID": "0"}
    shared |= _rendezvous(1)
    return [Command(*command, env={**shared, "SLURM_PROCID": rank, "SLURM_NODEID": rank}, **options) for rank in "01"]


def test_slurm_ranks_score_fewer_images_than_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = [*oracle_data(tmp_path, [[0, 0, 1, 1]], [[0, 1, 1, 1]]), *own_model("Oracle"), "trainer.accelerator=cpu"]
    outcomes = [task.finish().ok() for task in slurm_tasks("evaluate", *job, "metrics=mcc")]
    assert ["Run folder" in outcome.out for outcome in outcomes] == [True, False]
    assert [", 2 processes" in outcome.err for outcome in outcomes] == [True, False]
    (folder,) = (tmp_path / "runs").iterdir()
    assert results_of(folder)["metrics"]["miou"] == pytest.approx(7 / 12)


def test_a_rank_that_fails_under_srun_exits_without_waiting_for_the_others(data, tmp_path):
    def as_with_nccl():
        """Lightning registers this for NCCL alone, where it waits for every rank."""
        atexit.register(_destroy_dist_connection)
        torch.distributed.destroy_process_group = lambda: os._exit(99)

    job = [*data, *failing(tmp_path, "raise"), "trainer.accelerator=cpu", f"output_dir={tmp_path / 'run'}"]
    outcomes = [task.finish() for task in slurm_tasks("evaluate", *job, before=as_with_nccl)]
    assert [outcome.status for outcome in outcomes] == [1, 1]
    assert "the real cause" in outcomes[1].err


class Noting(Oracle):
    def __init__(self, table, folder):
        super().__init__()
        Path(folder, f"table-{os.getpid()}").write_text(repr(table))


def test_a_job_reaches_the_ranks_of_a_sweep_unchanged(tmp_path):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/mine.yaml").write_text(
        f"_target_: {__name__}.Noting\nfolder: ${{notes}}\n"
        "table: {7: 0, '7': 1, 0.5: .nan, true: null, raw: !!binary /wA=, limit: -.inf,"
        " path: !!python/object/apply:pathlib.Path [a, b]}"
    )
    job = [*oracle_data(tmp_path, [[0, 1]], [[0, 1]]), "--config-dir", tmp_path / "conf", "model=mine", "examples=0"]
    job += [f"+notes={tmp_path}"]
    evaluate(tmp_path / "alone", *job)
    run("evaluate", "--multirun", *job, *TWO, f"output_dir={tmp_path / 'sweep'}").ok()
    table = {7: 0, "7": 1, 0.5: math.nan, True: None, "raw": b"\xff\0", "limit": -math.inf, "path": Path("a/b")}
    assert [file.read_text() for file in tmp_path.glob("table-*")] == [repr(table)] * 3
    # `notes` acts through the key that refers to it.
    assert not any("notes" in warning for warning in results_of(tmp_path / "sweep/job")["warnings"])


def start_workers_by(method, notes):
    """Make it the default, and note each process that is started by it."""
    multiprocessing.set_start_method(method, force=True)
    process = multiprocessing.get_context(method).Process

    def start(worker, real=process._Popen):
        with notes.open("a") as file:
            file.write(f"{method}\n")
        return real(worker)

    process._Popen = staticmethod(start)


def test_two_ranks_evaluate_with_loader_workers_that_are_spawned(data, tmp_path):
    """As on macOS and Windows. Each worker is a new interpreter, so only the rank with two images has one."""
    job = [*data, *own_model("Oracle", outputs=3), "dataset.limit=3", "batch_size=1", "examples=0"]
    spawning = {"before": lambda: start_workers_by("spawn", tmp_path / "workers")}
    Command("evaluate", *job, *TWO, "num_workers=1", f"output_dir={tmp_path / 'run'}", **spawning).finish().ok()
    assert (tmp_path / "workers").read_text().split() == ["spawn"]
    evaluate(tmp_path / "alone", *job)
    assert records_of(tmp_path / "run") == records_of(tmp_path / "alone")


class KilledInScoring(Oracle):
    """Trains, and is killed as its final scoring begins."""

    def __init__(self):
        super().__init__()
        self.trained = False

    def forward(self, images):
        self.trained |= self.training
        if not self.trained:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(images)


def test_loader_workers_of_a_fork_server_train_alike_and_end_with_a_killed_run(tmp_path):
    """Python 3.14's default on Linux."""
    serving = {"before": lambda: start_workers_by("forkserver", tmp_path / "workers")}
    job = [*split_data(tmp_path, {"train": 4, "val": 2, "test": 8}), "augment.rotation=10"]
    job += ["trainer.max_steps=5", "trainer.val_check_interval=2"]
    model = f"+model._target_={__name__}.KilledInScoring"
    command = ["train", *job, model, "batch_size=2", "num_workers=1", "logger=none", "trainer.accelerator=cpu"]
    outcome = Command(*command, f"output_dir={tmp_path / 'run'}", **serving).finish()
    assert outcome.status == -9, outcome.err
    # For training, validation and the final scoring, whatever the number of rounds.
    assert (tmp_path / "workers").read_text().split() == ["forkserver"] * 3
    train(tmp_path / "alone", *job, *own_model("Oracle"), "trainer.accelerator=cpu")
    assert same_weights(tmp_path / "run", tmp_path / "alone")


def test_an_empty_split_stops_every_rank(data, tmp_path):
    for file in tmp_path.rglob("*.png"):
        file.unlink()
    run("evaluate", *data, *own_model("Oracle"), *TWO, f"output_dir={tmp_path / 'run'}").refused("test split", "empty")
    assert not (tmp_path / "run/results.json").exists()


def test_a_crash_in_one_rank_ends_all_with_its_cause(data, tmp_path):
    outcome = run("evaluate", *data, *failing(tmp_path, "raise"), *TWO, f"output_dir={tmp_path / 'run'}")
    assert outcome.status == 1
    assert "Rank 1 failed" in outcome.err
    assert outcome.err.rstrip().endswith("ZeroDivisionError: the real cause")


def resume_and_check(job, data, tmp_path, *overrides):
    """Only what is missing is scored, and the records are those of a run that nothing interrupted."""
    done = len(read_journal(tmp_path / "run/journal"))
    assert 0 < done < len(TRUTHS)
    (tmp_path / "armed").unlink()
    (tmp_path / "notes").unlink()
    evaluate(tmp_path / "run", *job, "resume=true", *overrides)
    assert len((tmp_path / "notes").read_text().splitlines()) == len(TRUTHS) - done
    evaluate(tmp_path / "whole", *data, *own_model("Oracle", outputs=3))
    assert records_of(tmp_path / "run") == records_of(tmp_path / "whole")


def test_a_run_killed_in_one_process_resumes_in_two(data, tmp_path):
    job = [*data, *failing(tmp_path, "SIGKILL")]
    assert Command("evaluate", *job, "num_workers=1", f"output_dir={tmp_path / 'run'}").finish().status == -9
    resume_and_check(job, data, tmp_path, *TWO)


def test_killing_the_command_ends_its_ranks_and_the_run_resumes_in_one_process(data, tmp_path):
    job = [*data, *failing(tmp_path, "kill parent")]
    assert Command("evaluate", *job, *TWO, f"output_dir={tmp_path / 'run'}").finish().status == -9
    resume_and_check(job, data, tmp_path, "batch_size=2")


@pytest.mark.parametrize(("how", "status"), [("interrupt", 130), ("SIGTERM", 143)])
def test_a_stopped_run_says_how_to_go_on_and_a_torn_record_is_scored_again(data, tmp_path, how, status):
    job = [*data, *failing(tmp_path, how)]
    outcome = run("evaluate", *job, f"output_dir={tmp_path / 'run'}")
    assert outcome.status == status
    assert "resume=true" in outcome.err
    run("evaluate", *job, f"output_dir={tmp_path / 'run'}").refused("unfinished run", "resume=true")
    (journal,) = (tmp_path / "run/journal").iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])
    resume_and_check(job, data, tmp_path)


def test_the_same_command_finds_its_run_without_an_output_dir(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = [*data, *failing(tmp_path, "interrupt")]
    run("evaluate", *job, "resume=true").refused("output_dir=DIR")
    assert run("evaluate", *job).status == 130
    (tmp_path / "armed").unlink()
    run("evaluate", *job, "seed=2").ok()
    assert "3 of 5 images are already scored" in run("evaluate", *job, "resume=true", "batch_size=2").ok().err
    assert len(list((tmp_path / "runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda root: [f"model.weights={root / 'other.pt'}"], "weights"),
        (lambda root: ["inference.flip=true"], "protocol.inference.flip (false against true)"),
        (lambda root: ["dataset.ignore=0"], "protocol.labels"),
        (lambda root: ["dataset.white_level=4095"], "white_level"),
        (lambda root: ["dataset.limit=4"], "samples"),
        (lambda root: ["save_predictions=true"], "save_predictions"),
        (lambda root: save(root / "masks/0.png", [1, 1, 1, 1]) and [], "truth file of 0 changed"),
        (lambda root: save(root / "images/1.png", [5, 5, 5, 5]) and [], "image of 1 changed"),
    ],
)
def test_a_resume_with_other_weights_data_or_protocol_is_refused(data, tmp_path, change, words):
    job = ["evaluate", *data, *failing(tmp_path, "interrupt"), f"output_dir={tmp_path / 'run'}"]
    assert run(*job).status == 130
    torch.save({"sharpness": torch.tensor(2.0)}, tmp_path / "other.pt")
    run(*job, "resume=true", *change(tmp_path)).refused("Cannot resume", words)
    assert len(read_journal(tmp_path / "run/journal")) == 3


def test_a_full_disk_is_explained_and_loses_no_finished_record(data, tmp_path, monkeypatch):
    class Full(io.RawIOBase):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    def add(self, record, real=Journal.add):
        self._file = Full() if record["id"] == "3" else self._file
        real(self, record)

    job = [*data, *failing(tmp_path, "raise"), "model.fail_on=null"]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", add)
        run("evaluate", *job, f"output_dir={tmp_path / 'run'}").refused("No space left", "resume=true")
    resume_and_check(job, data, tmp_path)


def test_two_runs_cannot_share_a_folder(data, tmp_path):
    hold = "import sys, pathlib\nfrom segharness.results.folder import RunFolder\n"
    hold += "with RunFolder(pathlib.Path(sys.argv[1])).claim(False): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path / "run"], **pipes) as other:
        other.stdout.readline()
        outcome = run("evaluate", *data, *own_model("Oracle", outputs=3), f"output_dir={tmp_path / 'run'}")
        other.communicate(b"\n")
    outcome.refused("Another run is writing")
