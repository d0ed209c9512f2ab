"""Records on disk, one JSON object per line: in the journal while a run lasts, and in one file after it."""

import io
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from ..errors import UserError
from ..files import atomic_file, cannot_write, read_bytes
from ..garbage_collection import collector_paused
from ..log import note
from ..schema import Record


def encode_record(record: Record) -> bytes:
    """msgspec is several times as fast, but it writes NaN as null, text unescaped, and no subclass of float."""
    with suppress(TypeError, ValueError):
        line = msgspec.json.encode(record)
        if line.isascii() and b"null" not in line:
            return line + b"\n"
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _parse(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:  # It refuses NaN.
        return json.loads(line)


def _decode(line: bytes) -> Record | None:
    """None for a line that is not a whole record."""
    with suppress(ValueError, RecursionError):
        record = _parse(line)
        if isinstance(record, dict) and isinstance(record.get("id"), str):
            return cast(Record, record)
    return None


def write_records(path: Path, records: Iterable[Record]) -> None:
    with atomic_file(path) as file:
        file.writelines(map(encode_record, records))


@collector_paused()
def load_records(path: Path) -> list[Record]:
    records = []
    for number, line in enumerate(io.BytesIO(read_bytes(path)), start=1):
        if line.isspace():
            continue
        record = _decode(line)
        if record is None:
            raise UserError(f"{path} is damaged at line {number}. Restore it, or evaluate again.")
        records.append(record)
    return records


@collector_paused()
def read_journal(folder: Path) -> dict[str, Record]:
    """Every whole record of every earlier process. A truncated one is left out, and so scored again."""
    records = {}
    for path in sorted(folder.glob("*.jsonl")):
        for line in read_bytes(path).splitlines():
            if record := _decode(line):
                records[record["id"]] = record
            else:
                note(f"{path} ends in a record that was cut short. That sample is scored again.")
    return records


class Journal:
    """Appends the records of one process to its file."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self._file = path, file

    def records(self) -> list[Record]:
        """Those added so far, as a resumed run would read them, so that both score the same values."""
        return load_records(self.path)

    def add(self, record: Record | bytes) -> None:
        """A record, or what `encode_record` made of it."""
        line = record if isinstance(record, bytes) else encode_record(record)
        try:
            unwritten = memoryview(line)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise cannot_write(self.path, error) from error


@contextmanager
def open_journal(folder: Path, rank: int) -> Iterator[Journal]:
    """Each process gets a new file, so none appends to a truncated line or to another's."""
    path = folder / f"rank{rank}-{uuid.uuid4().hex[:8]}.jsonl"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("xb", buffering=0)
    except OSError as error:
        raise cannot_write(path, error) from error
    with file:
        yield Journal(path, file)
