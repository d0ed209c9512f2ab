"""Silencing Lightning's irrelevant messages, and explaining the failures that come out of its loops."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import UserError

_IRRELEVANT_WARNINGS = (
    "does not have many workers",
    "GPU available but not used",
    "LeafSpec",
    "`srun` command is available",
    "in eval mode at the start of training",
)
_DEAD_WORKER_SIGNS = ("DataLoader worker (pid", "shared memory", "(shm)")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Drop Lightning's banners, tips and advice that does not apply, but keep its real warnings."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f".*({'|'.join(_IRRELEVANT_WARNINGS)})")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def explained_loop_failures() -> Iterator[None]:
    """Turn a dead loader worker or a non-deterministic operator into a UserError.

    Lightning answers Ctrl-C with SystemExit, which becomes KeyboardInterrupt again.
    """
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, sigint_handler)
        raise KeyboardInterrupt from None
    except RuntimeError as error:
        message = str(error)
        if " does not have a deterministic implementation" in message:
            operator = message.partition(" does not have")[0]
            raise UserError(
                f"trainer.deterministic=true cannot be met: this job needs {operator}, which torch has in no "
                "deterministic form on this device. Use trainer.deterministic=warn, which keeps every other "
                "operation deterministic, or false."
            ) from error
        if any(sign in message for sign in _DEAD_WORKER_SIGNS):
            last_line = message.strip().splitlines()[-1].strip()
            raise UserError(
                f"A DataLoader worker died: {last_line}\nIt may have run out of memory or of shared memory. Try "
                "num_workers=0, or give more shared memory (Docker: --shm-size), with resume=true."
            ) from error
        raise
