"""Noticing code whose result depends on how a map lies in memory, since the fast kernels make maps channels-last."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage

# These address the memory itself. `view` needs no watch, as it raises an error where the layout does not fit.
_READ_MEMORY = {"as_strided", "as_strided_", "data_ptr", "storage", "untyped_storage", "resize_", "resize_as_"}
# These give a view in one layout and a copy in the other, which matters once either tensor is written to.
_VIEW_OR_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_ASSIGNMENTS = {"__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__ifloordiv__", "__imod__"}


class LayoutMatters(RuntimeError):
    pass


class LayoutGuard:
    """Runs calls of torch, and raises `LayoutMatters` where contiguous maps might give the model another result."""

    def __init__(self) -> None:
        self._channels_last: WeakSet[UntypedStorage] = WeakSet()
        self._twins: WeakKeyDictionary[UntypedStorage, WeakSet[UntypedStorage]] = WeakKeyDictionary()
        """A reshaped map and its source, which in another layout might be the same memory."""

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        first = args[0] if args else kwargs.get("input")
        in_place = (name.endswith("_") and not name.endswith("__")) or name in _ASSIGNMENTS or kwargs.get("inplace")
        written = _memory_of(first if in_place else kwargs.get("out"))
        if written is not None and self._twins.get(written):
            raise LayoutMatters(f"it calls {name} on a map that it has also reshaped")
        source = _memory_of(first)
        if source is not None and _is_channels_last(first):
            self._channels_last.add(source)
        if source is None or source not in self._channels_last:
            return func(*args, **kwargs)
        if name in _READ_MEMORY:
            raise LayoutMatters(f"it calls {name} on a map")
        result = func(*args, **kwargs)
        return self._as_twin(result, source) if name in _VIEW_OR_COPY else result

    def _as_twin(self, reshaped: Tensor, source: UntypedStorage) -> Tensor:
        """Always a copy, so that the source's memory is freed, and no longer watched, once the model drops it."""
        if reshaped.untyped_storage() is source:
            reshaped = reshaped.clone()
        copy = reshaped.untyped_storage()
        self._twins.setdefault(source, WeakSet()).add(copy)
        self._twins.setdefault(copy, WeakSet()).add(source)
        return reshaped


def _memory_of(value: Any) -> UntypedStorage | None:
    return value.untyped_storage() if type(value) is Tensor and value.layout == torch.strided else None


def _is_channels_last(maps: Any) -> bool:
    return maps.ndim == 4 and not maps.is_contiguous() and maps.stride(1) == 1
