"""Putting off SIGTERM until training has written a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..engine.runtime import Runtime
from ..errors import UserError


class Preempted(Exception):
    """Leaves Lightning's loop, once the checkpoint is written."""


class Preemption:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.signalled = False
        """Whether this rank knows of a SIGTERM."""

    def agreed(self) -> bool:
        """Every rank asks at the same point, so that all stop after one step, whenever the signal reached each."""
        if agreed := self.runtime.on_any(self.signalled):
            self.signalled = True
        return agreed

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A SIGTERM within the block goes to the earlier handler when the block ends."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        try:
            yield
        except Exception as error:
            # The signal may have ended another rank first. A checkpoint that could not be written is still news.
            if not self.signalled or isinstance(error, UserError | OSError):
                raise
        finally:
            signal.signal(signal.SIGTERM, earlier)
        if self.signalled:
            signal.raise_signal(signal.SIGTERM)
            # The handler only took note, as submitit's does. Half-trained weights must not be scored.
            raise SystemExit(128 + signal.SIGTERM)
