"""Read a weights file without running any code in it, and say what a file is that cannot be read."""

from __future__ import annotations

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from .pickles import load_with_stand_ins

# A member by which the archive of a whole program is known, and how to call that kind.
_PROGRAMS = {"constants.pkl": "a TorchScript program", "archive_format": "a program of torch.export"}


def read_file(file: Path) -> Any:
    from safetensors.torch import load_file

    if not file.is_file():
        raise FileNotFoundError(f"The weights file {file} is missing. Copy or download it again.")
    start = first_bytes(file)
    try:
        if start[8:9] == b"{":  # A safetensors file, whatever its name: a length, then a JSON header.
            return load_file(file)
        if not (program := _kind_of_program(file)):
            return _load_pickle(file)
    except Exception as error:  # A damaged file fails in a different way at every offset.
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise
        raise ValueError(_explain(error, file, start)) from error
    raise ValueError(
        f"{file} is {program}, not a state dict, and loading it could run code. If you trust it, load it in a "
        "function of yours, and give model=module model.target=THAT_FUNCTION without model.weights."
    )


def first_bytes(file: Path) -> bytes:
    """The start of a file. Refuses the pointer that Git leaves in a large file's place."""
    with file.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
    return start


def describe_pickled(where: str | Path, name: str) -> str:
    return (
        f"{where} holds a pickled Python object ({name}), which could run code and is never "
        "loaded. Save the tensors alone, with torch.save(model.state_dict(), FILE)."
    )


def _load_pickle(file: Path) -> Any:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as refusal:
        if not _refused_global(refusal):
            raise
        try:
            return load_with_stand_ins(file)
        except Exception as error:
            if _refused_global(error) or isinstance(error, MemoryError) or "allocate memory" in str(error):
                raise
            raise refusal from error


def _refused_global(error: Exception) -> str | None:
    named = re.search(r"GLOBAL ([\w.]+)", str(error))
    return named[1] if named and isinstance(error, pickle.UnpicklingError) else None


def _kind_of_program(file: Path) -> str | None:
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2] for name in archive.namelist()}
    return next((kind for member, kind in _PROGRAMS.items() if member in members), None)


def _explain(error: Exception, file: Path, start: bytes) -> str:
    if name := _refused_global(error):
        return describe_pickled(file, name)
    if start.startswith(pickle.PROTO) and "not in the zipfile format" in str(error):
        return (
            f"{file} is a plain pickle, as PyTorch wrote before 1.6, which torch {torch.__version__} cannot load "
            "without the risk of running code. Load it with torch 2.14 or earlier, and save it again."
        )
    if file.suffix.lower() == ".onnx":
        return f"{file} is an ONNX model, not a state dict. Score it with model=onnx."
    return (
        f"{file} is truncated, damaged or not a weights file (safetensors or a PyTorch state dict). "
        "Copy or download it again."
    )
