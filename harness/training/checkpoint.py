"""The checkpoint format: Lightning's file, in plain containers and tensors, with a card that describes it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ..errors import UserError
from ..files import as_path, atomic_file, cannot_write, check_version

FORMAT_VERSION = 1
CARD = "segharness"


def load_checkpoint(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle fails in any number of ways
        raise UserError(f"{path} is damaged, or not a checkpoint of train.py. Restore it.") from error


def read_card(weights: str | None) -> dict[str, Any]:
    """What a checkpoint of ours says about itself. Empty for any other weights, which the model then judges."""
    path = as_path(weights or "")
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return {}
    try:
        card = torch.load(path, map_location="cpu", weights_only=True, mmap=True)[CARD]
    except Exception:
        return {}
    check_version(card.get("format_version") if isinstance(card, dict) else None, FORMAT_VERSION, path)
    return card


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own writer stages the file in the system's temporary folder, and then copies it over."""

    def save_checkpoint(self, checkpoint: Mapping[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_file(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:
                if isinstance(error.__context__, OSError):
                    raise cannot_write(Path(path), error.__context__) from error
                raise

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return load_checkpoint(Path(path))
