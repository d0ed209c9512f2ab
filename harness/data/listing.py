"""Finding files in users' folders."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import UserError, did_you_mean, format_list
from ..files import as_path
from ..log import warn
from .faults import report_fault
from .sample import File, Item

IMAGE_FOLDERS = ("images", "images_png", "image", "img_dir")
MASK_FOLDERS = ("masks", "masks_png", "mask", "labels", "ann_dir")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "@eaDir")


def _is_folder(entry: Path | os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except PermissionError as error:
        raise UserError(f"Cannot open {os.fspath(entry)}: {error.strerror}. Check its permissions.") from error
    except OSError:  # a link to itself, or a name too long
        return False


def existing_folder(path: str | Path, key: str) -> Path:
    """The folder that the setting `key` names. Raises `UserError` if there is none."""
    folder = as_path(path)
    if not _is_folder(folder):
        if os.path.exists(folder):  # noqa: PTH110 (never raises)
            raise UserError(f"{key}={path} is a file. Give a folder, and unpack an archive first.")
        siblings = [child.name for child in subfolders(folder.parent)] if _is_folder(folder.parent) else []
        raise UserError(f"{key}={path}: the folder does not exist.{did_you_mean(folder.name, siblings)}")
    return folder


def _children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if not is_clutter(entry.name)), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _children(folder) if os.path.isdir(entry)]  # noqa: PTH112 (never raises)


def files_in(folder: Path, extensions: Sequence[str]) -> list[Path]:
    """The files directly in a folder that have one of these extensions."""
    return [Path(entry.path) for entry in _children(folder) if entry.name.lower().endswith(tuple(extensions))]


def subfolder(folder: Path, *names: str) -> Path | None:
    """The child that has one of these names, in any letter case."""
    children = {child.name.casefold(): child for child in subfolders(folder)}
    return next((children[name.casefold()] for name in names if name.casefold() in children), None)


def find_root(folder: Path, is_root: Callable[[Path], object]) -> Path | None:
    """The folder itself, or the one child that fits when the root was given a level too high."""
    if is_root(folder):
        return folder
    matching = [child for child in subfolders(folder) if os.access(child, os.R_OK) and is_root(child)]
    if len(matching) > 1:
        raise UserError(f"{folder} holds several datasets: {format_list(matching)}. Point dataset.root at one.")
    return matching[0] if matching else None


def walk(folder: Path, extensions: Sequence[str], _ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files below a folder, through symbolic links but not around their loops."""
    if (resolved := folder.resolve()) in _ancestors:
        return
    for entry in _children(folder):
        if _is_folder(entry):
            yield from walk(Path(entry.path), extensions, _ancestors | {resolved})
        elif entry.name.lower().endswith(tuple(extensions)):
            yield Path(entry.path)
        elif entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
            warn("unpaired_files", f"{entry.path} is a broken link. If it led to a folder, those files are left out.")


def clean_id(text: str) -> str:
    """Make an id the same on every system: macOS decomposes accents, and Windows uses backslashes."""
    return unicodedata.normalize("NFC", text).replace("\\", "/")


def files_by_id(folder: Path, extensions: Sequence[str], suffix: str = "") -> dict[str, Path]:
    """Key files by their path in the folder, without the extension. A suffix selects files, and is cut."""
    files: dict[str, Path] = {}
    for path in walk(folder, extensions):
        stem = clean_id(path.relative_to(folder).with_suffix("").as_posix())
        if not stem.endswith(suffix):
            continue
        first = files.setdefault(stem.removesuffix(suffix), path)
        if first != path:
            report_fault(f"{first} and {path} differ only in their extension. Remove one of them.", "repeated_id")
    return files


def pair_files(images: Mapping[str, Path], truths: Mapping[str, Path]) -> list[Item]:
    """One item per id. A file without its partner is listed too, so that it cannot go unnoticed."""

    def source(files: Mapping[str, Path], key: str) -> File | None:
        return File(files[key]) if key in files else None

    return [Item(key, source(images, key), source(truths, key)) for key in {**images, **truths}]
