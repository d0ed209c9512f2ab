"""Calling a model with the fast kernels where they apply, and with torch's own where they do not."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from ...failures import is_out_of_memory
from ...log import note
from .allocator import hand_back_fragments
from .check import Snapshot, has_own_code, outputs_agree
from .interception import Interception, number_formats

# On a smaller image, the maps fit the cache anyway, and folding the weights at each call costs more than it saves.
FEWEST_PIXELS = 384 * 384

_allowed = ContextVar("fast_kernels", default=True)


@contextmanager
def allow_fast_kernels(allowed: bool) -> Iterator[None]:
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def has_fast_kernels(device: torch.device) -> bool:
    """They are built on oneDNN, and tuned for x86."""
    has_onednn = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return device.type == "cpu" and has_onednn and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class FastKernels:
    """The choice of kernels follows from the processor, the model and the batch's shape, and never from a timing.
    So an image gets the same logits in every run and on every rank."""

    def __init__(self) -> None:
        self._failed_shapes: set[torch.Size] = set()
        self._is_fit: bool | None = None
        """Whether a user's own model passed the check on its first batch. None until that was tried."""

    def run(self, model: Any, images: Tensor) -> Any:
        """`model(images)`."""
        outputs = self._outputs(model, images)
        hand_back_fragments()
        return outputs

    def _outputs(self, model: Any, images: Tensor) -> Any:
        if self._is_fit is False or images.shape in self._failed_shapes or not _apply_to(model, images):
            return model(images)
        if self._is_fit is None and has_own_code(model):
            return self._checked(model, images)
        fast, failure = _try_fast(model, images)
        if failure is None:
            return fast
        stock = model(images)  # If the fault is the model's own, this raises it.
        self._give_up(images.shape, failure)
        return stock

    def _checked(self, model: nn.Module, images: Tensor) -> Any:
        """torch's own kernels come first, so that a model with state is called only once."""
        before = Snapshot(model)
        stock = model(images.clone())
        if not before.equals(Snapshot(model)):
            self._is_fit = False
            self._give_up(images.shape, "it keeps state between calls, so it cannot be checked on them")
            return stock
        with torch.random.fork_rng(devices=[]):
            fast, failure = _try_fast(model, images)
        if failure is None:
            self._is_fit = outputs_agree(fast, stock, _number_format(images))
        if self._is_fit:
            return fast
        self._give_up(images.shape, failure or "its outputs for the first batch differ")
        return stock

    def _give_up(self, shape: torch.Size, reason: str) -> None:
        if not self._failed_shapes:
            note(
                f"The model does not work with the fast CPU kernels ({reason}), so it runs on torch's own. "
                "That costs only time, and trainer.fast_kernels=false saves the attempt."
            )
        self._failed_shapes.add(shape)


def _try_fast(model: nn.Module, images: Tensor) -> tuple[Any, str | None]:
    """The outputs on the fast kernels, or why there are none."""
    disposable = images.clone()  # A model may change its input, and may have to start again.
    try:
        with _uncompiled(), Interception():
            return model(disposable), None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return None, str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


def _apply_to(model: Any, images: Tensor) -> bool:
    if not (_allowed.get() and has_fast_kernels(images.device)) or images.shape[-2:].numel() < FEWEST_PIXELS:
        return False
    if torch.is_grad_enabled() or _number_format(images) not in number_formats():
        return False
    return isinstance(model, nn.Module) and not any(map(_is_compiled, model.modules()))


def _number_format(images: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else images.dtype


def _uncompiled() -> AbstractContextManager[Any]:
    """A compiled function inside a plain model would trace the interception. There is none before dynamo is loaded."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _is_compiled(module: nn.Module) -> bool:
    """By TorchScript, `module.compile()` or `torch.compile(module)`. A compiler chooses its own kernels."""
    if isinstance(module, torch.jit.ScriptModule):
        return True
    return getattr(module, "_compiled_call_impl", None) is not None or hasattr(module, "_orig_mod")
