"""Logging the loss, and choosing and keeping checkpoints."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from ..engine.runtime import Runtime
from ..errors import UserError, require_choice
from ..log import note
from ..render.formatting import metric_name, percent
from ..schema import CLASS, Record
from ..scores.summary import all_scores
from ..tasks.scoring import read_records
from .checkpoint import read_card, save_checkpoint
from .preemption import Preempted, Preemption


def _log(trainer: Trainer, values: dict[str, float], step: int) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(values, step)
        logger.save()


def _stepped(module: Any, batch_idx: int) -> bool:
    return (batch_idx + 1) % module.budget.batching.accumulation == 0


class Progress(Callback):
    """Shows and logs the mean loss, which is read from the device only every few steps."""

    def __init__(self, bar: "tqdm[Any]", every: int) -> None:
        self.bar, self.every = bar, every
        self._losses: list[torch.Tensor] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Lightning hands over the loss already divided by the accumulation.
        self._losses.append(outputs["loss"].detach() * module.budget.batching.accumulation)
        if not _stepped(module, batch_idx):
            return
        if module.step % self.every == 0 or trainer.is_last_batch:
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


def validation_scores(
    records: list[Record], protocol: Mapping[str, Any], select_by: str | None
) -> tuple[str, dict[str, float]]:
    """The name of the score that chooses the checkpoint, and all overall scores."""
    scoring = read_records(records, protocol)
    scores = all_scores(scoring, np.ones((1, len(records)), bool))
    overall = {name: float(values[0]) for name, values in scores.items() if not name.startswith(CLASS)}
    name = select_by or str(scoring.headline)
    require_choice("select_by", name, [key for key in overall if key not in scoring.lower_is_better])
    return name, overall


class Checkpoints(Callback):
    """Writes best.ckpt by validation score, and last.ckpt after each validation, every few minutes and on SIGTERM."""

    def __init__(self, folder: Path, card: Mapping[str, Any], runtime: Runtime, minutes: float) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.card, self.runtime, self.seconds = card, runtime, 60 * minutes
        self._saved_at = time.monotonic()
        self._records: list[Record] = []
        # From the file itself: it may be newer than the last.ckpt that this run resumes from.
        self._best_score = read_card(str(self.best)).get("training", {}).get("score") or 0.0
        self.validation_due: bool = read_card(str(self.last)).get("validation_due", False)
        """Whether an earlier run stopped between a round's last step and the end of its validation."""
        self.preemption = Preemption(runtime)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not _stepped(module, batch_idx):
            return
        if self.preemption.agreed():
            self._stop(module, validation_due=trainer.is_last_batch)
        # After a round's last step, its validation saves.
        due = time.monotonic() - self._saved_at >= self.seconds and not trainer.is_last_batch
        if due and self.runtime.is_rank_zero:
            self._save(self.last, module, {}, module.resume_state())

    def on_validation_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._records += [scored.record for scored in outputs]
        if self.preemption.signalled:
            # A validation may outlast the scheduler's grace. This takes Lightning to the next hook.
            raise StopIteration

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.preemption.agreed():
            self._stop(module, validation_due=True)
        shares, self._records = self.runtime.gather(self._records), []
        self.runtime.on_rank_zero(lambda: self._select(trainer, module, [r for share in shares for r in share]))
        if self.preemption.agreed():
            raise Preempted

    def _stop(self, module: Any, validation_due: bool) -> None:
        # The other ranks wait here, since a launcher ends them all once one is gone.
        self.runtime.on_rank_zero(lambda: self._save(self.last, module, {}, module.resume_state(), validation_due))
        note(f"SIGTERM: saved {self.last} after step {module.step:,}.")
        raise Preempted

    def _select(self, trainer: Trainer, module: Any, records: list[Record]) -> None:
        order = {item.id: position for position, item in enumerate(module.validation.split.items)}
        records.sort(key=lambda record: order[record["id"]])
        name, scores = validation_scores(records, module.validation.protocol, module.recipe.select_by)
        _log(trainer, {f"val/{key}": value for key, value in scores.items() if math.isfinite(value)}, module.step)
        score = scores[name] if math.isfinite(scores[name]) else 0.0
        selection = {"selected_by": name, "score": score}
        best = score >= self._best_score
        if best:
            self._best_score = score
            self._save(self.best, module, selection, {})
        self._save(self.last, module, selection, module.resume_state())
        note(f"Step {module.step:,}: validation {metric_name(name)} {percent(score, 2)}{' (best)' if best else ''}")

    def _save(
        self,
        path: Path,
        module: Any,
        selection: Mapping[str, Any],
        rest: Mapping[str, Any],
        validation_due: bool = False,
    ) -> None:
        weights = module.finished_model().state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise UserError(f"The weights are not finite at step {module.step}, so {path} stays. Lower optimizer.lr.")
        training = {**self.card["training"], "step": module.step, **selection}
        card = {**self.card, "training": training, **({"validation_due": True} if validation_due else {})}
        save_checkpoint(path, weights, card, global_step=module.step, **rest)
        self._saved_at = time.monotonic()
