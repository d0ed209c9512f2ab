"""Find the state dict in a checkpoint: under which entry, and behind which prefix."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from .base import logger
from .pickles import StandIn
from .weight_files import describe_pickled

CONTAINERS = ("state_dict", "model_state_dict", "model")
# Left by DistributedDataParallel, a LightningModule and torch.compile.
PREFIXES = ("module.", "model.", "_orig_mod.")
ANY_PREFIXES = re.compile(f"^({'|'.join(map(re.escape, PREFIXES))})+")
# Averaged weights are also saved as bare lists, which only their entry's name gives away.
AVERAGED_ENTRY = re.compile(r"(^|_)(ema|swa)($|_)", re.IGNORECASE)
NAMES_SHOWN = 8
# A pickled container may hold itself.
_DEEPEST = 6

State = dict[str, Tensor]


@dataclass(frozen=True)
class Selection:
    """The part of a file to load: `model.weights_key` and `model.weights_prefix`."""

    key: str | None = None
    prefix: str | None = None

    def given(self) -> dict[str, str]:
        settings = {"weights_key": self.key, "weights_prefix": self.prefix}
        return {name: value for name, value in settings.items() if value}

    def __str__(self) -> str:
        return " ".join(f"model.{name}={value}" for name, value in self.given().items())


WHOLE_FILE = Selection()


def state_dicts(content: Any, path: tuple[str, ...] = ()) -> dict[str, State]:
    """Each state dict in a file's content, by its dotted entry. The content itself has the empty name."""
    if not isinstance(content, dict) or not content or len(path) > _DEEPEST:
        return {}
    if all(isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items()):
        return {".".join(path): dict(content)}
    entries: dict[str, State] = {}
    for key, value in content.items():
        if isinstance(key, str):  # An optimiser keeps its tensors under numbers.
            entries |= state_dicts(value, (*path, key))
    return entries


def usual_entry(entries: Mapping[str, State], within: str = "") -> str | None:
    """`within` itself if it is a state dict, or else the one that it holds under one of `CONTAINERS`."""
    if within in entries:
        return within
    for container in CONTAINERS:
        inner = f"{within}.{container}" if within else container
        if any(f"{name}.".startswith(f"{inner}.") for name in entries):
            return usual_entry(entries, inner)
    return None


def describe_missing_entry(content: Any, entries: Mapping[str, State], key: str | None, file: Path) -> str:
    """Why `usual_entry` found nothing, and which entries there are."""
    if key and "" in entries:
        return f"{file} is a bare state dict, with no entry {key}. Leave out model.weights_key."
    candidates = [content]
    if isinstance(content, dict):
        candidates = [content.get(name) for name in ([key] if key else content)]
    pickled = [value for value in candidates if isinstance(value, StandIn)]
    if pickled and (key or not entries):
        likeliest = max(pickled, key=lambda value: value.is_module)
        return describe_pickled(f"The entry {key} of {file}" if key else file, likeliest.original)
    place = f"under model.weights_key={key}" if key else f"alone or under one of {', '.join(CONTAINERS)}"
    if not entries:
        return f"{file} holds no state dict, {place}. Save it with torch.save(model.state_dict(), FILE)."
    choices = " or ".join(f"model.weights_key={name}" for name in list(entries)[:NAMES_SHOWN])
    return f"{file} holds no state dict {place}. Choose one of those that it has, with {choices}."


def without_prefixes(state: State) -> Iterator[State]:
    """The state as it is, then after each removal of a known prefix that all its keys share."""
    yield state
    for prefix in PREFIXES:
        if state and all(key.startswith(prefix) for key in state):
            yield from without_prefixes({key.removeprefix(prefix): value for key, value in state.items()})


def behind_prefix(state: State, prefix: str) -> State:
    """The tensors whose keys start with `prefix`, without it. Its final dot, and known prefixes, may be left out."""
    for start in (f"{prefix}.", prefix):
        for candidate in without_prefixes(state):
            if part := {key.removeprefix(start): value for key, value in candidate.items() if key.startswith(start)}:
                return part
    return {}


def describe_missing_prefix(state: State, prefix: str, file: Path) -> str:
    starts = list(dict.fromkeys("".join(key.partition(".")[:2]) for key in state))
    return (
        f"No key in {file} starts with model.weights_prefix={prefix}\n"
        f"Its keys start with: {' '.join(starts[:NAMES_SHOWN])}"
    )


def warn_of_other_entries(content: Any, taken: str, state: State, file: Path) -> None:
    """Say which entry was taken, if another holds weights for the same network, such as their moving average."""
    if not taken or not isinstance(content, dict):
        return
    if "segharness" in content:  # Its other weights are the same ones, before LoRA was merged.
        return
    container, _, inner = taken.partition(".")
    warn_of_other_entries(content.get(container), inner, state, file)
    names = {ANY_PREFIXES.sub("", name) for name in state}
    others = []
    for key, value in content.items():
        if key == container:
            continue
        tensor_names = {ANY_PREFIXES.sub("", name) for name in _tensor_names(value) if name}
        has_tensors = tensor_names or (isinstance(value, StandIn) and value.is_module)
        if tensor_names & names or (has_tensors and AVERAGED_ENTRY.search(str(key))):
            others.append(str(key))
    if others:
        logger.warning(
            f"{file} holds weights under {', '.join([container, *others])}, and those under {container} were taken. "
            "Choose the entry with model.weights_key."
        )


def _tensor_names(value: Any, name: str = "", depth: int = 0) -> Iterator[str]:
    """The key of each tensor within nested dicts and lists."""
    if isinstance(value, Tensor):
        yield name
    elif isinstance(value, dict | list) and depth <= _DEEPEST:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensor_names(item, str(key), depth + 1)
