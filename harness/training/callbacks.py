"""Logging the loss, scoring each validation, and keeping checkpoints.

They run in the order in which they stand here, with the user's callbacks before `Checkpoints`. So those see each
validation's scores, and last.ckpt holds the state that they have afterwards.
"""

# The hooks narrow Lightning's module to TrainingModule, the only one that they run with.
# mypy: disable-error-code="override"

import copy
import math
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from tqdm import tqdm

from ..engine.runtime import Runtime
from ..errors import UserError
from ..files import write_json
from ..log import note
from ..results.folder import RunFolder
from ..schema import CURVES_FILE, CheckpointMetadata, Record
from .checkpoint import read_metadata, save_checkpoint
from .logs import log_values
from .module import TrainingModule
from .preemption import Preempted, Preemption
from .selection import ValidationScores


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
            self._log(trainer, module)
        if module.step == 1:
            logged = module.curves["train"]
            module.curves["first_loss"] = logged[0]["loss"] if logged else self._mean_loss(trainer)
        self.bar.update()

    def on_validation_start(self, trainer: Trainer, module: TrainingModule) -> None:
        if self._losses:  # A callback has stopped training within a round.
            self._log(trainer, module)

    def _mean_loss(self, trainer: Trainer) -> float:
        return float(trainer.strategy.reduce(torch.stack(self._losses).float().mean()))

    def _log(self, trainer: Trainer, module: TrainingModule) -> None:
        loss, rate = self._mean_loss(trainer), float(trainer.optimizers[0].param_groups[0]["lr"])
        self._losses = []
        if not math.isfinite(loss):
            raise UserError(
                f"Training diverged. The loss is {loss} by step {module.step}. Lower optimizer.lr, set "
                "trainer.gradient_clip_val, or try trainer.precision=32-true."
            )
        module.curves["train"].append({"step": module.step, "loss": loss, "lr": rate})
        module.show_to_callbacks({"train/loss": loss})
        log_values(trainer.loggers, {"train/loss": loss, "lr": rate}, module.step)
        self.bar.set_postfix(loss=f"{loss:.3f}", refresh=False)


class Validation(Callback):
    """Scores the records of all ranks, and hands the scores to the loggers, the callbacks and the schedule."""

    def __init__(self, checkpoints: "Checkpoints") -> None:
        self.checkpoints, self.runtime, self.preemption = checkpoints, checkpoints.runtime, checkpoints.preemption
        self._records: list[Record] = []
        self._callback_states: dict[str, Any] = {}

    def on_validation_start(self, trainer: Trainer, module: TrainingModule) -> None:
        if module.average is not None:
            module.average.synchronise(self.runtime)
        # Before the user's callbacks see a validation that may be cut off, and then shown to them again.
        self._callback_states = copy.deepcopy(module.callback_states())

    def on_validation_batch_end(self, trainer: Trainer, module: TrainingModule, outputs: Any, *_: Any) -> None:
        self._records += [output.record for output in outputs]
        if self.preemption.signalled:
            # A validation may outlast the scheduler's grace. This takes Lightning to the next hook.
            raise StopIteration

    def on_validation_epoch_end(self, trainer: Trainer, module: TrainingModule) -> None:
        if self.preemption.agreed():
            module.load_callback_states(self._callback_states)
            self.checkpoints.save_and_stop(module, validation_due=True)
        records = [record for rank_records in self.runtime.gather(self._records) for record in rank_records]
        self._records = []
        validated = self.runtime.on_rank_zero(lambda: self._score(trainer, module, records))
        module.take_validation(validated)
        self.checkpoints.validated = validated

    def _score(self, trainer: Trainer, module: TrainingModule, records: list[Record]) -> ValidationScores:
        order = {item.id: position for position, item in enumerate(module.validation.split.items)}
        records.sort(key=lambda record: order[record["id"]])
        validated = ValidationScores.of(module.validation, records, module.recipe.select_by)
        log_values(trainer.loggers, validated.by_logged_name(), module.step)
        is_best = self.checkpoints.save_if_best(module, validated)
        note(f"Step {module.step:,}: validation {validated}{' (best)' if is_best else ''}")
        return validated


class Checkpoints(Checkpoint):
    """Writes best.ckpt by validation score, and last.ckpt after each validation, every few minutes and on SIGTERM.

    Lightning calls a `Checkpoint` after all other callbacks, EarlyStopping included.
    """

    def __init__(self, folder: RunFolder, metadata: CheckpointMetadata, runtime: Runtime, minutes: float) -> None:
        self.best, self.last = folder.checkpoints / "best.ckpt", folder.checkpoints / "last.ckpt"
        self.curves_file = folder.logs / CURVES_FILE
        self.metadata, self.runtime = metadata, runtime
        self._seconds_between_saves = 60 * minutes
        self._saved_at = time.monotonic()
        # From the file itself: it may be newer than the last.ckpt that this run resumes from.
        best = read_metadata(str(self.best))
        self._best_score = best["training"].get("score") if "training" in best else None
        self.validated: ValidationScores | None = None
        """The scores of the latest validation."""
        self.preemption = Preemption(runtime)

    def on_train_batch_end(
        self, trainer: Trainer, module: TrainingModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not _completes_step(module, batch_idx):
            return
        ends_round = trainer.is_last_batch or trainer.should_stop
        if self.preemption.agreed():
            self.save_and_stop(module, validation_due=ends_round)
        # A round's last step is saved after the validation that follows it.
        due = time.monotonic() - self._saved_at >= self._seconds_between_saves and not ends_round
        if due and self.runtime.is_rank_zero:
            self._save_last(module)

    def on_train_epoch_end(self, trainer: Trainer, module: TrainingModule) -> None:
        trainer.should_stop = self.runtime.on_any(trainer.should_stop)
        self.runtime.on_rank_zero(lambda: self._save_last(module, self.validated))
        if self.preemption.agreed():
            raise Preempted

    def save_and_stop(self, module: TrainingModule, validation_due: bool) -> None:
        # The other ranks wait here, since a launcher ends them all once one is gone.
        self.runtime.on_rank_zero(lambda: self._save_last(module, validation_due=validation_due))
        note(f"SIGTERM: saved {self.last} after step {module.step:,}.")
        raise Preempted

    def save_if_best(self, module: TrainingModule, validated: ValidationScores) -> bool:
        if not validated.is_at_least_as_good_as(self._best_score):
            return False
        self._best_score = validated.score
        save_checkpoint(self.best, self._weights(module), self._metadata(module, validated), global_step=module.step)
        return True

    def _save_last(
        self, module: TrainingModule, validated: ValidationScores | None = None, validation_due: bool = False
    ) -> None:
        weights, metadata = self._weights(module), self._metadata(module, validated)
        if validation_due:
            metadata["validation_due"] = True
        if module.trainer.should_stop and module.step < module.budget.steps:
            metadata["training"]["stopped_at"] = module.step
        write_json(self.curves_file, module.curves)
        save_checkpoint(self.last, weights, metadata, global_step=module.step, **module.resume_state())
        self._saved_at = time.monotonic()

    def _weights(self, module: TrainingModule) -> dict[str, torch.Tensor]:
        weights = module.finished_model().state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise UserError(
                f"Training diverged. The weights are not finite at step {module.step}, so the checkpoints in "
                f"{self.last.parent} stay as they are. Lower optimizer.lr."
            )
        return weights

    def _metadata(self, module: TrainingModule, validated: ValidationScores | None) -> CheckpointMetadata:
        training = self.metadata["training"].copy()
        settings = training["settings"]
        training["settings"] = {**settings, "loss": {**settings["loss"], **module.objective.observed}}
        training["step"] = module.step
        if validated is not None:
            training.update({"selected_by": validated.select_by, "score": validated.score})
        return {**self.metadata, "training": training}
