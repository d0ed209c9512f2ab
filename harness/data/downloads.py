"""Fetching a published archive into the cache: resumed, checked, and unpacked safely."""

import errno
import hashlib
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tqdm import tqdm

from ..errors import UserError
from ..failures import cause_and_remedy
from ..files import as_path
from ..locks import try_lock
from ..log import note

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20
_LOCAL_COPY = "To use a local copy, add dataset.root=DIR."
_are_refused = ContextVar("downloads_are_refused", default=False)


@contextmanager
def downloads_refused() -> Iterator[None]:
    """Within the block, a dataset is read from its folder or from the cache, and no server is asked."""
    token = _are_refused.set(True)
    try:
        yield
    finally:
        _are_refused.reset(token)


def may_download() -> bool:
    return not _are_refused.get()


def cache_folder() -> Path:
    """Where downloads and features are kept between runs."""
    if chosen := os.environ.get("SEGHARNESS_CACHE"):
        return as_path(chosen)
    return as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "segharness"


def fetch_archive(url: str, md5: str, target: Path) -> Path:
    """Download a zip file and unpack it as the folder `target`, which appears only once it is complete."""
    archive = target.with_name(f"{target.name}.zip.part")
    waiting = False
    while not target.is_dir():
        if not may_download():
            raise UserError(f"{target} is not in the cache, and this command downloads nothing. {_LOCAL_COPY}")
        with try_lock(target.with_name(f".{target.name}.lock")) as held:
            if held and not target.is_dir():
                _download(url, archive)
                _check_md5(archive, md5, url)
                _unpack(archive, target)
                archive.unlink()
        if not held:
            if not waiting:
                note(f"Another run is downloading {target}. Waiting for it.")
            waiting = True
            time.sleep(1)
    return target


def _file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _download(url: str, archive: Path) -> None:
    """Download to `archive`, and retry for as long as each attempt adds bytes."""
    if not url.startswith(("https://", "http://")):
        raise UserError(f"{url} is not a web address. {_LOCAL_COPY}")
    while True:
        before = _file_size(archive)
        try:
            return _resume_download(url, archive)
        except (OSError, HTTPException, ValueError) as error:
            if _file_size(archive) <= before:
                kept = " Run the command again to resume the download." if _file_size(archive) else ""
                cause = str(getattr(error, "strerror", None) or error).rstrip(".")
                raise UserError(f"Could not download {url} to {archive}: {cause}.{kept}\n{_LOCAL_COPY}") from error


def _resume_download(url: str, archive: Path) -> None:
    start = _file_size(archive)
    headers = {"User-Agent": "segharness"}
    if start:
        headers["Range"] = f"bytes={start}-"
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if start and error.code == 416:  # Nothing is left to fetch.
            return
        raise
    with response:
        if response.status != 206:  # The server sends the whole file, and not the range.
            start = 0
        total = None if response.length is None else start + response.length
        name = archive.name.removesuffix(".part")
        with (
            archive.open("ab" if start else "wb") as file,
            tqdm(total=total, initial=start, desc=name, unit="B", unit_scale=True, mininterval=1) as bar,
        ):
            while chunk := response.read1(_CHUNK_BYTES):
                bar.update(file.write(chunk))
    if total is not None and _file_size(archive) < total:
        raise ConnectionError(f"the connection closed after {_file_size(archive):,} of {total:,} bytes")


def _check_md5(archive: Path, md5: str, url: str) -> None:
    with archive.open("rb") as file:
        actual = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if actual != md5:
        archive.unlink()
        raise UserError(
            f"The download of {url} has the MD5 {actual} instead of {md5}, so it was deleted. "
            f"Run the command again. {_LOCAL_COPY}"
        )


def _unpack(archive: Path, target: Path) -> None:
    temporary = target.with_name(f".{target.name}.unpacking")
    shutil.rmtree(temporary, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as zip_file:
            for member in zip_file.infolist():
                path = PurePosixPath(member.filename.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts:
                    raise UserError(
                        f"{archive} holds {member.filename!r}, whose path points outside the target folder. Delete it."
                    )
            needed = sum(member.file_size for member in zip_file.infolist())
            free = shutil.disk_usage(archive.parent).free
            if needed > free:
                raise OSError(errno.ENOSPC, f"it needs {needed:,} bytes, and {free:,} are free")
            temporary.mkdir()
            # zipfile writes a symbolic link as a plain file.
            zip_file.extractall(temporary)
        temporary.replace(target)
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        cause = cause_and_remedy(error) if isinstance(error, OSError) else f"{error}. Delete it."
        raise UserError(f"Cannot unpack {archive}: {cause} SEGHARNESS_CACHE chooses another folder.") from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
