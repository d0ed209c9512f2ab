"""The length of a training run and the size of its batches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..data.sampling import Batching
from ..errors import UserError, count, require_whole

_MAX_VALIDATIONS = 20


@dataclass(frozen=True)
class Budget:
    batching: Batching
    steps: int
    validate_every: int
    """In steps. The last step is always validated."""

    def rounds(self, steps_done: int) -> list[range]:
        """The steps that remain, cut at each validation."""
        rounds = []
        start = steps_done
        while start < self.steps:
            next_validation = (start // self.validate_every + 1) * self.validate_every
            end = min(next_validation, self.steps)
            rounds.append(range(start, end))
            start = end
        return rounds


def plan_batching(given: Mapping[str, Any], recipe_global_size: int, max_batch_size: int, processes: int) -> Batching:
    """Choose the batch size and the gradient accumulation that make up the global batch.

    `given` holds what the user set of `batch_size`, `global_batch_size` and `accumulate_grad_batches`.
    """
    given = {key: value for key, value in given.items() if value not in (None, "auto")}
    for key, value in {**given, "max_batch_size": max_batch_size}.items():
        require_whole(key, value)
    per_process = math.ceil(given.get("global_batch_size", recipe_global_size) / processes)
    if "batch_size" in given:
        size = given["batch_size"]
    elif "accumulate_grad_batches" in given:
        size = math.ceil(per_process / given["accumulate_grad_batches"])
    else:
        candidates = range(1, min(per_process, max_batch_size) + 1)
        size = max(candidate for candidate in candidates if per_process % candidate == 0)
    if "accumulate_grad_batches" in given:
        accumulation = given["accumulate_grad_batches"]
    elif "batch_size" in given and "global_batch_size" not in given:
        accumulation = 1
    else:
        accumulation = math.ceil(per_process / size)
    batching = Batching(size, accumulation, processes)
    if given.get("global_batch_size", batching.global_size) != batching.global_size:
        raise UserError(
            f"global_batch_size={given['global_batch_size']} cannot be made of batches of {size} on "
            f"{count(processes, 'process')}. The next possible size is {batching.global_size}."
        )
    return batching


def plan_budget(trainer: Mapping[str, Any], batching: Batching, images: int) -> Budget:
    """Convert the `trainer.*` lengths to steps. `images` counts the real ones, so synthetic images add no steps."""
    keys = ("max_steps", "max_epochs", "val_check_interval", "check_val_every_n_epoch")
    for key in keys:
        if trainer.get(key) is not None:
            require_whole(f"trainer.{key}", trainer[key])
    steps_per_epoch = images // batching.global_size
    if steps_per_epoch == 0:
        to_lower = "batch_size or trainer.devices" if batching.processes > 1 else "batch_size"
        raise UserError(
            f"The training split has {count(images, 'image')}, too few for one batch of {batching.global_size}. "
            f"Lower {to_lower}, or add images."
        )
    steps = trainer.get("max_steps")
    if steps is None:
        epochs = trainer.get("max_epochs") or 1
        steps = epochs * steps_per_epoch
    validate_every = trainer.get("val_check_interval")
    if validate_every is None:
        epochs_between = trainer.get("check_val_every_n_epoch") or math.ceil(steps / steps_per_epoch / _MAX_VALIDATIONS)
        validate_every = epochs_between * steps_per_epoch
    return Budget(batching, steps, validate_every)
