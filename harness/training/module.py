"""The LightningModule that trains.

To Lightning, an epoch is one round: the steps from one validation to the next. So the last step is always
validated, and a resumed run is a new fit over the rounds that remain.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from ..data.sample import Sample
from ..engine.module import predict_within_memory, to_device
from ..engine.plan import Evaluation, needs_of
from ..errors import NotFinite, UserError
from ..inference.predictor import Predictor
from ..tasks.objective import Objective
from .adapt import merged
from .budget import Budget
from .optimizers import build_optimizer, rate_factor
from .settings import Recipe

_DROPOUT_STREAM = 2
"""Keeps these random numbers apart from those of the data, which come from the same seed."""


class TrainingModule(LightningModule):
    """`loader` makes the DataLoader for a range of steps. `resumed` is the content of last.ckpt, if there is one."""

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        recipe: Recipe,
        budget: Budget,
        validation: Evaluation,
        loader: Callable[[range], Any],
        resumed: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.objective, self.recipe, self.budget = model, objective, recipe, budget
        self.validation, self._loader, self._resumed = validation, loader, resumed
        self.first_step: int = resumed["global_step"] if resumed else 0
        self.rounds = budget.rounds(self.first_step)
        self._predictor: list[Predictor] = []  # in a list, so that it does not become a submodule
        if resumed:
            weights = {key.removeprefix("model."): value for key, value in resumed["state_dict"].items()}
            model.load_state_dict(resumed.get("unmerged_state_dict") or weights)

    @property
    def step(self) -> int:
        """The optimiser steps taken, in this fit and before it."""
        return self.first_step + self.global_step

    def finished_model(self) -> nn.Module:
        """The model as a checkpoint holds it, with any LoRA adapters merged in."""
        return merged(self.model) if self.recipe.lora.rank else self.model

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.model, self.recipe.optimizer)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_factor(self.recipe.schedule, self.budget.steps, step)
        )
        if self._resumed:
            optimizer.load_state_dict(self._resumed["optimizer_states"][0])
            schedule.load_state_dict(self._resumed["lr_schedulers"][0])
            self.trainer.precision_plugin.load_state_dict(self._resumed["precision"])
            self._resumed = None
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def resume_state(self) -> dict[str, Any]:
        """What last.ckpt holds beside the weights, for `resumed`."""
        trainer = self.trainer
        state: dict[str, Any] = {
            "optimizer_states": [trainer.optimizers[0].state_dict()],
            "lr_schedulers": [trainer.lr_scheduler_configs[0].scheduler.state_dict()],
            "precision": trainer.precision_plugin.state_dict(),
        }
        if self.recipe.lora.rank:
            state["unmerged_state_dict"] = self.model.state_dict()
        return state

    def train_dataloader(self) -> Any:
        return self._loader(self.rounds[self.current_epoch])

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return to_device(batch, device)

    def training_step(self, batch: Sequence[Sample], batch_idx: int) -> Tensor:
        # Seeding by the position in the run makes dropout the same whether or not the run was interrupted.
        batch_in_step = batch_idx % self.budget.batching.accumulation
        entropy = [self.recipe.seed, _DROPOUT_STREAM, self.step, batch_in_step, self.global_rank]
        torch.manual_seed(int(np.random.default_rng(entropy).integers(2**62)))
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
