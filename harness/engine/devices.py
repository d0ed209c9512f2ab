"""What this machine's CPU and GPUs can do with this build of torch, found out before any download."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import UserError, count
from .cluster import by_srun, visible_gpus

_INSTALL_URL = "https://pytorch.org/get-started/locally/"


def why_no_cuda() -> str | None:
    """The cause and the remedy, where nvidia-smi lists a GPU and torch finds none."""
    if torch.cuda.device_count():
        return None
    gpus = visible_gpus()
    if not gpus:
        return None
    machine = f"This machine has {count(len(gpus), 'NVIDIA GPU')}, but torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"{machine} was built without CUDA. Install a CUDA build of torch and torchvision from {_INSTALL_URL}."
    return f"{machine} finds none. {_driver_remedy()}"


def _driver_remedy() -> str:
    return (
        f"It was built for CUDA {torch.version.cuda}, and nvidia-smi shows the newest CUDA that the driver supports. "
        f"Update the driver, or install the torch and torchvision that suit the driver and the GPU from {_INSTALL_URL}."
    )


def require_gpu_for_each_task(tasks: int) -> None:
    """Lightning numbers a node's GPUs by task, and NCCL cannot reach a GPU that Slurm hides."""
    if not by_srun():
        return
    gpus = torch.cuda.device_count()
    if 0 < gpus < tasks:
        raise UserError(
            f"srun started {tasks} tasks on this node, but this one sees only {count(gpus, 'GPU')}. Each must see "
            f"them all: ask for --gpus-per-node={tasks}, without --gpus-per-task or --gpu-bind."
        )


def probe(device: torch.device) -> None:
    """Run one kernel. torch counts GPUs without the driver's CUDA, so it also counts those that it cannot use."""
    if device.type != "cuda":
        return
    try:
        torch.ones(1, device=device)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].partition(" Please ")[0].rstrip(".")
        busy = "out of memory" in cause or "busy" in cause
        remedy = "Another program holds it. Choose a free one with CUDA_VISIBLE_DEVICES." if busy else _driver_remedy()
        raise UserError(
            f"torch {torch.__version__} cannot use {device}: {cause}.\n{remedy} trainer.accelerator=cpu needs no GPU."
        ) from error


def has_native_bf16() -> bool:
    """Whether the CPU has bf16 instructions. On x86 without them, oneDNN emulates bf16 and still reports support."""
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return False
    return torch.cpu._is_avx512_bf16_supported() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit torch to one thread, since its idle threads spin on the cores that the loader's workers need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
