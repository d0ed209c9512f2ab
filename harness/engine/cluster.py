"""Recognising the launcher that started this process, without importing torch."""

import os
from typing import Any


def _by_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _by_srun() -> bool:
    """A batch script or an interactive shell is one process, however many tasks its job may start."""
    several = "SLURM_STEP_ID" in os.environ and int(os.environ.get("SLURM_NTASKS", "1")) > 1
    shell = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return several and not shell and "LOCAL_RANK" not in os.environ


def launched_as_rank() -> bool:
    """Whether something has already started one process a device."""
    return "LOCAL_RANK" in os.environ or _by_srun()


def launcher_layout() -> dict[str, int]:
    """The devices and nodes that torchrun or srun chose."""
    if _by_torchrun():
        world, local = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    elif _by_srun():
        world = int(os.environ["SLURM_NTASKS"])
        local = world // int(os.environ.get("SLURM_NNODES", "1"))
    else:
        return {}
    return {"devices": local, "num_nodes": world // local}


def cluster_environment() -> Any:
    from lightning.fabric.plugins import environments

    if _by_srun() and not _by_torchrun():
        # Lightning refuses `srun -n 4` without this.
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(launcher_layout()["devices"]))
    if _by_torchrun():
        return environments.TorchElasticEnvironment()
    return environments.SLURMEnvironment(auto_requeue=False) if _by_srun() else environments.LightningEnvironment()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
