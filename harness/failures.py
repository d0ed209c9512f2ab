"""Messages for failures of the machine: a full disk, a missing permission, too little memory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import UserError

_RESUME = "A run keeps its finished work: add resume=true to continue."
_NO_SPACE = f"Free some space, or write elsewhere. {_RESUME}"
_NO_PERMISSION = "Check its permissions and those of the folders above it, or choose another path."
_FILE_AS_FOLDER = "A part of the path is a file, where the path needs a folder. Choose another path."
_TOO_MANY_FILES = f"Raise the limit (ulimit -n), or lower num_workers. {_RESUME}"
_REMEDIES = {
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EFBIG: f"Raise the limit on a file's size (ulimit -f), or write to another file system. {_RESUME}",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: "Choose a folder that can be written to.",
    errno.ENOENT: "Check the path.",
    errno.EEXIST: _FILE_AS_FOLDER,
    errno.ENOTDIR: _FILE_AS_FOLDER,
    errno.EISDIR: "Give a file's name.",
    errno.ELOOP: "Fix the link.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EMFILE: _TOO_MANY_FILES,
    errno.ENFILE: _TOO_MANY_FILES,
}
# torch raises a plain RuntimeError for all but CUDA's caching allocator.
_OUT_OF_MEMORY_PHRASES = ("DefaultCPUAllocator", "bad_alloc", "bad allocation", "out of memory")
_LESS_MEMORY = (
    "Lower num_workers or the batch size, use smaller images or fewer detections per image, or run with more memory."
)


def cause_and_remedy(error: OSError) -> str:
    remedy = _REMEDIES.get(error.errno or 0, f"Fix that, and run the command again. {_RESUME}")
    return f"{str(error.strerror or error).rstrip('.')}. {remedy}"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError):
        return type(error).__name__ == "OutOfMemoryError" or any(
            phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES
        )
    return isinstance(error, MemoryError)


@contextmanager
def explained_failures(activity: str, memory_advice: str = _LESS_MEMORY) -> Iterator[None]:
    """Turn operating system and out-of-memory errors into a `UserError`. `activity` completes "while ..."."""
    try:
        yield
    except (OSError, MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            detail = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UserError(f"Ran out of memory while {activity}. {memory_advice}\nCause: {detail}") from error
        if not isinstance(error, OSError):
            raise
        subject = f"Cannot use {error.filename}" if error.filename else f"Failed while {activity}"
        raise UserError(f"{subject}: {cause_and_remedy(error)}") from error
