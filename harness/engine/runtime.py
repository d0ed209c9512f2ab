"""The device and rank of this process, and the communication between a job's ranks."""

import atexit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.distributed import _destroy_dist_connection
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed

from ..errors import UserError, require_whole
from ..inference.cpu.runner import allow_fast_kernels, has_fast_kernels
from ..log import warn
from .cluster import cores_per_rank, launched_as_rank
from .devices import has_native_bf16, probe, why_no_cuda
from .joining import cluster_environment, waiting_for_ranks
from .lightning_messages import quiet_lightning
from .trainer_settings import TrainerSettings

T = TypeVar("T")

# A rank with no images waits for the slowest one, however large its share.
_COLLECTIVE_TIMEOUT = timedelta(days=2)


class Runtime:
    """Where a job runs. `options` are the `trainer.*` keys. The device and the rank are final inside `started`."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.settings = TrainerSettings(options or {})
        self._group: Any = None
        self._distributed = False
        with quiet_lightning():
            trial = self.settings.build_trainer(plugins=[LightningEnvironment()])
        self.local_processes = trial.num_devices
        self.world_size = self.local_processes * trial.num_nodes
        self.rank = 0
        self.device = trial.strategy.root_device if self.world_size == 1 else torch.device("cpu")
        self.precision = str(trial.precision)

    def trainer(self, callbacks: Sequence[Callback], **arguments: Any) -> Trainer:
        """A new Trainer on this job's devices. `arguments` override the `trainer.*` keys."""
        environment = cluster_environment() if self._distributed else LightningEnvironment()
        plugins = [environment, *arguments.pop("plugins", [])]
        if self._distributed:
            arguments["strategy"] = DDPStrategy(
                find_unused_parameters=self.settings.find_unused_parameters,
                timeout=_COLLECTIVE_TIMEOUT,
                # Windows has no NCCL.
                process_group_backend=None if distributed.is_nccl_available() else "gloo",
            )
        trainer = self.settings.build_trainer(callbacks=list(callbacks), plugins=plugins, **arguments)
        # Lightning's handler of SIGTERM makes a collective call, which hangs uneven ranks, and then exits with 0.
        # No argument turns it off, and no hook runs between its installation and the start of the loader.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        # Under `bf16-true` and the like, Lightning would round a sample's labels and scores along with its pixels.
        trainer.precision_plugin.convert_input = lambda data: data  # type: ignore[method-assign]
        return trainer

    @contextmanager
    def started(self) -> Iterator[None]:
        """Try the device, join the other ranks, and fix the float32 precision and the kernels for the whole job."""
        backends = torch.backends
        previous_tf32 = (backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32)
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = self.settings.tf32
        try:
            with quiet_lightning(), allow_fast_kernels(self.settings.fast_kernels):
                if self.world_size > 1:
                    self._join()
                else:
                    probe(self.device)
                self._warn_of_unused_gpu()
                yield
                if self._distributed:
                    distributed.destroy_process_group()
        finally:
            if self._distributed:
                # After a failure, Lightning's exit handler would wait in NCCL for ranks that wait for this one.
                atexit.unregister(_destroy_dist_connection)
            backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32 = previous_tf32

    def _warn_of_unused_gpu(self) -> None:
        if self.device.type != "cpu" or self.settings.accelerator == "cpu":
            return
        if cause := why_no_cuda():
            warn("gpu_unused", f"This job runs on the CPU. {cause}")

    def _join(self) -> None:
        if not launched_as_rank():
            raise UserError("Several devices need one process each. Use the command line, or start with torchrun.")
        self._distributed = True
        trainer = self.trainer([])
        strategy: Any = trainer.strategy
        self.device = strategy.root_device
        probe(self.device)
        with waiting_for_ranks(strategy.cluster_environment, self.world_size, trainer.num_nodes):
            strategy.setup_environment()
            # Records are plain data on the host; NCCL would copy them to the GPU and back.
            self._group = distributed.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT)
        self.rank = distributed.get_rank()

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    @property
    def pins_memory(self) -> bool:
        return self.device.type == "cuda"

    @property
    def uses_fast_kernels(self) -> bool:
        return self.settings.fast_kernels and has_fast_kernels(self.device)

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Do something on rank 0, and give every rank its outcome, a user's error included."""
        if not self._distributed:
            return work()
        outcome: list[Any] = [None]
        if self.is_rank_zero:
            try:
                outcome[0] = work()
            except UserError as error:
                outcome[0] = error
        distributed.broadcast_object_list(outcome, group=self._group, src=0)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]

    def on_any(self, condition: bool) -> bool:
        """Whether `condition` holds on any rank. Every rank must call this."""
        if not self._distributed:
            return condition
        votes = torch.tensor([int(condition)], device="cpu")
        distributed.all_reduce(votes, group=self._group)
        return bool(votes)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on rank 0. The other ranks get an empty list."""
        if not self._distributed:
            return [value]
        if not self.is_rank_zero:
            distributed.gather_object(value, None, dst=0, group=self._group)
            return []
        values: list[Any] = [None] * self.world_size
        distributed.gather_object(value, values, dst=0, group=self._group)
        return values

    def workers(self, requested: int | str, with_model: bool = True) -> int:
        """The number of loader workers. `auto` leaves most cores to a model on the CPU, and otherwise uses them."""
        if requested != "auto":
            require_whole("num_workers", requested, least=0)
            return int(requested)
        cores = cores_per_rank(self.local_processes)
        if not with_model:
            return min(cores, 4)
        if self.device.type == "cpu":
            return min(cores // 2, 4)
        return min(max(cores - 1, 1), 8)

    def warn_of_slow_precision(self) -> None:
        if self.device.type == "cpu" and self.precision.startswith("bf16") and not has_native_bf16():
            warn(
                "slow_precision",
                f"This processor has no native bf16, so trainer.precision={self.precision} is many times slower "
                "than 32-true.",
            )

    def _device_name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return torch.backends.cpu.get_cpu_capability()

    def describe(self) -> dict[str, Any]:
        """The `devices` entry of a result's provenance."""
        return {"accelerator": self.device.type, "name": self._device_name(), "processes": self.world_size}

    def __str__(self) -> str:
        text = str(self.device)
        if self.device.type != "mps":
            text += f" ({self._device_name()})"
        if self.world_size > 1:
            text += f", {self.world_size} processes"
        return text
