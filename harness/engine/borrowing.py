"""Evaluating inside a caller's program, without changing its model or its random state."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from ..contract import output_names
from ..tasks.task import Task


@contextmanager
def global_state_kept() -> Iterator[None]:
    """The random generators, and the switches that a Trainer sets for the whole process."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    try:
        # Reading CUDA's generators would start CUDA, which a run on the CPU does not need.
        with isolate_rng(include_cuda=torch.cuda.is_initialized()):
            yield
    finally:
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark


@contextmanager
def borrowed(model: Any, task: Task, precision: str) -> Iterator[nn.Module]:
    """The model to evaluate. It is a copy where it has to be changed, and otherwise gets its state back."""
    needs_head = _lacks_a_head(model, task)
    if needs_head or precision in ("16-true", "bf16-true", "64-true"):
        model = copy.deepcopy(model)
        if needs_head:
            model.new_head(task.head_classes())
        yield model
        return
    with ExitStack() as restore:
        for layer in model.modules():
            restore.callback(setattr, layer, "training", layer.training)
        # Lightning clears the gradients, which the caller may be accumulating.
        for parameter in model.parameters():
            restore.callback(setattr, parameter, "grad", parameter.grad)
            parameter.grad = None
        if (first := next(model.parameters(), None)) is not None:
            restore.callback(model.to, first.device)
        yield model


def _lacks_a_head(model: Any, task: Task) -> bool:
    """A head that fits is kept, as the caller may have trained it."""
    if not (getattr(model, "untrained", False) and hasattr(model, "new_head")):
        return False
    return task.head_mismatch(output_names(model)) is not None
