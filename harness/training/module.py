"""The LightningModule that trains.

To Lightning, an epoch is one round: the steps from one validation to the next. So the last step is always
validated, and a resumed run is a new fit over the rounds that remain, with Lightning's counters set forward.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..data.sample import Sample
from ..engine.module import predict_within_memory, to_device
from ..engine.plan import Evaluation, needs_of
from ..errors import NotFinite, UserError
from ..inference.predictor import Predictor
from ..schema import TrainingCurves
from ..tasks.objective import Objective
from .adapt import merged
from .averaging import MovingAverage
from .budget import Budget
from .checkpoint import METADATA_KEY, storable
from .optimizers import build_optimizer, build_schedule
from .progress import finish_epoch
from .rounds import Round, Rounds
from .selection import ValidationScores
from .settings import Recipe

_DROPOUT_STREAM = 2
"""Keeps these random numbers apart from those of the data, which come from the same seed."""


class TrainingModule(LightningModule):
    """`resumed` is the content of last.ckpt, if there is one."""

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        recipe: Recipe,
        budget: Budget,
        validation: Evaluation,
        rounds: Rounds,
        callbacks: Mapping[str, Callback],
        resumed: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.objective, self.recipe, self.budget = model, objective, recipe, budget
        self.validation, self._rounds, self._callbacks = validation, rounds, callbacks
        self._resumed = resumed = resumed or {}
        self.first_step: int = resumed.get("global_step", 0)
        metadata = resumed.get(METADATA_KEY, {})
        self.validation_due: bool = metadata.get("validation_due", False)
        """Whether an earlier run stopped between a round's last step and the end of its validation."""
        self._was_stopped = "stopped_at" in metadata.get("training", {})
        self.curves: TrainingCurves = resumed.get("curves", TrainingCurves(first_loss=None, train=[], val=[]))
        self.average = MovingAverage(model, recipe.ema.decay) if recipe.ema.decay is not None else None
        self._shown: dict[str, float] = {}
        self._predictor: list[Predictor] = []  # in a list, so that it does not become a submodule
        if resumed:
            weights = {key.removeprefix("model."): value for key, value in resumed["state_dict"].items()}
            model.load_state_dict(resumed.get("unmerged_state_dict") or weights)
            objective.load_state_dict(resumed.get("loss", {}))
            objective.observed = resumed.get("observed", {})

    @property
    def step(self) -> int:
        """The optimiser steps taken, in this fit and before it."""
        return self.global_step

    def finished_model(self) -> nn.Module:
        """The model as it is validated and saved: the moving average if there is one, with any LoRA merged in."""
        model = self.model if self.average is None else self.average.averaged_model()
        return merged(model) if self.recipe.lora.rank else model

    def setup(self, stage: str) -> None:
        """As in Lightning, a callback gets its state after its own `setup`."""
        self.load_callback_states(self._resumed.get("callbacks", {}))

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.model, self.recipe.optimizer, self.objective.parameters())
        self._schedule = build_schedule(optimizer, self.recipe.schedule, self.budget.steps)
        if self._resumed:
            optimizer.load_state_dict(self._resumed["optimizer_states"][0])
            self._schedule.load_state_dict(self._resumed["lr_schedulers"][0])
            self.trainer.precision_plugin.load_state_dict(self._resumed["precision"])
        if isinstance(self._schedule, ReduceLROnPlateau):
            return optimizer  # `take_validation` steps it, before last.ckpt is written
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": self._schedule, "interval": "step"}}

    def on_fit_start(self) -> None:
        self.callback_states()  # One that cannot be saved is refused now, and not after the first round.

    def on_train_start(self) -> None:
        if self.average is not None:
            self.average.load(self._resumed.get("ema_state_dict", {}))
        self.show_to_callbacks(self._resumed.get("callback_metrics", {}))
        self._resumed = {}
        if self.validation_due:
            self.trainer.should_stop = self._was_stopped
            finish_epoch(self.trainer)

    def callback_states(self) -> dict[str, Any]:
        return {name: storable(each.state_dict(), f"callbacks.{name}") for name, each in self._callbacks.items()}

    def load_callback_states(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            if state:
                self._callbacks[name].load_state_dict(state)

    def resume_state(self) -> dict[str, Any]:
        """What last.ckpt holds beside the weights, for `resumed`."""
        state: dict[str, Any] = {
            "optimizer_states": [storable(self.trainer.optimizers[0].state_dict(), "optimizer")],
            "lr_schedulers": [storable(self._schedule.state_dict(), "schedule")],
            "precision": self.trainer.precision_plugin.state_dict(),
            "loss": storable(self.objective.state_dict(), "loss"),
            "observed": self.objective.observed,
            "callbacks": self.callback_states(),
            "callback_metrics": self._shown,
            "curves": self.curves,
        }
        if self.recipe.lora.rank or self.average is not None:
            state["unmerged_state_dict"] = self.model.state_dict()
        if self.average is not None:
            state["ema_state_dict"] = self.average.state
        return state

    def show_to_callbacks(self, values: Mapping[str, float]) -> None:
        """Every rank has the same values, so that all take the same decisions."""
        self._shown |= values
        tensors = {name: torch.tensor(value, dtype=torch.float64, device="cpu") for name, value in values.items()}
        self.trainer.callback_metrics.update(tensors)

    def take_validation(self, validated: ValidationScores) -> None:
        self.curves["val"].append({"step": self.step, "score": validated.score})
        self.show_to_callbacks(validated.by_logged_name())
        if isinstance(self._schedule, ReduceLROnPlateau) and validated.score is not None:
            self._schedule.step(validated.score)

    def train_dataloader(self) -> Round:
        # When only a validation is left, Lightning still wants a loader, from which it takes no step.
        rounds = self.budget.rounds(self.step) or self.budget.rounds(self.budget.steps - 1)
        return Round(self._rounds, rounds[0])

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        if self.average is not None:
            self.average.update()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return to_device(batch, device)

    def training_step(self, batch: Sequence[Sample], batch_idx: int) -> Tensor:
        # Seeding by the position in the run makes dropout the same whether or not the run was interrupted.
        batch_in_step = batch_idx % self.budget.batching.accumulation
        entropy = [self.recipe.seed, _DROPOUT_STREAM, self.step, batch_in_step, self.global_rank]
        seed = int(np.random.default_rng(entropy).integers(2**62))
        torch.manual_seed(seed)
        if self.recipe.loss.part or self._callbacks:
            random.seed(seed)
            np.random.seed(seed % 2**32)
        try:
            return self.objective(self.model, batch)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError("This model's batch norm cannot train on single images. Use batch_size=2.") from error

    def validation_step(self, batch: list[Sample], batch_idx: int) -> Any:
        if batch_idx == 0:
            # Not in an earlier hook: DDP gives every rank the same batch-norm statistics just before this call.
            validation = self.validation
            model = replace(validation.model, module=self.finished_model())
            predictor = validation.task.predictor(model, validation.options.inference, needs_of(validation.metrics))
            predictor.batch_size = validation.predictor.batch_size
            self._predictor = [predictor]
        try:
            return predict_within_memory(self._predictor[0], batch, shrink=True)
        except UserError as error:
            advice = " Lower optimizer.lr if training has diverged." if isinstance(error, NotFinite) else ""
            raise UserError(f"Validation failed at step {self.step}. {error}{advice}") from error

    def on_validation_end(self) -> None:
        self.validation.predictor.batch_size = self._predictor.pop().batch_size
