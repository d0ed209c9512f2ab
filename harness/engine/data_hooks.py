"""Calling a DataModule's `prepare_data` and `setup`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Literal

from ..data.base import SegmentationData
from .runtime import Runtime


def prepare(data: SegmentationData, stages: Sequence[Literal["fit", "test"]], runtime: Runtime) -> None:
    """Rank 0 goes first, so that the others find its downloads in the cache."""
    runtime.on_rank_zero(lambda: call_hook(data.prepare_data))
    set_up(data, stages, runtime)


def set_up(data: SegmentationData, stages: Sequence[Literal["fit", "validate", "test"]], runtime: Runtime) -> None:
    def call_setup() -> None:
        for stage in stages:
            call_hook(data.setup, stage)

    runtime.on_rank_zero(call_setup)
    if not runtime.is_rank_zero:
        call_setup()


def call_hook(method: Callable[..., object], *arguments: str) -> None:
    """A method that takes other arguments is a dataset's own helper, which only shares the hook's name."""
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return
    method(*arguments)
