"""The checkpoint format: plain containers and tensors, with metadata that describes the model and its training."""

import io
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import UserError
from ..failures import is_out_of_memory
from ..files import as_path, atomic_file, check_version, to_json_types
from ..schema import CheckpointMetadata

FORMAT_VERSION = 1
METADATA_KEY = "segharness"


def load_checkpoint(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle fails in any number of ways
        if isinstance(error, PermissionError) or is_out_of_memory(error):
            raise
        raise UserError(f"{path} is damaged, or not a checkpoint of segharness train. Restore it.") from error


def read_metadata(weights: str | None) -> CheckpointMetadata:
    """What a checkpoint of ours says about itself. Empty for any other weights, which the model then judges."""
    path = as_path(weights or "")
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return {}
    try:
        metadata = torch.load(path, map_location="cpu", weights_only=True, mmap=True)[METADATA_KEY]
    except Exception:
        return {}
    check_version(metadata.get("format_version") if isinstance(metadata, dict) else None, FORMAT_VERSION, path)
    return metadata


def storable(state: Any, key: str) -> Any:
    """A part's state with plain numbers for numpy's. Refuses whatever `load_checkpoint` would not read back."""
    if isinstance(state, np.generic):
        return state.item()
    if type(state) in (dict, OrderedDict):
        return {storable(name, key): storable(value, key) for name, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(storable(value, key) for value in state)
    if type(state) in (type(None), bool, int, float, str, torch.Tensor):
        return state
    try:
        torch.save(state, buffer := io.BytesIO())
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except Exception as error:  # pickling fails in any number of ways
        raise UserError(
            f"The state of {key} holds a {type(state).__name__}, which cannot be saved safely (it would need pickle). "
            "Let its state_dict return tensors, numbers, text, lists and dicts."
        ) from error
    return state


def record_early_stop(path: Path, step: int) -> None:
    """The best checkpoint was written before anyone knew where training would end."""
    checkpoint = load_checkpoint(path)
    metadata = checkpoint[METADATA_KEY]
    metadata["training"]["stopped_at"] = step
    weights = {key.removeprefix("model."): tensor for key, tensor in checkpoint["state_dict"].items()}
    save_checkpoint(path, weights, metadata, global_step=checkpoint["global_step"])


def save_checkpoint(path: Path, weights: Mapping[str, Any], metadata: CheckpointMetadata, **rest: Any) -> None:
    """The keys of the weights get Lightning's prefix, so that other tools read the file as one of its own."""
    state = {f"model.{key}": tensor.detach().cpu() for key, tensor in weights.items()}
    checkpoint = {
        "state_dict": state,
        METADATA_KEY: to_json_types({"format_version": FORMAT_VERSION, **metadata}),
        **rest,
    }
    with atomic_file(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch reports a failed write only when it cannot close the archive.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise error from None
