"""What the harness makes of Slurm's variables, and of machines that it cannot run on here."""

import logging
import os
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import distributed

import segharness
from segharness.cli.launch import lifeline, processes
from segharness.cli.launch.job import Job
from segharness.engine import cluster, joining
from segharness.engine.runtime import Runtime
from segharness.errors import UserError
from tests import stubs
from tests.cli.test_train import QUICK, split_data, train
from tests.helpers import evaluate, run, warning_texts
from tests.stubs import oracle_data, own_model


@pytest.fixture
def slurm():
    """Sets the variables of a job's first task."""

    def set_variables(**variables):
        variables = {"JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0, **variables}
        os.environ.update({f"SLURM_{name}": str(value) for name, value in variables.items()})

    with mock.patch.dict(os.environ):
        yield set_variables


@pytest.fixture
def job(tmp_path):
    return [*oracle_data(tmp_path, [[0, 1]], [[0, 1]]), *own_model("Oracle"), "examples=0"]


def with_gpus(monkeypatch, number):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: number)


@pytest.mark.parametrize(("accelerator", "ranks"), [("auto", 3), ("cuda", 3), ("cpu", 1)])
def test_the_supervisor_counts_gpus_without_lightning(accelerator, ranks, monkeypatch):
    with_gpus(monkeypatch, 3)
    imports = []
    monkeypatch.setattr(processes, "import_lightning", lambda: imports.append("lightning"))
    trainer = {"accelerator": accelerator, "devices": "auto", "num_nodes": 1}
    assert processes.local_processes(Job("evaluate", {"trainer": trainer}, {}, [])) == ranks
    assert bool(imports) == (accelerator == "cpu")


@pytest.mark.parametrize(
    ("variables", "layout"),
    [
        pytest.param({"NTASKS": 4}, None, id="a batch script"),
        pytest.param({"NTASKS": 4, "STEP_ID": 0, "JOB_NAME": "interactive"}, (4, 1), id="srun in salloc"),
        pytest.param({"NTASKS": 4, "STEP_ID": 0, "JOB_NAME": "bash"}, (4, 1), id="srun bash script.sh"),
        pytest.param({"NTASKS": 4, "STEP_ID": 4294967290, "JOB_NAME": "mine"}, None, id="the shell of salloc"),
        pytest.param({"NTASKS": 4, "STEP_ID": 0, "JOB_NAME": "zsh", "PTY_PORT": 1}, None, id="srun --pty zsh"),
        pytest.param({"NTASKS": 4, "STEP_ID": 0, "PTY_PORT": 1, "TASK_PID": "ours"}, (4, 1), id="srun --pty python"),
        pytest.param({"NTASKS": 4, "STEP_ID": 0, "STEP_NUM_TASKS": 1}, None, id="one task of an allocation"),
        pytest.param({"NTASKS": 8, "STEP_ID": 0, "NNODES": 2, "STEP_TASKS_PER_NODE": "4(x2)"}, (4, 2), id="two nodes"),
    ],
)
def test_only_the_tasks_of_a_step_are_ranks(slurm, variables, layout):
    slurm(**{name: os.getpid() if value == "ours" else value for name, value in variables.items()})
    assert cluster.launched_as_rank() == (layout is not None)
    assert tuple(cluster.launcher_layout().values()) == (layout or ())


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_an_srun_within_an_interactive_shell_is_told_from_that_shell(slurm):
    controller, terminal = os.openpty()
    for stdin, is_rank in [(terminal, False), (subprocess.PIPE, True)]:
        with subprocess.Popen(["sleep", "60"], stdin=stdin) as task:
            slurm(NTASKS=4, STEP_ID=1, PTY_PORT=1, TASK_PID=task.pid)
            judged = cluster.launched_as_rank()
            task.kill()
        assert judged == is_rank
    os.close(controller)
    os.close(terminal)


def test_a_step_within_a_larger_allocation_meets_on_its_own_first_node(slurm):
    slurm(NTASKS=16, NNODES=4, NTASKS_PER_NODE=4, NODELIST="node[1-4]")
    slurm(STEP_ID=1, STEP_NUM_TASKS=4, STEP_NUM_NODES=2, STEP_NODELIST="node[3-4]")
    runtime, environment = Runtime({"accelerator": "cpu", "devices": 8}), joining.cluster_environment()
    environment.validate_settings(num_devices=2, num_nodes=2)
    assert (runtime.world_size, environment.world_size(), environment.main_address) == (4, 4, "node3")
    assert "chose 2 processes on each node" in runtime.settings.unused(training=True)["trainer.devices"]
    port = os.environ.pop("MASTER_PORT")
    slurm(STEP_ID=2)
    assert joining.cluster_environment().main_port != int(port)


@pytest.mark.parametrize(
    ("variables", "usable"), [({"CPUS_PER_TASK": 8}, 8), ({"CPUS_PER_TASK": 8}, 64), ({"CPUS_ON_NODE": 32}, 8)]
)
def test_four_tasks_of_eight_cpus_get_seven_loader_workers_each(slurm, monkeypatch, variables, usable):
    slurm(NTASKS=4, STEP_ID=0, **variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(usable), raising=False)
    runtime = Runtime({"accelerator": "cpu"})
    runtime.device = torch.device("cuda")
    assert runtime.workers("auto") == 7


def test_tasks_that_cannot_form_a_job_are_told_what_to_ask_slurm_for(slurm, job, tmp_path, monkeypatch):
    command = ["evaluate", *job, f"output_dir={tmp_path / 'run'}"]
    with_gpus(monkeypatch, 1)
    slurm(NTASKS=4, STEP_ID=0, GPUS_PER_TASK=1)
    run(*command).refused("sees only 1 GPU", "--gpus-per-node=4")
    slurm(NNODES=2, STEP_TASKS_PER_NODE="3,1")
    run(*command).refused("unevenly", "--ntasks-per-node")


def test_a_rank_says_what_it_waits_for_and_why_a_loopback_name_cannot_work(monkeypatch, caplog):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", ("127.0.1.1", 0))])
    monkeypatch.setattr(joining, "_QUIET_SECONDS", 0)
    environment = SimpleNamespace(main_address="node1", main_port=15007)
    caplog.set_level(logging.INFO, "segharness")
    with warning_texts() as warnings, joining.waiting_for_ranks(environment, ranks=8, nodes=2):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
    assert "Still waiting for the job's 8 processes to meet at node1:15007" in caplog.text
    (warning,) = warnings
    assert "resolves to 127.0.1.1" in warning
    assert "GLOO_SOCKET_IFNAME" in warning

    on_one_node = joining.waiting_for_ranks(environment, ranks=8, nodes=1)
    with warning_texts() as warnings, pytest.raises(UserError, match="node1:15007 failed: in use"), on_one_node:
        raise distributed.DistNetworkError("in use")
    assert warnings == []


def test_without_nccl_gpus_talk_through_gloo(monkeypatch):
    runtime = Runtime({"accelerator": "cpu", "devices": 2})
    runtime._distributed = True
    for has_nccl, backend in [(True, "nccl"), (False, "gloo")]:
        monkeypatch.setattr(distributed, "is_nccl_available", lambda has_nccl=has_nccl: has_nccl)
        strategy = runtime.trainer([]).strategy
        strategy.parallel_devices = [torch.device("cuda", number) for number in range(2)]
        assert strategy._get_process_group_backend() == backend


def test_on_windows_a_rank_waits_on_its_parent_s_handle_and_reads_nothing(monkeypatch):
    windows = mock.Mock()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "_winapi", windows)
        patch.setattr(lifeline, "sys", SimpleNamespace(platform="win32"))
        patch.setattr(lifeline, "os", mock.Mock(spec=["_exit"]))
        lifeline._end_after(42)
        lifeline.os._exit.assert_called_once_with(1)
    windows.OpenProcess.assert_called_once_with(windows.SYNCHRONIZE, False, 42)
    windows.WaitForSingleObject.assert_called_once_with(windows.OpenProcess.return_value, windows.INFINITE)


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("The NVIDIA driver on your system is too old (found version 12020). Please update", "Update the driver"),
        ("CUDA error: no kernel image is available for execution on the device\nMore", "suit the driver and the GPU"),
        ("CUDA error: out of memory", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_before_anything_is_read(job, tmp_path, monkeypatch, cause, remedy):
    with_gpus(monkeypatch, 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", mock.Mock(side_effect=RuntimeError(cause)))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    command = ["evaluate", *job, "dataset.masks=/no/where", f"output_dir={tmp_path / 'run'}"]
    run(*command).refused("cannot use cuda:0", cause[:25], remedy, "trainer.accelerator=cpu")
    assert not (tmp_path / "run").exists()


def test_the_device_is_named_and_a_wheel_without_cuda_is_warned_of_beside_a_gpu(job, tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho '0, GPU-a, 3'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with_gpus(monkeypatch, 0)
    (warning,) = [text for text in evaluate(tmp_path / "auto", *job)["warnings"] if "CPU" in text]
    assert "was built without CUDA. Install a CUDA build" in warning
    run("evaluate", *job, "trainer=all_gpus", f"output_dir={tmp_path / 'gpus'}").refused("built without CUDA")
    chosen = run("evaluate", *job, "trainer.accelerator=cpu", f"output_dir={tmp_path / 'cpu'}").ok()
    assert chosen.err.startswith("Device: cpu")
    assert "CUDA" not in chosen.err


class Unordered(stubs.Small):
    """torch refuses `put_` on a CPU in the words with which it refuses some gradients on CUDA."""

    def forward(self, images):
        if self.training:
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        return super().forward(images)


@pytest.mark.slow
def test_training_that_cannot_be_deterministic_is_explained_and_warn_goes_on(tmp_path):
    job = [*split_data(tmp_path, {"train": 2, "val": 1}), f"+model._target_={__name__}.Unordered"]
    job += ["trainer.max_steps=1"]
    try:
        for value in ("true", "on"):
            outcome = run("train", *QUICK, *job, f"trainer.deterministic={value}", f"output_dir={tmp_path / value}")
            outcome.refused("needs put_", "trainer.deterministic=warn")
        with pytest.warns(UserWarning, match="put_"):
            assert train(tmp_path / "warn", *job, "trainer.deterministic=warn")["training"]["step"] == 1
    finally:
        torch.use_deterministic_algorithms(False)


def test_trainer_keys_that_an_evaluation_does_not_read_are_warned_of(job, tmp_path):
    given = {"max_steps": 3, "gradient_clip_val": 1, "gradient_clip_algorithm": "value", "default_root_dir": "x"}
    overrides = [f"+trainer.{key}={value}" for key, value in given.items()]
    warnings = evaluate(tmp_path / "run", *job, *overrides, "+trainer.inference_mode=false", "trainer.deterministic=x")
    warned = sorted(text.partition(" has no effect")[0] for text in warnings["warnings"] if "no effect" in text)
    assert warned == sorted(f"trainer.{key}" for key in [*given, "deterministic"])

    data = segharness.FolderData(images=tmp_path / "images", masks=tmp_path / "masks", classes=["c0", "c1"])
    scored = segharness.evaluate(stubs.Oracle(), data, trainer={"max_steps": 3})
    assert "trainer.max_steps has no effect: it applies only to training." in scored.results["warnings"]
