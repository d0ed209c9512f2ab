"""How many steps of how many images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..data.sampling import Batching
from ..errors import UserError, count, require_whole

_MOST_VALIDATIONS = 20


@dataclass(frozen=True)
class Budget:
    batching: Batching
    steps: int
    validate_every: int
    """In steps. The last step is always validated."""

    def rounds(self, done: int) -> list[range]:
        """The steps that remain, cut at each validation."""
        ends = [*range((done // self.validate_every + 1) * self.validate_every, self.steps, self.validate_every)]
        starts = [done, *ends]
        return [range(a, b) for a, b in zip(starts, [*ends, self.steps], strict=True) if a < b]


def plan_batching(given: Mapping[str, Any], recipe_size: int, most: int, processes: int) -> Batching:
    """`given` holds what the user set of `batch_size`, `global_batch_size` and `accumulate_grad_batches`."""
    given = {key: value for key, value in given.items() if value not in (None, "auto")}
    for key, value in {**given, "max_batch_size": most}.items():
        require_whole(key, value)
    size, accumulation = given.get("batch_size"), given.get("accumulate_grad_batches")
    share = math.ceil(given.get("global_batch_size", recipe_size) / processes)
    if size is None and accumulation is None:
        size = max(n for n in range(1, min(share, most) + 1) if share % n == 0)
    if size is None:
        size = math.ceil(share / given["accumulate_grad_batches"])
    if accumulation is None:
        accumulation = 1 if "batch_size" in given and "global_batch_size" not in given else math.ceil(share / size)
    batching = Batching(size, accumulation, processes)
    if given.get("global_batch_size", batching.global_size) != batching.global_size:
        raise UserError(
            f"global_batch_size={given['global_batch_size']} cannot be made of batches of {size} on "
            f"{count(processes, 'process')}. The next size that can is {batching.global_size}."
        )
    return batching


def plan_budget(trainer: Mapping[str, Any], batching: Batching, images: int) -> Budget:
    """An epoch is the whole batches in the real training images, so added synthetic ones add no steps."""
    keys = ("max_steps", "max_epochs", "val_check_interval", "check_val_every_n_epoch")
    for key in keys:
        if trainer.get(key) is not None:
            require_whole(f"trainer.{key}", trainer[key])
    epoch = images // batching.global_size
    if epoch == 0:
        raise UserError(
            f"The training split has {count(images, 'image')}, too few for one batch of {batching.global_size}. "
            f"Lower batch_size{' or trainer.devices' if batching.processes > 1 else ''}, or add images."
        )
    steps = trainer.get("max_steps") or (trainer.get("max_epochs") or 1) * epoch
    epochs = trainer.get("check_val_every_n_epoch") or math.ceil(steps / epoch / _MOST_VALIDATIONS)
    return Budget(batching, steps, trainer.get("val_check_interval") or epochs * epoch)
