"""Building a user's Lightning callbacks, and explaining those that cannot work here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping

from ..errors import UserError, did_you_mean, format_list
from ..parts import Part
from .selection import ValidationScores

_AVERAGING = "its average would not be the weights that are saved. Use ema.decay"
_FINDING = "it would change a run whose steps are already planned. Sweep the key with -m"
# By name, since not every supported Lightning has them all.
_UNSUPPORTED = {
    "Checkpoint": "segharness writes best.ckpt and last.ckpt itself. Use select_by and checkpoint_minutes",
    "GradientAccumulationScheduler": "the global batch is fixed. Use global_batch_size",
    "StochasticWeightAveraging": _AVERAGING,
    "WeightAveraging": _AVERAGING,
    "BatchSizeFinder": _FINDING,
    "LearningRateFinder": _FINDING,
}


def with_monitor(part: Part, scores: ValidationScores) -> Part:
    """EarlyStopping watches `select_by` unless told otherwise. Its own default mode would stop a rising mIoU."""
    if not (isinstance(part.target, type) and issubclass(part.target, EarlyStopping)) or "_args_" in part.arguments:
        return part
    part = part.offered(monitor=f"val/{scores.select_by}")
    mode = scores.modes.get(str(part.arguments.get("monitor")))
    return part.offered(mode=mode) if mode else part


def build_callbacks(parts: Mapping[str, Part], scores: ValidationScores) -> dict[str, Callback]:
    """`scores` is from a trial validation, and tells which names can be monitored."""
    with explained_callback_failures():
        callbacks = {name: _checked(part.build(), part) for name, part in parts.items()}
    # A user's own callback may log further names.
    if all(type(callback).__module__.startswith("lightning.") for callback in callbacks.values()):
        names = [*scores.by_logged_name(), "train/loss"]
        for name, callback in callbacks.items():
            if isinstance(callback, EarlyStopping) and callback.monitor not in names:
                raise UserError(
                    f"callbacks.{name}.monitor={callback.monitor} is not logged."
                    f"{did_you_mean(callback.monitor, names)} Choose from: train/loss, {format_list(names[:-1], 12)}."
                )
    return callbacks


def _checked(callback: object, part: Part) -> Callback:
    subject = f"{part.key}._target_={part.name}"
    if not isinstance(callback, Callback):
        raise UserError(
            f"{subject} is not a callback. Derive it from lightning.pytorch.Callback, not pytorch_lightning's."
        )
    for base in type(callback).__mro__:
        if base.__module__.startswith("lightning.") and base.__name__ in _UNSUPPORTED:
            raise UserError(f"{subject} cannot be used: {_UNSUPPORTED[base.__name__]}.")
    return callback


@contextmanager
def explained_callback_failures() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        if not isinstance(error, MisconfigurationException) and "Early stopping conditioned on" not in str(error):
            raise
        raise UserError(f"{str(error).rstrip('.')}. Check the keys of callbacks and logger.") from error
