"""Importing Lightning, which is most of a job's start."""

import gc
from functools import cache

from ...garbage_collection import collector_paused


@cache
def import_lightning() -> None:
    """Import Lightning and hide its 4,000 modules from the garbage collector, which would spend seconds on them."""
    with collector_paused():
        import lightning.pytorch  # noqa: F401

        gc.freeze()
