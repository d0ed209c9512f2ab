"""The `trainer.*` keys: which are allowed, which have no effect, and the Trainer that they describe."""

from collections.abc import Mapping
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer

from ..errors import SWITCH_WORDS, UserError, count
from .cluster import launcher_layout
from .devices import require_gpu_for_each_task, why_no_cuda

# Each of these would skip samples or steps without a trace in the result, or replace what the harness sets.
_RESERVED = (
    *("fast_dev_run", "overfit_batches", "max_time", "min_steps", "min_epochs", "num_sanity_val_steps"),
    *("strategy", "plugins", "callbacks", "logger", "enable_checkpointing", "use_distributed_sampler"),
)
_ONLY_IN_TRAINING = (
    *("max_steps", "max_epochs", "val_check_interval", "check_val_every_n_epoch", "log_every_n_steps"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
    *("sync_batchnorm", "find_unused_parameters", "enable_model_summary", "enable_autolog_hparams"),
)
_NEVER_USED = {
    "reload_dataloaders_every_n_epochs": "segharness builds the DataLoaders itself",
    "default_root_dir": "output_dir says where a run is written",
    "model_registry": "segharness writes its own checkpoints",
}
_TRAINER_DEFAULTS = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "use_distributed_sampler": False,
}


class TrainerSettings:
    """The checked `trainer.*` keys. Under srun or torchrun, the launcher decides the devices and nodes."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        requested = {"devices": 1, "precision": "32-true", **options}
        for key in requested:
            if key in _RESERVED or key.startswith("limit_"):
                raise UserError(
                    f"trainer.{key} cannot be set, as segharness sets it itself. For a short run, use dataset.limit "
                    "or trainer.max_steps."
                )
        # These are not arguments of the Trainer.
        self.tf32 = bool(requested.pop("tf32", False))
        self.fast_kernels = bool(requested.pop("fast_kernels", True))
        self.find_unused_parameters = bool(requested.pop("find_unused_parameters", False))
        if isinstance(requested.get("deterministic"), str):
            # Hydra hands `on` and `off` over as text, which Lightning ignores.
            word = requested["deterministic"].lower()
            requested["deterministic"] = SWITCH_WORDS.get(word, word)
        self.accelerator = requested.get("accelerator", "auto")

        layout = launcher_layout()
        if isinstance(requested["devices"], list):
            layout.pop("devices", None)
        if "devices" in layout and self.accelerator in ("auto", "gpu", "cuda"):
            require_gpu_for_each_task(layout["devices"])
        self._requested = requested
        self._applied = requested | layout

    def unused(self, training: bool) -> dict[str, str]:
        """The `trainer.*` keys that do nothing in this job, each with the reason."""
        unused = dict(_NEVER_USED)
        if not training:
            unused |= dict.fromkeys(_ONLY_IN_TRAINING, "it applies only to training")
        if self._applied.get("deterministic") not in (None, True, False, "warn"):
            unused["deterministic"] = "its values are true, false and warn"
        if self._overruled_by_launcher("devices"):
            processes = count(self._applied["devices"], "process")
            unused["devices"] = f"srun or torchrun decides it, and chose {processes} on each node"
        if self._overruled_by_launcher("num_nodes"):
            nodes = count(self._applied["num_nodes"], "node")
            unused["num_nodes"] = f"srun or torchrun decides it, and chose {nodes}"
        return {f"trainer.{key}": reason for key, reason in unused.items()}

    def _overruled_by_launcher(self, key: str) -> bool:
        return self._requested.get(key, 1) not in (1, -1, "auto", self._applied.get(key))

    def build_trainer(self, **arguments: Any) -> Trainer:
        """A Trainer with these settings, which `arguments` override."""
        try:
            return Trainer(**{**_TRAINER_DEFAULTS, **self._applied, **arguments})
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            cause = str(error)
            if self.accelerator in ("gpu", "cuda"):
                cause = why_no_cuda() or cause
            raise UserError(f"The trainer.* settings do not work here: {cause}") from error
