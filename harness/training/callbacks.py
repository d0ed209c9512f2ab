"""Logging the loss, and choosing and keeping checkpoints."""

# The hooks narrow Lightning's module to TrainingModule, the only one that they run with.
# mypy: disable-error-code="override"

import math
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from ..engine.runtime import Runtime
from ..errors import UserError
from ..log import note
from ..schema import CheckpointMetadata, Record
from .checkpoint import read_metadata, save_checkpoint
from .module import TrainingModule
from .preemption import Preempted, Preemption
from .selection import ValidationScores


def _log(trainer: Trainer, values: dict[str, float], step: int) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(values, step)
        logger.save()


def _completes_step(module: TrainingModule, batch_idx: int) -> bool:
    """Whether the optimiser steps after this batch, and does not just accumulate its gradients."""
    return (batch_idx + 1) % module.budget.batching.accumulation == 0


class Progress(Callback):
    """Shows and logs the mean loss, which is read from the device only every few steps."""

    def __init__(self, bar: "tqdm[Any]", log_every: int) -> None:
        self.bar, self.log_every = bar, log_every
        self._losses: list[torch.Tensor] = []

    def on_train_batch_end(
        self, trainer: Trainer, module: TrainingModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Lightning hands over the loss already divided by the accumulation.
        self._losses.append(outputs["loss"].detach() * module.budget.batching.accumulation)
        if not _completes_step(module, batch_idx):
            return
        if module.step % self.log_every == 0 or trainer.is_last_batch:
            loss = float(trainer.strategy.reduce(torch.stack(self._losses).float().mean()))
            self._losses = []
            if not math.isfinite(loss):
                raise UserError(
                    f"The loss is {loss} by step {module.step}. Lower optimizer.lr, set trainer.gradient_clip_val, "
                    "or try trainer.precision=32-true."
                )
            _log(trainer, {"train/loss": loss, "lr": trainer.optimizers[0].param_groups[0]["lr"]}, module.step)
            self.bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self.bar.update()


class Checkpoints(Callback):
    """Writes best.ckpt by validation score, and last.ckpt after each validation, every few minutes and on SIGTERM."""

    def __init__(self, folder: Path, metadata: CheckpointMetadata, runtime: Runtime, minutes: float) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.metadata, self.runtime = metadata, runtime
        self._seconds_between_saves = 60 * minutes
        self._saved_at = time.monotonic()
        self._records: list[Record] = []
        # From the file itself: it may be newer than the last.ckpt that this run resumes from.
        best = read_metadata(str(self.best))
        self._best_score = best["training"].get("score") if "training" in best else None
        self.validation_due: bool = read_metadata(str(self.last)).get("validation_due", False)
        """Whether an earlier run stopped between a round's last step and the end of its validation."""
        self.preemption = Preemption(runtime)

    def on_train_batch_end(
        self, trainer: Trainer, module: TrainingModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not _completes_step(module, batch_idx):
            return
        if self.preemption.agreed():
            self._save_and_stop(module, validation_due=trainer.is_last_batch)
        # A round's last step is saved by the validation that follows it.
        due = time.monotonic() - self._saved_at >= self._seconds_between_saves and not trainer.is_last_batch
        if due and self.runtime.is_rank_zero:
            self._save(self.last, module)

    def on_validation_batch_end(self, trainer: Trainer, module: TrainingModule, outputs: Any, *_: Any) -> None:
        self._records += [output.record for output in outputs]
        if self.preemption.signalled:
            # A validation may outlast the scheduler's grace. This takes Lightning to the next hook.
            raise StopIteration

    def on_validation_epoch_end(self, trainer: Trainer, module: TrainingModule) -> None:
        if self.preemption.agreed():
            self._save_and_stop(module, validation_due=True)
        records = [record for rank_records in self.runtime.gather(self._records) for record in rank_records]
        self._records = []
        self.runtime.on_rank_zero(lambda: self._score_and_save(trainer, module, records))
        if self.preemption.agreed():
            raise Preempted

    def _save_and_stop(self, module: TrainingModule, validation_due: bool) -> None:
        # The other ranks wait here, since a launcher ends them all once one is gone.
        self.runtime.on_rank_zero(lambda: self._save(self.last, module, validation_due=validation_due))
        note(f"SIGTERM: saved {self.last} after step {module.step:,}.")
        raise Preempted

    def _score_and_save(self, trainer: Trainer, module: TrainingModule, records: list[Record]) -> None:
        """Log a validation's scores and write last.ckpt, and best.ckpt too unless an earlier score was better."""
        order = {item.id: position for position, item in enumerate(module.validation.split.items)}
        records.sort(key=lambda record: order[record["id"]])
        validated = ValidationScores.of(module.validation, records, module.recipe.select_by)
        defined = {f"val/{key}": value for key, value in validated.scores.items() if math.isfinite(value)}
        _log(trainer, defined, module.step)
        is_best = validated.is_at_least_as_good_as(self._best_score)
        if is_best:
            self._best_score = validated.score
            self._save(self.best, module, validated)
        self._save(self.last, module, validated)
        note(f"Step {module.step:,}: validation {validated}{' (best)' if is_best else ''}")

    def _save(
        self,
        path: Path,
        module: TrainingModule,
        validated: ValidationScores | None = None,
        validation_due: bool = False,
    ) -> None:
        weights = module.finished_model().state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise UserError(f"The weights are not finite at step {module.step}, so {path} stays. Lower optimizer.lr.")
        metadata: CheckpointMetadata = {**self.metadata, "training": {**self.metadata["training"], "step": module.step}}
        if validated is not None:
            metadata["training"].update({"selected_by": validated.select_by, "score": validated.score})
        if validation_due:
            metadata["validation_due"] = True
        resume_state = module.resume_state() if path == self.last else {}
        save_checkpoint(path, weights, metadata, global_step=module.step, **resume_state)
        self._saved_at = time.monotonic()
