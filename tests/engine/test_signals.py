"""Signals as terminals and schedulers send them, and what training keeps."""

import os
import signal
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

from segharness.cli import main
from segharness.cli.launch.processes import _rendezvous
from segharness.results.journal import read_journal
from tests import stubs
from tests.cli.test_train import QUICK, checkpoint, logged, same_weights, split_data
from tests.forks import Command
from tests.helpers import CHECKOUT, finish, results_of, run, spawn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("forked_ranks")]
TWO = ["trainer.accelerator=cpu", "trainer.devices=2"]


class Interrupted(stubs.Small):
    """Its first rank raises SIGTERM, or waits for a signal, in the forward pass that the file `plan` names."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.passes = Path(folder), {"train": 0, "eval": 0}

    def forward(self, images):
        mode, plan = "train" if self.training else "eval", self.folder / "plan"
        self.passes[mode] += 1
        if plan.exists() and os.environ.get("LOCAL_RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
            if plan.read_text() == f"raise {mode} {self.passes[mode]}":
                signal.raise_signal(signal.SIGTERM)
            if plan.read_text() == f"wait {mode} {self.passes[mode]}":
                self._wait_for_signal()
        return super().forward(images)

    def _wait_for_signal(self):
        arrived = []
        handler = signal.signal(signal.SIGTERM, lambda *arguments: arrived.append(arguments))
        (self.folder / "waiting").write_text(str(os.getpid()))
        wait_until(lambda: arrived)
        signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def job(tmp_path):
    """Six steps of two batches, validated after the third and the sixth."""
    data = split_data(tmp_path, {"train": 8, "val": 3, "test": 4})
    model = [f"+model._target_={__name__}.Interrupted", f"+model.folder={tmp_path}"]
    steps = ["trainer.max_steps=6", "trainer.val_check_interval=3", "trainer.accumulate_grad_batches=2"]
    return ["train", *QUICK, *data, *model, *steps, "trainer.accelerator=cpu"]


def signal_group(tmp_path, number, command):
    wait_until(lambda: (tmp_path / "waiting").exists() or command.has_ended)
    assert not command.has_ended, command.finish().err
    os.killpg(command.pid, number)
    (tmp_path / "waiting").unlink()
    return command.finish()


def resume_and_compare(job, tmp_path, folder="run"):
    (tmp_path / "plan").unlink()
    run(*job, "resume=true", f"output_dir={tmp_path / folder}").ok()
    run(*job, f"output_dir={tmp_path / 'whole'}").ok()
    assert same_weights(tmp_path / folder, tmp_path / "whole")
    assert logged(tmp_path / folder, "val/miou") == logged(tmp_path / "whole", "val/miou")
    assert list(logged(tmp_path / folder, "val/miou")) == [3, 6]
    for key in ("metrics", "training"):
        assert results_of(tmp_path / folder)[key] == results_of(tmp_path / "whole")[key]


def test_sigterm_saves_the_step_and_no_validation_is_skipped(job, tmp_path):
    command = [*job, "resume=true", f"output_dir={tmp_path / 'run'}"]
    # Within a step; in a round's last; in the validation that is made up for; in the run's last step.
    for plan, step in [("train 3", 2), ("train 2", 3), ("eval 2", 3), ("train 5", 6)]:
        (tmp_path / "plan").write_text(f"raise {plan}")
        stubs.CALLS.clear()
        outcome = run(*command)
        assert (outcome.status, checkpoint(tmp_path / "run")["global_step"]) == (143, step), outcome.err
        if plan == "eval 2":
            assert len(stubs.CALLS) == 2, "The validation's third image was not waited for."
    resume_and_compare(job, tmp_path)


@pytest.mark.parametrize("layout", [["num_workers=2"], TWO], ids=["loader workers", "two ranks"])
def test_training_that_is_signalled_as_a_process_group_resumes_to_the_same_weights(job, tmp_path, layout):
    command = [*job, *layout, "resume=true", f"output_dir={tmp_path / 'run'}"]
    for number, plan, step in [
        (signal.SIGTERM, "train 3", 2),
        (signal.SIGINT, "train 1", 2),
        (signal.SIGTERM, "eval 1", 3),
    ]:
        (tmp_path / "plan").write_text(f"wait {plan}")
        outcome = signal_group(tmp_path, number, Command(*command))
        assert (outcome.status, checkpoint(tmp_path / "run")["global_step"]) == (128 + number, step), outcome.err
        assert "resume=true" in outcome.err
        assert "Traceback" not in outcome.err
    resume_and_compare([*job, *layout], tmp_path)


@pytest.mark.parametrize(("number", "layout"), [(signal.SIGINT, ["num_workers=2"]), (signal.SIGTERM, TWO)])
def test_an_evaluation_that_is_signalled_as_a_process_group_keeps_its_records(tmp_path, number, layout):
    model = [f"+model._target_={__name__}.Interrupted", f"+model.folder={tmp_path}"]
    command = ["evaluate", *split_data(tmp_path, {"test": 6}), *model, *layout, "batch_size=1", "examples=0"]
    (tmp_path / "plan").write_text("wait eval 3")
    outcome = signal_group(tmp_path, number, Command(*command, f"output_dir={tmp_path / 'run'}"))
    assert outcome.status == 128 + number, outcome.err
    assert "Traceback" not in outcome.err
    assert 2 <= len(read_journal(tmp_path / "run/journal")) < 6


def test_under_srun_one_task_s_sigterm_stops_all_with_a_checkpoint_though_the_handler_only_takes_note(job, tmp_path):
    def as_submitit_sets_it():
        signal.signal(signal.SIGTERM, lambda *_: None)
        main.stop_on_sigterm = nullcontext

    (tmp_path / "plan").write_text("raise train 3")
    step = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_NODEID": "0", **_rendezvous(1)}
    start = partial(Command, *job, f"output_dir={tmp_path / 'run'}", before=as_submitit_sets_it)
    tasks = [start(env={**step, "SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
    assert [task.finish().status for task in tasks] == [143, 143]
    assert checkpoint(tmp_path / "run")["global_step"] == 2
    assert not (tmp_path / "run/results.json").exists()


def test_a_job_that_submitit_runs_saves_on_sigterm_and_exits_with_143(job, tmp_path):
    def run_jobs_as_submitit_does():
        import cloudpickle
        from submitit import AutoExecutor

        def map_array(_, function, *arguments):
            signal.signal(signal.SIGTERM, lambda *_: None)
            cloudpickle.loads(cloudpickle.dumps(function))(*next(zip(*arguments, strict=True)))

        AutoExecutor.map_array = map_array

    (tmp_path / "plan").write_text("wait train 3")
    sweep = [job[0], "--multirun", *job[1:], "hydra/launcher=submitit_local", f"output_dir={tmp_path / 'sweep'}"]
    task = {"SUBMITIT_EXECUTOR": "local", "SUBMITIT_LOCAL_JOB_ID": "1"}
    outcome = signal_group(tmp_path, signal.SIGTERM, Command(*sweep, env=task, before=run_jobs_as_submitit_does))
    assert outcome.status == 143, outcome.err
    assert checkpoint(tmp_path / "sweep/job")["global_step"] == 2


def test_killing_a_joblib_sweep_ends_its_jobs_and_starts_no_other(tmp_path):
    # Each job notes that it runs and then waits, which needs no torch.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "if 'segharness.cli.launch.worker' in sys.orig_argv:\n"
        "    from segharness.cli.launch import entry as launch\n"
        "    launch.run_here = lambda job: (open(f'job-{os.getpid()}', 'w').close(), time.sleep(150))\n"
    )
    data = stubs.oracle_data(tmp_path, [[0, 1]], [[0, 1]])
    sweep = [*data, *stubs.own_model("Oracle"), "seed=1,2,3,4", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    environment = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(CHECKOUT)])}
    command = spawn("evaluate", "--multirun", *sweep, "trainer.accelerator=cpu", env=environment, cwd=tmp_path)
    wait_until(lambda: len(list(tmp_path.glob("job-*"))) == 2)
    command.kill()
    assert finish(command, timeout=100).status == -9
    assert len(list(tmp_path.glob("job-*"))) == 2
