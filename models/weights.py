"""Read weights without running any code in them, and load them strictly."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .base import warn_unused
from .entries import (
    WHOLE_FILE,
    Selection,
    State,
    behind_prefix,
    describe_missing_entry,
    describe_missing_prefix,
    state_dicts,
    usual_entry,
    warn_of_other_entries,
    without_prefixes,
)
from .sources import Source, locate, shard_names
from .weight_files import read_file

KEYS_SHOWN = 4


@dataclass(frozen=True)
class Weights:
    source: Source
    state: State
    header: dict[str, Any] | None = None
    """The metadata of a checkpoint of train.py. None for any other file."""
    entries: Mapping[str, State] = field(default_factory=dict)
    """Every state dict in the file, by its entry."""

    @property
    def training(self) -> dict[str, Any]:
        """How train.py made these weights. Empty for any others."""
        training = (self.header or {}).get("training")
        return training if isinstance(training, dict) else {}


class NothingSelected(ValueError):
    """The file has no such entry or prefix."""

    def __init__(self, message: str, entries: Mapping[str, State]) -> None:
        super().__init__(message)
        self.entries = entries


def load_weights(
    module: nn.Module, weights: str | Path, weights_key: str | None = None, weights_prefix: str | None = None
) -> None:
    """Load a weights file, folder or Hub id into `module`. Every key and shape must fit.

    `weights_key` chooses an entry of a checkpoint. `weights_prefix` chooses the keys that start so, and is removed.
    """
    load_selection(module, locate(weights), Selection(weights_key, weights_prefix))


def load_selection(module: nn.Module, source: Source, selection: Selection, wrapper: nn.Module | None = None) -> None:
    """`wrapper` is the model around `module`, which is what train.py saves."""
    try:
        saved = _read_source(source, selection)
    except NothingSelected as error:
        if advice := advise_selection(module, error.entries):
            raise ValueError(f"{error}\n{advice}") from error
        raise
    state = saved.state
    if saved.header is not None:
        if wrapper is not None and fits(wrapper, state):
            module = wrapper
        if selection.prefix and not fits(module, state):
            state = behind_prefix(state, selection.prefix) or state
            selection = Selection(key=selection.key)
        _warn_of_unused_selection(selection)
    load_state(module, state, source.name, entries=saved.entries)


def read_weights(
    weights: str | Path | Source, revision: str | None = None, selection: Selection = WHOLE_FILE
) -> Weights:
    saved = _read_source(weights if isinstance(weights, Source) else locate(weights, revision), selection)
    if saved.header is not None:
        _warn_of_unused_selection(selection)
    # In the config that trained a checkpoint, the revision is that of the weights it started from.
    if revision is not None and saved.source.revision is None and not saved.training.get("started_from"):
        warn_unused("revision", revision, "it applies to a Hub id, and model.weights is a local path")
    return saved


def read_weights_if_given(
    weights: str | Path | None, revision: str | None, pretrained: bool = True, selection: Selection = WHOLE_FILE
) -> Weights | None:
    """Read the weights, if any are named. Warns if `revision` or `pretrained` then has no effect."""
    if weights is None:
        if revision is not None:
            warn_unused("revision", revision, "it applies to a Hub id, and model.weights is not set")
        return None
    saved = read_weights(weights, revision, selection)
    # The config that trained such a checkpoint may say pretrained=false, and there it had its effect.
    trained_without_weights = bool(saved.training) and not saved.training.get("started_from")
    if not pretrained and not trained_without_weights:
        warn_unused("pretrained", pretrained, "the encoder's weights come from model.weights")
    return saved


def _warn_of_unused_selection(selection: Selection) -> None:
    for key, value in selection.given().items():
        warn_unused(key, value, "a checkpoint of segharness train holds one model, which is loaded whole")


def _read_source(source: Source, selection: Selection) -> Weights:
    file = source.weights_file()
    if shards := shard_names(file):
        content: Any = {}
        for name in shards:
            content |= _read_source(Source(source.name, file.parent / name), WHOLE_FILE).state
    else:
        content = read_file(file)
    header = content.get("segharness") if isinstance(content, dict) else None
    if isinstance(header, dict):
        # A selection is then meant for the weights that the training started from.
        selection = WHOLE_FILE
    else:
        header = None
    entries = state_dicts(content)
    entry = usual_entry(entries, selection.key or "")
    if entry is None:
        raise NothingSelected(describe_missing_entry(content, entries, selection.key, file), entries)
    state = entries[entry]
    if not selection.key:
        warn_of_other_entries(content, entry, state, file)
    if selection.prefix:
        state = behind_prefix(state, selection.prefix)
        if not state:
            raise NothingSelected(describe_missing_prefix(entries[entry], selection.prefix, file), entries)
    return Weights(source, state, header, entries)


def load_state(
    module: nn.Module, state: State, name: str, remedy: str = "", entries: Mapping[str, State] | None = None
) -> None:
    """Load `state` into `module`, or raise a ValueError that lists the keys that do not fit.

    If one of the file's `entries` would fit, or a part of one, the error names it in place of `remedy`.
    """
    expected = module.state_dict()
    state = _strip_prefixes_to_match(state, expected)
    missing, unexpected, misshapen = _differences(state, expected)
    if missing or unexpected or misshapen:
        require_fit(name, missing, unexpected, misshapen, advise_selection(module, entries or {}) or remedy)
    module.load_state_dict({key: state.get(key, value) for key, value in expected.items()})


def advise_selection(module: nn.Module, entries: Mapping[str, State]) -> str:
    """A sentence that names each entry and prefix whose weights fit `module`. Empty if there is none."""
    expected = module.state_dict()
    default = usual_entry(entries)
    fitting, misshapen = [], []
    for entry, state in entries.items():
        for prefix in _candidate_prefixes(state, expected):
            part = _strip_prefixes_to_match(behind_prefix(state, prefix) if prefix else state, expected)
            missing, unexpected, other_shapes = _differences(part, expected)
            if missing or unexpected:
                continue
            selection = str(Selection(None if entry == default else entry, prefix))
            if not other_shapes:
                fitting.append(selection or "neither model.weights_key nor model.weights_prefix")
            elif selection:
                misshapen.append(selection)
            if not prefix:
                break
    # No full stop follows, since a prefix ends in a dot of its own.
    if fitting:
        return f"They fit with {' or with '.join(fitting[:KEYS_SHOWN])}"
    if misshapen:
        return f"Check the model's options: the names fit, though not all shapes, with {misshapen[0]}"
    return ""


def _candidate_prefixes(state: State, expected: Mapping[str, Tensor]) -> Iterator[str]:
    """No prefix, and then whatever stands before the model's first key."""
    yield ""
    first = next(iter(expected), None)
    if first is not None:
        yield from (key.removesuffix(first) for key in state if key.endswith(f".{first}"))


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
