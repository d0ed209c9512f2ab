"""Giving each of a machine's parallel jobs GPUs of its own."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...engine.cluster import visible_gpus
from ...errors import UserError
from ...locks import try_lock
from ...log import note


@contextmanager
def reserve_gpus(locks: Path, wanted: int) -> Iterator[dict[str, str]]:
    """Wait for free GPUs, and yield the environment that shows a job only those."""
    announced = False
    while gpus := visible_gpus():
        if wanted > len(gpus):
            raise UserError(f"trainer.devices={wanted}, but {len(gpus)} GPUs are visible. Lower it.")
        with ExitStack() as held_locks:
            taken: list[str] = []
            for uuid, idle in gpus.items():
                if idle and len(taken) < wanted and held_locks.enter_context(try_lock(locks / f"{uuid}.lock")):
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
