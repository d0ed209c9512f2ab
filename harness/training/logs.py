"""What the loggers and the report's curves are told, and what the curves say of a run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..log import warn
from ..schema import Results, TrainingCurves


def log_values(loggers: Sequence[Any], values: Mapping[str, float], step: int) -> None:
    """Undefined scores are left out."""
    defined = {name: value for name, value in values.items() if math.isfinite(value)}
    for logger in loggers:
        logger.log_metrics(defined, step)
        logger.save()


def log_config(loggers: Sequence[Any], config: Mapping[str, Any]) -> None:
    """The loggers' own keys are left out, since they may hold a token."""
    for logger in loggers:
        logger.log_hyperparams({key: value for key, value in config.items() if key != "logger"})


def log_final_scores(loggers: Sequence[Any], results: Results, further: Mapping[str, Results]) -> None:
    """The best checkpoint's scores, at the run's last step. Only a test split's are called `test/`."""
    split, training = results["protocol"]["split"], results["training"]
    by_prefix = {"test" if split == "test" else f"final_{split}": results}
    by_prefix |= {f"eval/{name}": scores for name, scores in further.items()}
    values: dict[str, float] = {}
    for prefix, scores in by_prefix.items():
        values |= {f"{prefix}/{key}": value for key, value in scores["metrics"].items() if value is not None}
        for name, class_scores in scores["per_class"].items():
            values |= {
                f"{prefix}/{key}/{name}": value for key, value in class_scores.items() if isinstance(value, float)
            }
    log_values(loggers, values, training.get("stopped_at", training["steps"]))
    for logger in loggers:
        logger.finalize("success")


def warn_of_divergence(curves: TrainingCurves) -> None:
    """A loss that is not finite ends a run. This is for one that blew up and stayed finite.

    The margins are wide, and have a floor, because the first step's loss is that of one batch and may be near 0.
    """
    first = curves["first_loss"]
    if first is None or not curves["train"]:
        return
    peak, last = max(curves["train"], key=lambda point: point["loss"]), curves["train"][-1]
    scale = max(abs(first), 0.5)
    if last["loss"] > first + 3 * scale or peak["loss"] > first + 20 * scale:
        ending = "" if peak is last else f", and ended at {last['loss']:.3g}"
        warn(
            "diverged",
            f"Training diverged: the loss rose from {first:.3g} at the first step to {peak['loss']:.3g} by step "
            f"{peak['step']:,}{ending}. Lower optimizer.lr, or set schedule.warmup or trainer.gradient_clip_val.",
        )
