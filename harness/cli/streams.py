"""Standard output and error that cannot end a run."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from ..errors import UserError

# Windows reports a closed pipe as EINVAL, and a terminal that has hung up gives EIO.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL, errno.EIO)


class _Tolerant:
    """Escapes what the stream's encoding lacks, and drops all text from the first write that fails."""

    def __init__(self, stream: TextIO | None) -> None:
        # Python gives None for a stream that was closed at the start.
        self._stream = io.StringIO() if stream is None else stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._dropping_on_failure():
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
        return len(text)

    def flush(self) -> None:
        with self._dropping_on_failure():
            self._stream.flush()

    @contextmanager
    def _dropping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
            # Python flushes the stream again as it exits, and would turn a failure there into status 120.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """Let the work go on whatever becomes of the printing. Output lost to a full disk is an error at the end."""
    out: Any = _Tolerant(sys.stdout)
    err: Any = _Tolerant(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
            err.flush()
    if out.failure and out.failure.errno not in _READER_GONE:
        raise UserError(
            f"Cannot write to standard output: {out.failure.strerror}. The command's files are written; "
            "send its output elsewhere to see it."
        )
