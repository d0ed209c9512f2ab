"""The memory that a prediction's tensors take."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    """By their addresses, so that the views of one tensor count once."""
    tensors = [value for value in tree_leaves(values) if isinstance(value, Tensor) and value.layout == torch.strided]
    return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in tensors}


def tensor_bytes(tensors: Iterable[Tensor]) -> int:
    """From their shapes, since a subclass of `Tensor` may have no storage."""
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class _LiveTensors(TorchDispatchMode):
    """Adds up the tensors that operators return, for as long as each lives."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0

    def _free(self, size: int) -> None:
        self.live -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for address, storage in _storages(result).items():
            if address not in given:
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result


def peak_growth(predict: Callable[[], object], device: torch.device) -> int:
    """The most bytes that `predict` holds at once, over what was held before.

    CUDA's allocator also knows the kernels' scratch space. Other devices keep no such statistics.
    """
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        predict()
        return torch.cuda.max_memory_allocated(device) - before
    tensors = _LiveTensors()
    with torch.compiler.set_stance("force_eager"), tensors:
        predict()
    return tensors.peak
