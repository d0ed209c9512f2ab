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

import msgspec
import numpy as np

from .errors import UserError
from .failures import cause_and_remedy
from .limits import check_limit
from .log import silenced

_EMPTY_TEXTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TEXT_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "windows-1252")
_OFFICE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SCANNED_BYTES = 2**17
"""A part of a file that fits the processor's cache, with the arrays made from it."""
_compact_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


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
    if value is None or type(value) in (int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if set(map(type, value)) == {int}:
            return list(value)
        return [to_json_types(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return to_json_types(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path | bytes) else value


def _indented_json(value: Any, newline: str) -> str:
    """As `indent=2` writes it, but a list of numbers, such as a row of a confusion matrix, stays on one line."""
    inner = newline + "  "
    if isinstance(value, dict) and value:
        lines = [f"{_compact_json(key)}: {_indented_json(item, inner)}" for key, item in value.items()]
        return "{" + inner + f",{inner}".join(lines) + newline + "}"
    if isinstance(value, list) and not set(map(type, value)) <= {int, float, type(None)}:
        return "[" + inner + f",{inner}".join([_indented_json(item, inner) for item in value]) + newline + "]"
    return _compact_json(value)


def write_json(path: Path, value: Any) -> None:
    write_text(path, _indented_json(to_json_types(value), "\n") + "\n")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _cannot_read(path, error) from error


def _cannot_read(path: Path, error: OSError) -> UserError:
    with suppress(OSError):
        if path.is_symlink() and not path.exists():
            return UserError(f"{path} is a broken link to {path.readlink()}. Restore that file, or fix the link.")
    return UserError(f"Cannot read {path}: {cause_and_remedy(error)}")


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    return _decode_text(_read_text_bytes(path), path)


def _read_text_bytes(path: Path) -> bytes:
    with suppress(OSError):
        check_limit("text_bytes", path.stat().st_size, path)
    return read_bytes(path)


def _decode_text(data: bytes, path: Path) -> str:
    if data in _EMPTY_TEXTS:
        return ""
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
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


def _json_depth(utf8: bytes) -> int:
    """How deeply the brackets outside strings are nested, found without parsing."""
    codes = np.frombuffer(utf8, np.uint8)
    depth = deepest = 0
    in_string = False
    for start in range(0, len(codes), _SCANNED_BYTES):
        part = codes[start : start + _SCANNED_BYTES]
        folded = part | 32  # Square brackets become curly ones.
        positions = np.flatnonzero((part == ord('"')) | (folded == ord("{")) | (folded == ord("}")))
        marks = folded.take(positions)
        is_quote = marks == ord('"')
        if (is_quote & (codes.take(positions + (start - 1), mode="clip") == ord("\\"))).any():
            return _json_depth(utf8.replace(b"\\\\", b"").replace(b'\\"', b"").replace(b"\\", b""))
        brackets = marks[(np.logical_xor.accumulate(is_quote) == in_string) & ~is_quote]
        depths = depth + np.where(brackets == ord("{"), 1, -1).cumsum()
        in_string ^= np.count_nonzero(is_quote) % 2 == 1
        if len(depths):
            depth, deepest = int(depths[-1]), max(deepest, int(depths.max()))
    return deepest


def read_json(path: Path, shape: Any = Any) -> Any:
    """Strict JSON in UTF-8 that fits the msgspec type `shape` is read as that. Any other gives lists and dicts."""
    data = _read_text_bytes(path)
    try:
        if not data.isascii():
            data.decode()  # msgspec does not check the text that `shape` makes it skip.
        content = msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return _parse_any_json(_decode_text(data, path), path)
    check_limit("json_depth", _json_depth(data), path)
    return content


def _parse_any_json(text: str, path: Path) -> Any:
    """The standard library is slower, but takes NaN, as Python writes it, and says where a fault lies."""
    if not text or text.isspace():
        raise UserError(f"{path} is empty, so it is not valid JSON. Write or copy it again.")
    check_limit("json_depth", _json_depth(text.encode()), path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 40, 0) : error.pos + 20]
        raise UserError(
            f"{path} is not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}, "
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
