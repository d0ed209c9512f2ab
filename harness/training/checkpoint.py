"""The checkpoint format: plain containers and tensors, with a card that describes the model and its training."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError
from ..failures import is_out_of_memory
from ..files import as_path, atomic_file, check_version, plain

FORMAT_VERSION = 1
CARD = "segharness"


def load_checkpoint(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle fails in any number of ways
        if isinstance(error, PermissionError) or is_out_of_memory(error):
            raise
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


def save_checkpoint(path: Path, weights: Mapping[str, Any], card: Mapping[str, Any], **rest: Any) -> None:
    """The keys of the weights get Lightning's prefix, so that other tools read the file as one of its own."""
    state = {f"model.{key}": tensor.detach().cpu() for key, tensor in weights.items()}
    with atomic_file(path) as file:
        try:
            torch.save({"state_dict": state, CARD: plain({"format_version": FORMAT_VERSION, **card}), **rest}, file)
        except RuntimeError as error:
            # torch reports a failed write only when it cannot close the archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
