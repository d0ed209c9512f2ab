"""Starting one process a device from a resolved job, and ending them all when one fails.

Lightning's own launcher repeats the command line, which would replay a whole sweep in every rank.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from ...engine.cluster import usable_cores
from ...errors import UserError, require_whole
from ..console import Crashed, Stopped
from .job import Job


def local_processes(job: Job) -> int:
    devices = job.config["trainer"]["devices"]
    require_whole("trainer.num_nodes", job.config["trainer"]["num_nodes"])
    if isinstance(devices, list) and devices:
        return len(devices)
    if type(devices) is int and devices > 0:
        return devices
    from ...engine.runtime import Runtime

    return Runtime({key: job.config["trainer"][key] for key in ("accelerator", "devices")}).local_processes


def _meeting_point(nodes: int) -> dict[str, str]:
    if nodes > 1:
        if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if name not in os.environ]:
            raise UserError(f"trainer.num_nodes={nodes} needs srun or torchrun, or else {', '.join(missing)} set.")
        return {}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "NODE_RANK": "0"}


def _end(worker: "subprocess.Popen[bytes]") -> None:
    """End a rank with its loader workers. Every file is written atomically, so nothing needs time."""
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.kill()
    worker.wait()
    if worker.stdin:
        worker.stdin.close()


def _first_cause(folder: Path, statuses: Sequence[int | None]) -> BaseException:
    """When one rank dies, the others soon fail too, only because it is gone."""
    for rank, status in enumerate(statuses):
        if status is not None and status < 0 and not (folder / f"failure-{rank}.json").exists():
            hint = " It may have run out of memory." if -status == signal.SIGKILL else ""
            return Crashed(f"Rank {rank} was ended by {signal.Signals(-status).name}.{hint} resume=true goes on.")
    failures = [json.loads(path.read_text()) for path in folder.glob("failure-*.json")]
    if not failures:
        return Crashed(f"A rank ended with status {next(status for status in statuses if status)}.")
    first = min(failures, key=lambda failure: (failure["kind"] == "crash", failure["time"]))
    return {"user": UserError, "stopped": Stopped, "crash": Crashed}[first["kind"]](first["message"])


def supervise(job: Job, processes: int, environment: Mapping[str, str] | None = None) -> None:
    nodes = job.config["trainer"]["num_nodes"]
    shared = {**os.environ, **(environment or {})}
    if processes * nodes > 1:
        shared |= {**_meeting_point(nodes), "WORLD_SIZE": str(processes * nodes)}
        shared.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // processes, 1)))
    with tempfile.TemporaryDirectory(prefix="segharness-") as name, ExitStack() as cleanup:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps({"job": asdict(job), "path": sys.path}))
        workers = []
        for rank in range(processes):
            command = [sys.executable, "-P", "-m", f"{__package__}.worker", name]
            own = {**shared, "LOCAL_RANK": str(rank)}
            # A worker ends when this pipe closes, which it does even if this process is killed.
            workers.append(subprocess.Popen(command, env=own, stdin=subprocess.PIPE, start_new_session=True))
            cleanup.callback(_end, workers[-1])
        while True:
            statuses = [worker.poll() for worker in workers]
            if any(statuses) or any(folder.glob("failure-*.json")):
                time.sleep(0.1)
                raise _first_cause(folder, [worker.poll() for worker in workers])
            if None not in statuses:
                return
            time.sleep(0.05)
