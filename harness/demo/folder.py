"""Writes a generated dataset whole or not at all, and never over somebody's files."""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import UserError, require_whole

NOTICE_FILE = "GENERATED.txt"
NOTICE = "This data is generated, and scores on it say nothing about real data."


def write_generated(root: str | Path, fill: Callable[[Path], None]) -> Path:
    """Let `fill` write a new folder, which then becomes `root`. A root generated earlier is kept as it is."""
    root = Path(root).expanduser()
    if (root / NOTICE_FILE).is_file():
        return root
    try:
        if root.exists() and (not root.is_dir() or any(root.iterdir())):
            raise UserError(
                f"{root} already exists and is not a generated dataset (it has no {NOTICE_FILE}). "
                "Choose a new or empty folder."
            )
        _fill_and_rename(root.resolve(), fill)
    except OSError as error:
        if not (root / NOTICE_FILE).is_file():  # if it is there, another process finished first
            raise UserError(f"Cannot write {root}: {error}. Choose another folder.") from error
    return root


def _fill_and_rename(root: Path, fill: Callable[[Path], None]) -> None:
    draft = root.with_name(f".{root.name}.{uuid.uuid4().hex[:8]}.partial")
    draft.mkdir(parents=True)
    try:
        fill(draft)
        (draft / NOTICE_FILE).write_text(NOTICE + "\n", encoding="utf-8")
        if root == Path.cwd():  # replacing it would strand the user's shell in a deleted folder
            # The notice moves last, since it marks the dataset as complete.
            for path in sorted(draft.iterdir(), key=lambda path: path.name == NOTICE_FILE):
                path.rename(root / path.name)
        else:
            if root.is_dir():
                root.rmdir()
            draft.rename(root)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def save_png(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def require_at_least(minimum: int, **arguments: int | tuple[int, ...]) -> None:
    """Check arguments that are each a whole number, or a tuple of them."""
    for name, value in arguments.items():
        for number in np.ravel(value).tolist():
            require_whole(name, number, minimum)
