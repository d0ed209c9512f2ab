"""Counting a model's multiply-accumulates (MACs): those of convolutions, matrix products and attention."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from .cpu.runner import allow_fast_kernels

Shape = Sequence[int]

# Names of aten's operators that multiply and accumulate. Any that has no formula is reported.
_MULTIPLIES = re.compile(
    r"conv(?!ert)|mm(_|$)|matmul|(^|_)linear|_trilinear$|attention|transformer"
    r"|rnn|lstm|gru|fft|cdist|euclidean|linalg_(?!vector)"
)
# Operators outside aten may do anything. These are known to select, resample or convert.
_NO_MACS = re.compile(r"(prim|prims|profiler)\.|aten\.upsample|torchvision\.(nms|(ps_)?roi_)")


def _attention_flops(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _product_flops(first: Shape, second: Shape, *_: Any, **__: Any) -> int:
    """Each element of `first` meets each column of `second`, which may be a vector."""
    return 2 * prod(first) * (second[-1] if len(second) > 1 else 1)


def _added_product_flops(_added: Shape, first: Shape, second: Shape, *_: Any, **__: Any) -> int:
    return _product_flops(first, second)


def _further_formulas() -> dict[Any, Callable[..., int]]:
    """What torch's counter lacks. Above all, it counts fused attention on CUDA only."""
    aten = torch.ops.aten
    return {
        aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
        aten._scaled_dot_product_attention_math_for_mps: _attention_flops,
        aten.mv: _product_flops,
        aten.dot: _product_flops,
        aten.addmv: _added_product_flops,
        aten.addbmm: _added_product_flops,
        aten._addmm_activation: _added_product_flops,
    }


@dataclass
class OperationCount:
    macs: int = 0
    uncounted: set[str] = field(default_factory=set)
    """Operators that ran, and whose multiply-accumulates are missing from `macs`."""


class _ModelScope(TorchDispatchMode):
    """Keeps the count of what runs inside a module's `forward`, which leaves out the harness's own resizing.

    It lies below the counter, and so sees operators as that has decomposed them.
    """

    def __init__(self, counter: FlopCounterMode) -> None:
        super().__init__()
        self.counter, self.count = counter, OperationCount()
        self._depth = self._flops_before = 0

    def enter_module(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if self._depth == 0:
            self._flops_before = self.counter.get_total_flops()
        self._depth += 1
        if hasattr(module, "macs_outside_torch"):
            macs, uncounted = module.macs_outside_torch(*inputs)  # type: ignore[operator]
            self.count.macs += macs
            self.count.uncounted |= set(uncounted)

    def leave_module(self, *_: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.count.macs += (self.counter.get_total_flops() - self._flops_before) // 2

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._depth and func.overloadpacket not in self.counter.flop_registry:
            name = str(func.overloadpacket)
            if (func.namespace != "aten" or _MULTIPLIES.search(func.overloadpacket.__name__)) and not _NO_MACS.match(
                name
            ):
                self.count.uncounted.add(name)
        return func(*args, **(kwargs or {}))


@contextmanager
def _countable(model: nn.Module) -> Iterator[None]:
    """Show the counter each operator: compiled code, fast kernels and torch's fused transformer layers hide theirs."""
    with ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(allow_fast_kernels(False))
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        # The counter hooks into autograd for any input of a layer that requires a gradient, which fails in inference.
        for parameter in model.parameters():
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        yield


def count_operations(model: nn.Module, predict: Callable[[], object]) -> OperationCount:
    """Count what `model` does during one call of `predict`."""
    counter = FlopCounterMode(display=False, custom_mapping=_further_formulas())
    scope = _ModelScope(counter)
    with (
        _countable(model),
        register_module_forward_pre_hook(scope.enter_module),
        register_module_forward_hook(scope.leave_module, always_call=True),
        scope,
        counter,
    ):
        predict()
    return scope.count


def has_shortcuts(model: nn.Module) -> bool:
    return any(hasattr(module, "without_shortcuts") for module in model.modules())


@contextmanager
def without_shortcuts(model: nn.Module) -> Iterator[None]:
    """Run the architecture as it was published, where a model has a cheaper way to the same result."""
    with ExitStack() as stack:
        for module in model.modules():
            if hasattr(module, "without_shortcuts"):
                stack.enter_context(module.without_shortcuts())  # type: ignore[operator]
        yield


def count_parameters(model: nn.Module) -> int:
    """Frozen ones included, and shared ones once. Buffers, such as batch norm's statistics, are none."""
    outside = sum(getattr(module, "parameters_outside_torch", 0) for module in model.modules())
    return sum(parameter.numel() for parameter in model.parameters()) + outside


def runs_outside_torch(model: nn.Module) -> bool:
    return any(hasattr(module, "macs_outside_torch") for module in model.modules())
