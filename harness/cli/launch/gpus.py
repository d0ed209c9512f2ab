"""Giving each of a machine's parallel jobs GPUs of its own."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...errors import UserError
from ...locks import try_lock
from ...log import note

_IDLE_MIB = 1024
"""A desktop or a driver may hold this much on a GPU that nobody computes on."""


def visible_gpus() -> dict[str, bool]:
    """Each GPU's UUID, and whether it is idle. Empty without NVIDIA's tools."""
    if shutil.which("nvidia-smi") is None:
        return {}
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.used", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    rows = [cells for line in listing.splitlines() if len(cells := [c.strip() for c in line.split(",")]) == 3]
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in allowed.split(",") if name.strip()]
        rows = [row for row in rows if any(name == row[0] or row[1].startswith(name) for name in names)]
    return {uuid: not used.isdigit() or int(used) < _IDLE_MIB for _, uuid, used in rows}


@contextmanager
def own_gpus(locks: Path, wanted: int) -> Iterator[dict[str, str]]:
    """Wait for free GPUs, and yield the environment that shows a job only those."""
    announced = False
    while gpus := visible_gpus():
        if wanted > len(gpus):
            raise UserError(f"trainer.devices={wanted}, but {len(gpus)} GPUs are visible. Lower it.")
        with ExitStack() as held:
            taken: list[str] = []
            for uuid in (uuid for uuid, idle in gpus.items() if idle):
                if len(taken) < wanted and held.enter_context(try_lock(locks / f"{uuid}.lock")):
                    taken.append(uuid)
            if len(taken) == wanted:
                yield {"CUDA_VISIBLE_DEVICES": ",".join(taken)}
                return
        if not announced:
            note("Waiting for a free GPU.")
            announced = True
        # Jobs that each want several GPUs must not keep retrying in step.
        time.sleep(1 + os.getpid() % 17 / 10)
    yield {}
