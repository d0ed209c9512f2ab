"""Starting one process per device from a resolved job, and ending them all when one fails.

Lightning's own launcher repeats the command line, which would replay a whole sweep in every rank.
"""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, TypedDict

from ...engine.cluster import usable_cores
from ...errors import UserError, require_whole
from ...garbage_collection import collector_paused
from ..console import Crashed, Stopped
from .imports import import_lightning
from .job import Job

_GRACE_SECONDS = 300
"""For a step and a checkpoint after SIGTERM. Ranks that take longer are stuck."""

FailureKind = Literal["user", "stopped", "crash"]
_ERROR_TYPES: dict[FailureKind, type[BaseException]] = {"user": UserError, "stopped": Stopped, "crash": Crashed}


class RankFailure(TypedDict):
    """What a rank that fails writes to failure-RANK.json, for its supervisor."""

    kind: FailureKind
    message: str
    time: float


def local_processes(job: Job) -> int:
    """The number of ranks on this node. They wait for whatever is imported here, and then import it again."""
    devices, accelerator = job.config["trainer"]["devices"], job.config["trainer"]["accelerator"]
    require_whole("trainer.num_nodes", job.config["trainer"]["num_nodes"])
    if isinstance(devices, list) and devices:
        return len(devices)
    if type(devices) is int and devices > 0:
        return devices
    if devices in (-1, "auto") and accelerator in ("auto", "gpu", "cuda"):
        with collector_paused():
            import torch
        if gpus := torch.cuda.device_count():
            return gpus
    import_lightning()
    from ...engine.runtime import Runtime

    return Runtime({"accelerator": accelerator, "devices": devices}).local_processes


def _rendezvous(nodes: int) -> dict[str, str]:
    """The environment variables by which the ranks find each other. On several nodes, the user sets them."""
    if nodes > 1:
        if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if name not in os.environ]:
            raise UserError(f"trainer.num_nodes={nodes} needs srun or torchrun, or else {', '.join(missing)} set.")
        return {}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "NODE_RANK": "0"}


def _kill_rank(worker: "subprocess.Popen[bytes]") -> None:
    """End a rank with its loader workers. Every file is written atomically, so nothing needs time."""
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.kill()
    worker.wait()


def _stop_after_checkpoint(workers: Sequence["subprocess.Popen[bytes]"], folder: Path) -> None:
    """Pass SIGTERM on, and wait. No rank stops training before the checkpoint is written."""
    # `timeout` signals a command twice: itself, and its group.
    earlier = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        for worker in workers:
            worker.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline and not _is_over(workers, folder):
            time.sleep(0.05)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    for failure in _failures(folder):
        if failure["kind"] == "user":
            raise UserError(failure["message"])


def _failures(folder: Path) -> list[RankFailure]:
    return [json.loads(path.read_text(encoding="utf-8")) for path in folder.glob("failure-*.json")]


def _is_over(workers: Sequence["subprocess.Popen[bytes]"], folder: Path) -> bool:
    """Whether any rank has failed, or all have ended."""
    statuses = [worker.poll() for worker in workers]
    return any(statuses) or None not in statuses or any(folder.glob("failure-*.json"))


def _first_cause(folder: Path, statuses: Sequence[int | None]) -> BaseException:
    """The error that ended the job. When one rank dies, the others soon fail too, only because it is gone."""
    if -signal.SIGTERM in statuses:
        return Stopped()
    for rank, status in enumerate(statuses):
        if status is not None and status < 0 and not (folder / f"failure-{rank}.json").exists():
            hint = " It may have run out of memory." if -status == signal.SIGKILL else ""
            return Crashed(
                f"Rank {rank} was ended by {signal.Signals(-status).name}.{hint} Add resume=true to continue."
            )
    failures = _failures(folder)
    if not failures:
        return Crashed(f"A rank ended with status {next(status for status in statuses if status)}.")
    first = min(failures, key=lambda failure: (failure["kind"] == "crash", failure["time"]))
    return _ERROR_TYPES[first["kind"]](first["message"])


def _start_rank(folder: Path, environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(folder), str(os.getpid())]
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)


def supervise(job: Job, processes: int, environment: Mapping[str, str] | None = None) -> None:
    """Run a job in `processes` new processes and wait for them. `environment` holds further variables for each."""
    nodes = job.config["trainer"]["num_nodes"]
    variables = {**os.environ, **(environment or {})}
    if processes * nodes > 1:
        variables |= {**_rendezvous(nodes), "WORLD_SIZE": str(processes * nodes)}
        variables.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // processes, 1)))
    with tempfile.TemporaryDirectory(prefix="segharness-") as name, ExitStack() as cleanup:
        folder = Path(name)
        # JSON would turn a config's integer keys into text. Only this user can write to the folder.
        (folder / "job.pickle").write_bytes(pickle.dumps(sys.path) + pickle.dumps(job))
        workers = []
        for rank in range(processes):
            workers.append(_start_rank(folder, {**variables, "LOCAL_RANK": str(rank)}))
            cleanup.callback(_kill_rank, workers[-1])
        try:
            while not _is_over(workers, folder):
                time.sleep(0.05)
        except (Stopped, SystemExit):
            # submitit exits from a signal handler, when it has requeued a job that ran out of time.
            if job.trains:
                _stop_after_checkpoint(workers, folder)
            raise
        if any(worker.poll() != 0 for worker in workers):
            time.sleep(0.1)
            raise _first_cause(folder, [worker.poll() for worker in workers])
