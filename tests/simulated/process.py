"""A process in which torch sees the simulated device. The changes cannot be undone, so it is a separate one."""

import gc
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tests import shortcuts

from .backward import backward
from .ledger import Ledger
from .streams import Stream, current_stream, on_stream
from .tensors import CUDA, DeviceTensor, allocate

NAME = "Simulated CUDA device"
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "1"}
_libraries = []
"""torch takes back the kernels of a library that nothing refers to."""


@contextmanager
def simulated_device():
    """Yield `call(function, *arguments)`, which runs it in that process and returns its result and its `Ledger`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install) as pool:
        with mock.patch.dict(os.environ, _ENVIRONMENT):
            pool.submit(int).result()
        yield lambda function, *arguments: pool.submit(_recorded, function, *arguments).result()


def _recorded(function, *arguments):
    DeviceTensor.ledger = Ledger()
    return function(*arguments), DeviceTensor.ledger


def _install():
    shortcuts.take_all(pytest.MonkeyPatch())
    install_device()


def install_device():
    """In this process, for good."""
    # These look for a GPU as they are imported, and would go on to its driver.
    import lightning.pytorch  # noqa: F401
    import torchvision  # noqa: F401

    _replace_allocator()
    _replace_driver()
    _watch_lightning()
    _forbid_hub_kernels()
    gc.freeze()  # Spares each collection, and the exit, a walk through all that was imported.


def _replace_allocator():
    # As torch's own FakeTensorMode does it, to make CUDA tensors without a GPU.
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    # A parameter on the host cannot take a DeviceTensor as its data.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings(action="ignore"):
        for operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
            library.impl(operator, allocate(operator), "CUDA")
    on_host = torch.Tensor.backward
    torch.Tensor.backward = lambda loss, *args, **kwargs: (backward if loss.is_cuda else on_host)(loss, *args, **kwargs)


def _replace_driver():
    def answering(value):
        return lambda *_, **__: value

    properties = SimpleNamespace(name=NAME, major=8, minor=0, total_memory=2**34, multi_processor_count=1)
    answers = {
        **dict.fromkeys(["_lazy_init", "init", "set_device", "empty_cache", "set_rng_state", "set_rng_state_all"]),
        # The simulated device has no allocator.
        **dict.fromkeys(["memory_allocated", "max_memory_allocated", "reset_peak_memory_stats"], 0),
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": NAME,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        # Random numbers come from the host's generator.
        "get_rng_state": torch.zeros(0, dtype=torch.uint8),
        "get_rng_state_all": [],
    }
    for name, value in answers.items():
        setattr(torch.cuda, name, answering(value))
    torch.cuda.Stream, torch.cuda.current_stream, torch.cuda.stream = Stream, current_stream, on_stream
    torch.cuda.synchronize = lambda *_: DeviceTensor.ledger.wait()
    torch.accelerator.is_available = answering(True)
    torch.accelerator.current_accelerator = answering(CUDA)
    torch.accelerator.current_device_index = answering(0)
    torch.accelerator.current_stream = current_stream
    torch._C._cuda_clearCublasWorkspaces = answering(None)
    torch.Tensor.pin_memory = torch.Tensor.clone
    # These are chosen by asking the driver, and have no counterpart on the CPU.
    torch.backends.cudnn.enabled = False
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)


def _watch_lightning():
    from lightning.pytorch import Callback, Trainer

    def begin(phase):
        return lambda *_: setattr(DeviceTensor.ledger, "phase", phase)

    def count_batch(*_):
        DeviceTensor.ledger.traffic.batches += 1

    class Phases(Callback):
        """Leaves out the moves of the model itself, and the checkpoint that follows a validation."""

        on_train_epoch_start = begin("train")
        on_validation_start = begin("validation")
        on_test_start = begin("test")
        on_train_epoch_end = on_validation_epoch_end = on_test_epoch_end = begin("other")
        on_train_batch_start = on_validation_batch_start = on_test_batch_start = count_batch

    build = Trainer.__init__

    def build_watched(trainer, **options):
        build(trainer, **options)
        trainer.callbacks.insert(0, Phases())

    Trainer.__init__ = build_watched


def _forbid_hub_kernels():
    """Being offline is not enough, as a cache may hold them."""
    import kernels

    def refuse(repository):
        raise AssertionError(f"transformers tried to load native code from the Hub: {repository}")

    kernels.LayerRepository.load = refuse
