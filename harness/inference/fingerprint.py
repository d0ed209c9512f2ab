"""A model's fingerprint: what must be equal for two models to give the same predictions.

Resuming, the feature cache and a result's provenance all use it.
"""

import ast
import hashlib
import inspect
import json
import os
import re
import sysconfig
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..files import as_path, digest, read_bytes, to_json_types

_CONFIG_FILES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".py")
_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
# Entries of a transformers config that say where and when it was loaded.
_NOT_ARCHITECTURE = ("_name_or_path", "transformers_version", "_commit_hash")


@dataclass(frozen=True)
class Fingerprint:
    weights: str
    """A digest of the tensors, whatever file they came from."""
    architecture: str
    """A digest of the layers and their configs."""
    arguments: dict[str, Any]
    """The constructor's arguments. A file that the model is built from stands here by its content."""
    code: str | None
    """A digest of the user's own source files, without their comments. None for a model of an installed package."""

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def digest(self) -> str:
        return digest(json.dumps(self.describe(), sort_keys=True))

    @property
    def has_weights(self) -> bool:
        return self.weights != digest()


def fingerprint(module: Any, arguments: Mapping[str, Any]) -> Fingerprint:
    weights, code = weights_digest(module), _code_digest(module)
    if hasattr(module, "spec"):
        # Such a model describes itself, so the arguments that led to it add nothing.
        return Fingerprint(weights, digest(_as_json(module.spec())), {}, code)
    has_weights = weights != digest()
    described = {
        key: _describe_argument(key, value, has_weights) for key, value in to_json_types(dict(arguments)).items()
    }
    return Fingerprint(weights, _architecture_digest(module), described, code)


def weights_digest(module: nn.Module) -> str:
    tensor_digests = []
    for name, tensor in sorted(module.state_dict().items()):
        if isinstance(tensor, torch.Tensor):
            content = tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            tensor_digests.append(digest(name, str(tuple(tensor.shape)), content.data))
    return digest(*tensor_digests)


def _as_json(value: Any) -> str:
    return json.dumps(
        to_json_types(value), sort_keys=True, default=lambda unserialisable: type(unserialisable).__name__
    )


def _architecture_digest(module: nn.Module) -> str:
    descriptions = [re.sub(r" at 0x[0-9a-fA-F]+", "", repr(module))]
    for layer in module.modules():
        config = vars(layer).get("config")
        if config is not None and hasattr(config, "to_dict"):
            architecture = {key: value for key, value in config.to_dict().items() if key not in _NOT_ARCHITECTURE}
            descriptions.append(_as_json(architecture))
    return digest(*dict.fromkeys(descriptions))  # Layers that share a config count it once.


def _describe_argument(key: str, value: Any, has_weights: bool) -> Any:
    """A constructor's argument, with each path to a file that affects the model replaced by the file's digest.

    For a model with tensors those are its config files. For one without, any file may hold the model.
    """
    if isinstance(value, dict):
        return {name: _describe_argument(name, inner, has_weights) for name, inner in value.items()}
    if isinstance(value, list):
        return [_describe_argument(key, inner, has_weights) for inner in value]
    if not isinstance(value, str) or not value:
        return value
    path = as_path(value)

    def affects_model(file: Path) -> bool:
        return os.path.isfile(file) and (not has_weights or file.suffix.lower() in _CONFIG_FILES)  # noqa: PTH113

    if affects_model(path):
        return {"file": _file_digest(path)}
    # Any other folder may be a cache or an output, which changes by itself.
    if key == "weights" and os.path.isdir(path):  # noqa: PTH112 (never raises)
        return {"files": {file.name: _file_digest(file) for file in sorted(path.iterdir()) if affects_model(file)}}
    # The tensors already stand for the weights, wherever those were kept.
    if key == "weights" and has_weights:
        return None
    return value


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _code_digest(module: nn.Module) -> str | None:
    classes = {base for layer in module.modules() for base in type(layer).__mro__}
    files = {file for cls in classes if (file := _users_source_file(cls))}
    sources = sorted(_without_comments(read_bytes(file)) for file in files)
    return digest(*sources) if sources else None


@lru_cache
def _without_comments(source: bytes) -> str:
    return ast.unparse(ast.parse(source))


def _users_source_file(cls: type) -> Path | None:
    """The source file of a user's class.

    None for a class of an installed package, whose version is recorded instead, and for one typed in a notebook.
    """
    name = getattr(inspect.getmodule(cls), "__file__", None)
    if name is None or not name.endswith(".py") or cls.__module__.startswith("segharness."):
        return None
    file = Path(name)
    installed = "site-packages" in file.parts or any(file.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
    return file if file.is_file() and not installed else None
