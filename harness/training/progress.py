"""Putting Lightning's loops where an earlier fit left off. It has no public way to, short of its own checkpoints."""

from lightning.pytorch import Trainer


def start_at(trainer: Trainer, step: int, epoch: int) -> None:
    """Callbacks and loggers then see the `global_step` and `current_epoch` of an uninterrupted run."""
    epoch_loop = trainer.fit_loop.epoch_loop
    epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    epoch_loop._batches_that_stepped = step
    counts = dict.fromkeys(["ready", "started", "processed", "completed"], epoch)
    trainer.fit_loop.epoch_progress.load_state_dict({"total": counts, "current": counts})


def finish_epoch(trainer: Trainer) -> None:
    """Validate, and end the epoch. Lightning's sanity check would not do, since callbacks skip it."""
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.training = True
    trainer.fit_loop.on_advance_end()
