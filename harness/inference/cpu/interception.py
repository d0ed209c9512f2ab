"""Sending a model's calls of torch to the fast kernels, while its modules, weights and hooks stay as they are."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import products
from .convolution import BatchNorm, Convolution, Pair
from .layout import LayoutGuard

# What a placeholder answers truly before it is filled. Batch norm's layers ask these.
_KNOWN_AHEAD = {Tensor.dim, *(getattr(Tensor, name).__get__ for name in ("ndim", "dtype", "device"))}
_ACTIVATIONS = {functional.relu, functional.silu, functional.hardswish, functional.hardtanh, functional.leaky_relu}


@dataclass
class _Deferred:
    """A convolution that waits for the model's next call, in case that is a batch norm to fold into it.

    The model holds a placeholder, which is filled before any other call of torch. Until then it has no elements, so
    that native code which reads it unseen cannot compute with wrong numbers.
    """

    convolution: Convolution
    convolved: weakref.ref[Tensor]
    norm: BatchNorm | None = None
    normalised: weakref.ref[Tensor] | None = None
    activation: Callable[[Tensor], Tensor] | None = None
    """In place, on `normalised`. timm's norm layers apply it while their caller still holds `convolved`."""

    def fill(self) -> None:
        convolved = self.convolved()
        if convolved is not None:  # A hook or a skip connection has kept it, so it cannot be folded away.
            convolved.set_(self.convolution.run())  # type: ignore[call-overload]
        if self.norm and self.normalised and (normalised := self.normalised()) is not None:
            maps = self.convolution.folded(self.norm).run() if convolved is None else self.norm(convolved)
            normalised.set_(self.activation(maps) if self.activation else maps)  # type: ignore[call-overload]


class _Tripwire(TorchDispatchMode):
    """Set while a convolution waits. An operator that runs then comes from native code, which is not intercepted."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise RuntimeError(f"native code calls {func} straight after a convolution")


class Interception(TorchFunctionMode):
    """For one forward pass without gradients. A call that no fast kernel fits goes to torch unchanged."""

    def __init__(self) -> None:
        super().__init__()
        self._deferred: _Deferred | None = None
        self._tripwire = ExitStack()
        self._guard = LayoutGuard()
        self._kernels: dict[Any, Any] = {torch.conv2d: self._defer_convolution}
        if products.prefers_onednn():
            self._kernels |= {functional.linear: _linear, functional.scaled_dot_product_attention: _attention}

    def __exit__(self, error_type: Any, *details: Any) -> None:
        super().__exit__(error_type, *details)
        self._tripwire.close()
        # Also after an error, as the model may have stored the placeholder.
        with nullcontext() if error_type is None else suppress(RuntimeError):
            self._fill()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._tripwire.close()
        result = self._call(func, args, kwargs or {})
        if self._deferred:
            self._tripwire.enter_context(_Tripwire())
        return result

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func in _KNOWN_AHEAD:
            return func(*args, **kwargs)
        if self._deferred and (placeholder := _extend(self._deferred, func, args, kwargs)) is not None:
            return placeholder
        self._fill()
        # The kernels take the first argument by position, as layers give it.
        if func in self._kernels and args and (result := self._kernels[func](*args, **kwargs)) is not None:
            return result
        return self._guard.call(func, args, kwargs)

    def _fill(self) -> None:
        deferred, self._deferred = self._deferred, None
        if deferred:
            with torch.autocast("cpu", enabled=False):  # The convolution has its type already.
                deferred.fill()

    def _defer_convolution(
        self,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
    ) -> Tensor | None:
        dtype = _working_type(maps, weight, bias)
        if dtype is None or maps.ndim != 4 or weight.ndim != 4 or not maps.numel() or isinstance(padding, str):
            return None
        placeholder = maps.new_empty(0, 0, 0, 0, dtype=dtype)
        convolution = Convolution(maps.to(dtype), weight, bias, _pair(stride), _pair(padding), _pair(dilation), groups)
        self._deferred = _Deferred(convolution, weakref.ref(placeholder))
        return placeholder


def _extend(deferred: _Deferred, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """If this call is the deferred convolution's batch norm or activation, note it, and return its placeholder."""
    if func is functional.batch_norm and not deferred.norm and args[0] is deferred.convolved():
        deferred.norm = _batch_norm(*args[1:], **kwargs)
        if deferred.norm:
            placeholder = deferred.convolution.maps.new_empty(0, 0, 0, 0)
            deferred.normalised = weakref.ref(placeholder)
            return placeholder
    activates_in_place = func in _ACTIVATIONS and kwargs.get("inplace")
    if activates_in_place and not deferred.activation and deferred.normalised and args[0] is deferred.normalised():
        deferred.activation = partial(func, **kwargs)
        return args[0]
    return None


def _batch_norm(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> BatchNorm | None:
    if training or running_mean is None or running_var is None or torch.is_grad_enabled():
        return None
    norm = BatchNorm(running_mean, running_var, weight, bias, eps)
    return norm if _are_plain(running_mean, running_var, weight, bias) else None


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """In bf16, torch itself turns to oneDNN."""
    if _working_type(rows, weight, bias) != torch.float32 or weight.ndim != 2 or not weight.numel():
        return None
    if rows.shape[-1:] != weight.shape[1:] or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return products.linear(rows, weight, bias) if rows.shape[:-1].numel() >= products.FEWEST_ROWS else None


def _attention(*tensors: Any, scale: float | None = None, **options: Any) -> Tensor | None:
    """Only the plain kind: no mask, no dropout and no broadcasting."""
    if len(tensors) != 3 or any(isinstance(option, Tensor) or option for option in options.values()):
        return None
    queries, keys, values = tensors
    if (dtype := _working_type(*tensors)) is None:
        return None
    if any(part.ndim != 4 or part.shape[:2] != queries.shape[:2] or not part.numel() for part in tensors):
        return None
    if min(queries.shape[2], keys.shape[2]) < products.FEWEST_ROWS:
        return None
    with torch.autocast("cpu", enabled=False):
        return products.attention(queries.to(dtype), keys.to(dtype), values.to(dtype), scale)


def _working_type(*tensors: Tensor | None) -> torch.dtype | None:
    """The type in which torch would multiply these, if the fast kernels can do so in its place."""
    if torch.is_grad_enabled() or not _are_plain(*tensors):
        return None
    types = {tensor.dtype for tensor in tensors if tensor is not None}
    if torch.is_autocast_enabled("cpu"):
        types = {torch.get_autocast_dtype("cpu")}
    return types.pop() if len(types) == 1 and types <= number_formats() else None


def _are_plain(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary tensors on the CPU, with no subclass to compute otherwise."""
    return all(
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype in (torch.float32, torch.bfloat16)
        and tensor.layout == torch.strided
        and not tensor.is_nested
        for tensor in tensors
        if tensor is not None
    )


def number_formats() -> set[torch.dtype]:
    has_bf16 = torch.cpu.get_capabilities().get("avx512_bf16")
    return {torch.float32, torch.bfloat16} if has_bf16 else {torch.float32}


def _pair(value: int | Sequence[int]) -> Pair:
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)
