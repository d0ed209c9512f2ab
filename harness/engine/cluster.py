"""Recognising the launcher that started this process, and what it was given, without importing torch."""

import ipaddress
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

from ..errors import UserError

_FIRST_SPECIAL_STEP = 0xFFFFFFF0
"""Slurm gives ids above this to a batch script, to the shell of salloc, and to a login over ssh."""
_IDLE_MIB = 1024
"""A desktop or a driver may hold this much on a GPU that nobody computes on."""


def by_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def step_tasks() -> int:
    """SLURM_NTASKS may count the whole allocation, of which a step can be a part."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))


def _in_interactive_shell() -> bool:
    """Whether the command was typed into the shell of `srun --pty`, which only the first task runs."""
    task = os.environ.get("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0" or task == str(os.getpid()):
        return False
    # An srun that is typed into that shell inherits the port, but its tasks get no terminal.
    try:
        return Path(f"/proc/{task}/fd/0").readlink().is_relative_to("/dev/pts")
    except OSError:
        return True


def by_srun() -> bool:
    """A batch script or an interactive shell is one process, however many tasks its job may start."""
    step = os.environ.get("SLURM_STEP_ID", "")
    if "LOCAL_RANK" in os.environ or not step.isdigit() or int(step) >= _FIRST_SPECIAL_STEP:
        return False
    return step_tasks() > 1 and not _in_interactive_shell()


def launched_as_rank() -> bool:
    """Whether something has already started one process a device."""
    return "LOCAL_RANK" in os.environ or by_srun()


def launcher_layout() -> dict[str, int]:
    """The devices and nodes that torchrun or srun chose."""
    if by_torchrun():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        return {"devices": local, "num_nodes": int(os.environ["WORLD_SIZE"]) // local}
    if not by_srun():
        return {}
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES", "1"))
    # As in `4(x2),3`: four tasks on each of two nodes, and three on the next.
    spread = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    tasks_per_node = set(re.sub(r"\(x\d+\)", "", spread).split(","))
    if step_tasks() % nodes or len(tasks_per_node) > 1:
        raise UserError(
            f"srun spread {step_tasks()} tasks unevenly over {nodes} nodes. Give each node the same number, with "
            "--ntasks-per-node in place of --ntasks."
        )
    return {"devices": step_tasks() // nodes, "num_nodes": nodes}


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cores_per_rank(local_ranks: int) -> int:
    """Slurm may have bound each task to its share already, so that share is not divided again."""
    if by_srun() and "SLURM_CPUS_PER_TASK" in os.environ:
        return min(usable_cores(), int(os.environ["SLURM_CPUS_PER_TASK"]))
    if by_srun() and "SLURM_CPUS_ON_NODE" in os.environ:
        return min(usable_cores(), int(os.environ["SLURM_CPUS_ON_NODE"]) // local_ranks)
    return usable_cores() // local_ranks


def visible_gpus() -> dict[str, bool]:
    """Each GPU's UUID, and whether it is idle. Empty without NVIDIA's tools."""
    if shutil.which("nvidia-smi") is None:
        return {}
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.used", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines()]
    gpus = [row for row in rows if len(row) == 3]
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in allowed.split(",") if name.strip()]
        gpus = [[index, uuid, used] for index, uuid, used in gpus if index in names or uuid.startswith(tuple(names))]
    return {uuid: not used.isdigit() or int(used) < _IDLE_MIB for _, uuid, used in gpus}


def host_name_fault() -> str | None:
    """Why other nodes cannot reach this one: gloo tells them the address that its host name resolves to."""
    if "GLOO_SOCKET_IFNAME" in os.environ:
        return None
    name = socket.gethostname()
    try:
        address = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0]
    except OSError:
        cause = "has no address"
    else:
        if not ipaddress.ip_address(address).is_loopback:
            return None
        cause = f"resolves to {address}, a loopback address"
    return (
        f"The host name {name} {cause}, so other nodes cannot reach this one. Set GLOO_SOCKET_IFNAME to the network "
        "interface that they share, such as eth0, and MASTER_ADDR to the first node's address on it."
    )
