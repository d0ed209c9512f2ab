"""Read weights without running any code in them, and load them strictly."""

from __future__ import annotations

import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .base import logger, warn_unused
from .sources import Source, locate, shard_names

CONTAINERS = ("state_dict", "model_state_dict", "model")
# Left by DistributedDataParallel, a LightningModule and torch.compile.
PREFIXES = ("module.", "model.", "_orig_mod.")
ANY_PREFIXES = re.compile(f"^({'|'.join(map(re.escape, PREFIXES))})+")
KEYS_SHOWN = 4
# Averaged weights are also saved as bare lists, which only their entry's name gives away.
AVERAGED_ENTRY = re.compile(r"(^|_)(ema|swa)($|_)", re.IGNORECASE)

State = dict[str, Tensor]


@dataclass(frozen=True)
class Weights:
    source: Source
    state: State
    header: dict[str, Any] | None = None
    """The metadata of a checkpoint of train.py. None for any other file."""

    @property
    def training(self) -> dict[str, Any]:
        """How train.py made these weights. Empty for any others."""
        training = (self.header or {}).get("training")
        return training if isinstance(training, dict) else {}


def load_weights(module: nn.Module, weights: str | Path) -> None:
    """Load a weights file, folder or Hub id into `module`. Every key and shape must fit."""
    load_state(module, read_weights(weights).state, str(weights))


def read_weights(weights: str | Path | Source, revision: str | None = None) -> Weights:
    saved = _read_source(weights if isinstance(weights, Source) else locate(weights, revision))
    # In the config that trained a checkpoint, the revision is that of the weights it started from.
    if revision is not None and saved.source.revision is None and not saved.training.get("started_from"):
        warn_unused("revision", revision, "it applies to a Hub id, and model.weights is a local path")
    return saved


def read_weights_if_given(weights: str | Path | None, revision: str | None, pretrained: bool = True) -> Weights | None:
    """Read the weights, if any are named. Warns if `revision` or `pretrained` then has no effect."""
    if weights is None:
        if revision is not None:
            warn_unused("revision", revision, "it applies to a Hub id, and model.weights is not set")
        return None
    saved = read_weights(weights, revision)
    # The config that trained such a checkpoint may say pretrained=false, and there it had its effect.
    trained_without_weights = bool(saved.training) and not saved.training.get("started_from")
    if not pretrained and not trained_without_weights:
        warn_unused("pretrained", pretrained, "the encoder's weights come from model.weights")
    return saved


def _read_source(source: Source) -> Weights:
    file = source.weights_file()
    if shards := shard_names(file):
        merged: State = {}
        for name in shards:
            shard = file.parent / name
            merged |= _find_state(_read_file(shard), shard)
        return Weights(source, merged)
    content = _read_file(file)
    state = _find_state(content, file)
    header = content.get("segharness")
    return Weights(source, state, header if isinstance(header, dict) else None)


def load_state(module: nn.Module, state: State, name: str, remedy: str = "") -> None:
    """Load `state` into `module`, or raise a ValueError that lists the keys that do not fit."""
    expected = module.state_dict()
    state = _strip_prefixes_to_match(state, expected)
    missing, unexpected, misshapen = _differences(state, expected)
    require_fit(name, missing, unexpected, misshapen, remedy)
    module.load_state_dict({key: state.get(key, value) for key, value in expected.items()})


def fits(module: nn.Module, state: State) -> bool:
    """Whether `load_state` would accept `state`."""
    expected = module.state_dict()
    return not any(_differences(_strip_prefixes_to_match(state, expected), expected))


def require_fit(
    name: str,
    missing: Collection[str],
    unexpected: Collection[str],
    misshapen: Collection[str],
    remedy: str = "",
) -> None:
    lines = []
    for kind, keys in (("Missing", missing), ("Unexpected", unexpected), ("Mis-shaped", misshapen)):
        if keys:
            more = ", ..." if len(keys) > KEYS_SHOWN else ""
            lines.append(f"  {kind} keys ({len(keys)}): {', '.join(sorted(keys)[:KEYS_SHOWN])}{more}")
    if lines:
        remedy = remedy or "Choose the model and options that the weights were trained with."
        raise ValueError("\n".join([f"The weights {name} do not fit this model.", *lines, remedy]))


def describe_shapes(key: str, saved: Collection[int], wanted: Collection[int]) -> str:
    return f"{key} is {list(saved)} instead of {list(wanted)}"


def without_prefixes(state: State) -> Iterator[State]:
    """The state as it is, then after each removal of a known prefix that all its keys share."""
    yield state
    for prefix in PREFIXES:
        if state and all(key.startswith(prefix) for key in state):
            yield from without_prefixes({key.removeprefix(prefix): value for key, value in state.items()})


def count_outputs(state: State, key: str) -> int | None:
    """The rows of the tensor whose name ends in `key`, whatever its prefix."""
    for name, value in state.items():
        if name.endswith(key) and value.ndim > 0:
            return len(value)
    return None


def _strip_prefixes_to_match(state: State, expected: Mapping[str, Tensor]) -> State:
    """The one of `without_prefixes(state)` that shares the most keys with `expected`."""
    return max(without_prefixes(state), key=lambda candidate: len(candidate.keys() & expected.keys()))


def _differences(state: State, expected: Mapping[str, Tensor]) -> tuple[list[str], list[str], list[str]]:
    """The missing keys, the unexpected keys, and a description of each mis-shaped tensor."""
    shared = expected.keys() & state.keys()
    # Batch norm's step counter changes no output.
    unshared = [key for key in expected.keys() ^ state.keys() if not key.endswith("num_batches_tracked")]
    # Tied weights are saved under only one of their names. Empty and meta tensors all have the address 0.
    loaded_addresses = {expected[key].data_ptr() for key in shared} - {0}
    missing = [key for key in unshared if key in expected and expected[key].data_ptr() not in loaded_addresses]
    unexpected = [key for key in unshared if key in state]
    misshapen = [
        describe_shapes(key, state[key].shape, expected[key].shape)
        for key in shared
        if state[key].shape != expected[key].shape
    ]
    return missing, unexpected, misshapen


def _read_file(file: Path) -> Any:
    from safetensors.torch import load_file

    if not file.is_file():
        raise FileNotFoundError(f"The weights file {file} is missing. Copy or download it again.")
    with file.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
    try:
        if start[8:9] == b"{":  # A safetensors file, whatever its name: a length, then a JSON header.
            return load_file(file)
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file fails in a different way at every offset.
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise
        pickled = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and pickled:
            raise ValueError(
                f"{file} holds a pickled Python object ({pickled[1]}), which could run code and is never "
                "loaded. Save the tensors alone, with torch.save(model.state_dict(), FILE)."
            ) from error
        if start.startswith(pickle.PROTO) and "not in the zipfile format" in str(error):
            raise ValueError(
                f"{file} is a plain pickle, as PyTorch wrote before 1.6, which torch {torch.__version__} cannot load "
                "without the risk of running code. Load it with torch 2.14 or earlier, and save it again."
            ) from error
        raise ValueError(
            f"{file} is truncated, damaged or not a weights file (safetensors or a PyTorch state dict). "
            "Copy or download it again."
        ) from error


def _find_state(content: Any, file: Path) -> State:
    """The state dict in a file's content: the content itself, or what it holds under one of `CONTAINERS`."""
    if isinstance(content, dict) and content:
        if all(isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items()):
            return dict(content)
        for container in CONTAINERS:
            if isinstance(content.get(container), dict):
                state = _find_state(content[container], file)
                _warn_of_other_entries(content, container, state, file)
                return state
    raise ValueError(
        f"{file} holds no state dict, either alone or under one of {', '.join(CONTAINERS)}. "
        "Save it with torch.save(model.state_dict(), FILE)."
    )


def _warn_of_other_entries(content: dict[Any, Any], taken: str, state: State, file: Path) -> None:
    """Say which entry was taken, if another holds weights for the same network, such as their moving average."""
    if "segharness" in content:  # Its other weights are the same ones, before LoRA was merged.
        return
    names = {ANY_PREFIXES.sub("", name) for name in state}
    others = []
    for key, value in content.items():
        if key == taken:
            continue
        tensor_names = {ANY_PREFIXES.sub("", name) for name in _tensor_names(value) if name}
        if tensor_names & names or (tensor_names and AVERAGED_ENTRY.search(str(key))):
            others.append(str(key))
    if others:
        logger.warning(
            f"{file} holds weights under {', '.join([taken, *others])}, and those under {taken} were taken. "
            "To use another entry, save its state dict as a file of its own."
        )


def _tensor_names(value: Any, name: str = "") -> Iterator[str]:
    """The key of each tensor within nested dicts and lists."""
    if isinstance(value, Tensor):
        yield name
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _tensor_names(item, str(key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _tensor_names(item, str(index))
