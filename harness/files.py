"""Atomic writes, digests, and the reading of text and JSON however it was saved."""

import codecs
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import UserError
from .failures import cause_and_remedy
from .limits import check_limit
from .log import silenced

_EMPTY_TEXTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TEXT_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "windows-1252")
_OFFICE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def as_path(path: str | os.PathLike[str] | int) -> Path:
    """The path for a setting. YAML reads a folder named 2024 as a number, and shells leave `key=~/x` unexpanded."""
    return Path(os.path.expanduser(str(path)))  # noqa: PTH111 (Path's own raises for a name like ~old)


def natural_key(text: str) -> tuple[list[tuple[str, int]], str]:
    """Sort `site2` before `site10`."""
    return [(word, int(digits or -1)) for word, digits in re.findall(r"(\D*)(\d{0,18})", text)], text


def cannot_write(path: Path, error: OSError) -> UserError:
    return UserError(f"Cannot write {path}: {cause_and_remedy(error)}")


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `path` only once it is whole and on disk."""
    try:
        if path.is_dir():
            raise UserError(f"Cannot write {path}: it is a folder. Give a file name.")
        temporary = path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def to_json_types(value: Any) -> Any:
    """Convert a value to types that strict JSON can hold. NaN and infinity become None."""
    if isinstance(value, dict):
        return {str(key): to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_types(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return to_json_types(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path | bytes) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(to_json_types(value), indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _cannot_read(path, error) from error


def _cannot_read(path: Path, error: OSError) -> UserError:
    with suppress(OSError):
        if path.is_symlink() and not path.exists():
            return UserError(f"{path} is a broken link to {path.readlink()}. Restore that file, or mend the link.")
    return UserError(f"Cannot read {path}: {cause_and_remedy(error)}")


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    with suppress(OSError):
        check_limit("text_bytes", path.stat().st_size, path)
    data = read_bytes(path)
    if data in _EMPTY_TEXTS:
        return ""
    from bs4 import UnicodeDammit

    # It tries a byte-order mark and then these in order. A statistical guess misreads short UTF-8, such as "°C".
    with silenced("bs4.dammit"):
        decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in _TEXT_ENCODINGS or decoded.contains_replacement_characters or "\0" in text:
        if data.startswith(_OFFICE_SIGNATURES):
            raise UserError(
                f"{path} is a workbook or an archive, such as Excel's .xlsx, and not text. "
                "Save the sheet as CSV, or unpack the archive."
            )
        raise UserError(f"{path} is not a text file in a known encoding. Save it as UTF-8.")
    return text


def _json_depth(text: str) -> int:
    """How deeply the brackets outside strings are nested, found without parsing."""
    without_escapes = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    irrelevant = bytes(set(range(256)) - set(b'"[]{}'))
    marks = np.frombuffer(without_escapes.translate(None, irrelevant), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    is_opening = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.where(is_opening, 1, -1).cumsum().max(initial=0))


def read_json(path: Path) -> Any:
    text = read_text(path)
    if not text or text.isspace():
        raise UserError(f"{path} is empty, so it is not valid JSON. Write or copy it again.")
    check_limit("json_depth", _json_depth(text), path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 40, 0) : error.pos + 20]
        raise UserError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}, "
            f"near {near!r}. If the file was cut short, write or copy it again."
        ) from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Write it again.") from error


def digest(*parts: bytes | memoryview | str) -> str:
    """The first 128 bits of a SHA-256, in hex. Each part is prefixed with its length, so the boundaries count."""
    hasher = hashlib.sha256()
    for part in parts:
        view = memoryview(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
        hasher.update(view.nbytes.to_bytes(8, "little"))
        hasher.update(view)
    return hasher.hexdigest()[:32]


def check_version(version: object, newest: int, source: object) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(version, int):
        raise UserError(f"{source} has no format_version, so segharness did not write it. Check the path.")
    if version > newest:
        raise UserError(
            f"{source} has format version {version}, and this segharness reads up to {newest}. Upgrade segharness."
        )
