"""What a reader has to say of a file that it could read.

Files are read in loader workers, whose warnings reach no result. So a remark travels with its sample into the
record, and the run warns once of each kind, with the total.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from ..errors import count, format_list
from ..schema import FileRemark, RunWarning

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_collected: ContextVar[list[FileRemark] | None] = ContextVar("remarks", default=None)


def remark(code: str, source: object, text: str, pixels: int = 0) -> None:
    """`text` continues "In FILE, ". It names no file, and `{pixels}` stands for their count, so that remarks add up."""
    entry: FileRemark = {"code": code, "file": str(source), "text": text, "pixels": pixels}
    # One sample may read a file twice.
    if (collected := _collected.get()) is not None and entry not in collected:
        collected.append(entry)


@contextmanager
def collect_remarks() -> Iterator[list[FileRemark]]:
    """Yield a list that gains each remark in this thread."""
    collected: list[FileRemark] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def passing_remarks_on(read: Callable[[Argument], Result]) -> Callable[[Argument], Result]:
    """`read` for other threads, whose remarks then reach the list that this thread collects."""
    outer = _collected.get()

    def read_and_pass_on(argument: Argument) -> Result:
        with collect_remarks() as remarks:
            result = read(argument)
        if outer is not None:
            outer.extend(remarks)
        return result

    return read_and_pass_on


def remark_warnings(remarks: Iterable[FileRemark]) -> list[RunWarning]:
    """One warning for each distinct text. The pixels of a scene's windows add up."""
    pixels_by_file: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for entry in remarks:
        pixels_by_file[entry["code"], entry["text"]][entry["file"]] += entry["pixels"]
    warnings = []
    for (code, text), pixels in pixels_by_file.items():
        files = format_list(pixels, 3) if len(pixels) == 1 else f"{len(pixels):,} files ({format_list(pixels, 3)})"
        total = count(sum(pixels.values()), "pixel")
        warnings.append(RunWarning(code, f"In {files}, {text.replace('{pixels}', total)}"))
    return warnings
