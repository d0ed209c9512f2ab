"""Devices and ranks: the Trainers of one job, and the little that its processes say to each other."""

import atexit
import logging
import signal
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.distributed import _destroy_dist_connection
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed

from ..errors import SWITCH_WORDS, UserError, count, require_whole
from ..log import warn
from .cluster import cores_per_rank, launched_as_rank, launcher_layout
from .devices import probe, require_gpu_for_each_task, why_no_cuda
from .joining import cluster_environment, waiting_for_ranks

T = TypeVar("T")

# A rank with no images waits for the slowest one, however large its share.
_PATIENCE = timedelta(days=2)
# Each of these would skip samples or steps without a trace in the result, or replace what the harness sets.
_OUR_ARGUMENTS = (
    *("fast_dev_run", "overfit_batches", "max_time", "min_steps", "min_epochs", "num_sanity_val_steps"),
    *("strategy", "plugins", "callbacks", "logger", "enable_checkpointing", "use_distributed_sampler"),
)
_ONLY_IN_TRAINING = (
    *("max_steps", "max_epochs", "val_check_interval", "check_val_every_n_epoch", "log_every_n_steps"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
    *("sync_batchnorm", "find_unused_parameters", "enable_model_summary", "enable_autolog_hparams"),
)
_NEVER_USED = {
    "reload_dataloaders_every_n_epochs": "the harness makes the loaders",
    "default_root_dir": "output_dir says where a run is written",
    "model_registry": "the harness writes its own checkpoints",
}
_CHATTER = (
    "does not have many workers",
    "GPU available but not used",
    "LeafSpec",
    "`srun` command is available",
    "in eval mode at the start of training",
)


def _deterministic(value: Any) -> Any:
    """Hydra hands `on` and `off` over as text, which Lightning ignores."""
    return SWITCH_WORDS.get(value.lower(), value.lower()) if isinstance(value, str) else value


def has_native_bf16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported()) and (
        torch.cpu._is_avx512_bf16_supported() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")
    )


class Runtime:
    """`options` are the `trainer.*` keys."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = {"devices": 1, "precision": "32-true", **(options or {})}
        if taken := [key for key in self._options if key in _OUR_ARGUMENTS or key.startswith("limit_")]:
            raise UserError(
                f"trainer.{taken[0]} cannot be set, as the harness decides it. For a short run, use dataset.limit "
                "or trainer.max_steps."
            )
        self.tf32 = bool(self._options.pop("tf32", False))
        self._find_unused = bool(self._options.pop("find_unused_parameters", False))
        if "deterministic" in self._options:
            self._options["deterministic"] = _deterministic(self._options["deterministic"])
        self._asked = dict(self._options)
        layout = launcher_layout()
        if isinstance(self._options["devices"], list):
            layout.pop("devices", None)
        if "devices" in layout and self._options.get("accelerator", "auto") in ("auto", "gpu", "cuda"):
            require_gpu_for_each_task(layout["devices"])
        self._options |= layout
        self._group: Any = None
        self._distributed = False
        with quiet_lightning():
            trial = self._build(plugins=[LightningEnvironment()])
        self.local_processes = trial.num_devices
        self.world_size = self.local_processes * trial.num_nodes
        self.rank = 0
        self.device = trial.strategy.root_device if self.world_size == 1 else torch.device("cpu")
        self.precision = str(trial.precision)

    def unused_settings(self, training: bool) -> dict[str, str]:
        """The `trainer.*` keys that do nothing in this job, each with the reason."""
        unused = dict(_NEVER_USED)
        if not training:
            unused |= dict.fromkeys(_ONLY_IN_TRAINING, "only training reads it")
        if self._options.get("deterministic") not in (None, True, False, "warn"):
            unused["deterministic"] = "its values are true, false and warn"
        for key, noun in [("devices", "process"), ("num_nodes", "node")]:
            if self._asked.get(key, 1) not in (1, -1, "auto", self._options.get(key)):
                each = " on each node" if key == "devices" else ""
                unused[key] = f"srun or torchrun decides it, and chose {count(self._options[key], noun)}{each}"
        return {f"trainer.{key}": reason for key, reason in unused.items()}

    def _build(self, **arguments: Any) -> Trainer:
        plain = {
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
            "use_distributed_sampler": False,
        }
        try:
            return Trainer(**{**plain, **self._options, **arguments})
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            wants_gpu = self._options.get("accelerator") in ("gpu", "cuda")
            cause = (why_no_cuda() if wants_gpu else None) or error
            raise UserError(f"The trainer.* settings do not work here: {cause}") from error

    def trainer(self, callbacks: Sequence[Callback], **arguments: Any) -> Trainer:
        plugins = [
            cluster_environment() if self._distributed else LightningEnvironment(),
            *arguments.pop("plugins", []),
        ]
        if self._distributed:
            arguments["strategy"] = DDPStrategy(
                find_unused_parameters=self._find_unused,
                timeout=_PATIENCE,
                # Windows has no NCCL.
                process_group_backend=None if distributed.is_nccl_available() else "gloo",
            )
        trainer = self._build(callbacks=list(callbacks), plugins=plugins, **arguments)
        # Lightning's handler of SIGTERM makes a collective call, which hangs uneven ranks, and then exits with 0.
        # No argument turns it off, and no hook runs between its installation and the start of the loader.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        # Under `bf16-true` and the like, Lightning would round a sample's labels and scores along with its pixels.
        trainer.precision_plugin.convert_input = lambda data: data  # type: ignore[method-assign]
        return trainer

    @contextmanager
    def started(self) -> Iterator[None]:
        """Try the device, join the other ranks, and fix the float32 precision for as long as the job lasts."""
        backends = torch.backends
        before = (backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32)
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = self.tf32
        try:
            with quiet_lightning():
                if self.world_size > 1:
                    self._join()
                else:
                    probe(self.device)
                if self.device.type == "cpu" and self._options.get("accelerator") != "cpu" and (cause := why_no_cuda()):
                    warn("gpu_unused", f"This job runs on the CPU. {cause}")
                yield
                if self._distributed:
                    distributed.destroy_process_group()
        finally:
            if self._distributed:
                # After a failure, Lightning's exit handler would wait in NCCL for ranks that wait for this one.
                atexit.unregister(_destroy_dist_connection)
            backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32 = before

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
            self._group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        self.rank = distributed.get_rank()

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    @property
    def pins_memory(self) -> bool:
        return self.device.type == "cuda"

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
        """Whether it holds on any rank."""
        if not self._distributed:
            return condition
        votes = torch.tensor([int(condition)], device="cpu")
        distributed.all_reduce(votes, group=self._group)
        return bool(votes)

    def gather(self, share: T) -> list[T]:
        """Every rank's share, on rank 0. The others get an empty list."""
        if not self._distributed:
            return [share]
        shares: list[Any] = [None] * self.world_size if self.is_rank_zero else []
        distributed.gather_object(share, shares or None, dst=0, group=self._group)
        return shares

    def workers(self, asked: int | str, with_model: bool = True) -> int:
        """`auto` leaves most cores to the model on a CPU, and otherwise uses them for decoding."""
        if asked != "auto":
            require_whole("num_workers", asked, least=0)
            return int(asked)
        share = cores_per_rank(self.local_processes)
        if not with_model:
            return min(share, 4)
        return min(share // 2, 4) if self.device.type == "cpu" else min(max(share - 1, 1), 8)

    def warn_of_slow_precision(self) -> None:
        if self.device.type == "cpu" and self.precision.startswith("bf16") and not has_native_bf16():
            warn(
                "slow_precision",
                f"This processor has no native bf16, so trainer.precision={self.precision} is many times slower "
                "than 32-true.",
            )

    def describe(self) -> dict[str, Any]:
        cuda = self.device.type == "cuda"
        return {
            "accelerator": self.device.type,
            "name": torch.cuda.get_device_name(self.device) if cuda else torch.backends.cpu.get_cpu_capability(),
            "processes": self.world_size,
        }

    def __str__(self) -> str:
        name = "" if self.device.type == "mps" else f" ({self.describe()['name']})"
        return f"{self.device}{name}" + (f", {self.world_size} processes" if self.world_size > 1 else "")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Drop Lightning's banners, tips and advice that does not apply, but keep its real warnings."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f".*({'|'.join(_CHATTER)})")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def one_thread() -> Iterator[None]:
    """Between small operations torch's idle threads spin, on the cores that the loader's workers need."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def plain_failures() -> Iterator[None]:
    """Let Ctrl-C out of Lightning as itself, and put a dead loader worker or a refused operator into words."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
    except RuntimeError as error:
        text = str(error)
        if " does not have a deterministic implementation" in text:
            raise UserError(
                f"trainer.deterministic=true cannot be met: this job needs {text.partition(' does not have')[0]}, "
                "which torch has in no deterministic form on this device. Use trainer.deterministic=warn, which "
                "keeps every other operation deterministic, or false."
            ) from error
        if not any(sign in text for sign in ("DataLoader worker (pid", "shared memory", "(shm)")):
            raise
        raise UserError(
            f"A loader worker died: {text.strip().splitlines()[-1].strip()}\nIt may have run out of memory or of "
            "shared memory. Try num_workers=0, or give more shared memory (Docker: --shm-size), with resume=true."
        ) from error
