"""Find the logits in whatever a network returns: a tensor, a dict, a tuple, or an object with fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

# What torchvision and transformers call their main output.
USUAL_KEYS = ("out", "logits")
_OUTPUTS_SHOWN = 8
_DEEPEST = 3


def select_logits(output: Any, key: str | None) -> Tensor:
    """The (B, classes, h, w) tensor under `key`. Without a key, only an unambiguous one is taken."""
    if isinstance(output, Tensor):
        logits = output
    elif key is None:
        logits = _unambiguous(output)
    else:
        logits = _look_up(output, key)
        if not isinstance(logits, Tensor):
            raise ValueError(f"model.output={key} does not name a tensor in the model's output. {_describe(output)}")
    if not _could_be_logits(logits):
        raise ValueError(
            f"The model's output is {_describe_tensor(logits)}, not logits of shape (batch, classes, height, width). "
            "Choose another with model.output, or use the model without its final argmax."
        )
    return logits


def main_key(output: Any) -> str | None:
    """Where a network's logits are among its outputs in training, if in evaluation it returns them alone."""
    if isinstance(output, list | tuple):
        return "0"
    names = [name for name, tensor in _named_tensors(output) if _could_be_logits(tensor) and not name.startswith("aux")]
    return names[0] if len(names) == 1 else None


def auxiliary_logits(output: Any, logits: Tensor) -> list[Tensor]:
    """The other logits for the same classes: those of a tuple, or else those under a key that starts with `aux`."""
    return [
        tensor
        for name, tensor in _named_tensors(output)
        if (isinstance(output, list | tuple) or name.startswith("aux"))
        and tensor is not logits
        and _could_be_logits(tensor)
        and tensor.shape[:2] == logits.shape[:2]
    ]


def _could_be_logits(tensor: Tensor) -> bool:
    return tensor.ndim == 4 and tensor.is_floating_point()


def _unambiguous(output: Any) -> Tensor:
    tensors = dict(_named_tensors(output))
    if "masks_queries_logits" in tensors:
        raise ValueError("The model returns a mask for each query, not logits. Load it with model=transformers.")
    maps = [name for name, tensor in tensors.items() if _could_be_logits(tensor)]
    candidates = [name for name in maps if name in USUAL_KEYS] or maps or list(tensors)
    if len(candidates) != 1:
        raise ValueError(f"Name the logits with model.output. {_describe(output)}")
    return tensors[candidates[0]]


def _members(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(key): member for key, member in value.items()}
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    return dict(getattr(value, "__dict__", {}))


def _look_up(value: Any, key: str) -> Any:
    """A member by its name or index, or a nested one by a dotted path. None if there is none."""
    members = _members(value)
    if key in members:
        return members[key]
    if key.removeprefix("-").isdecimal() and -len(members) <= int(key) < len(members):
        return list(members.values())[int(key)]
    first, dot, rest = key.partition(".")
    return _look_up(_look_up(value, first), rest) if dot else None


def _named_tensors(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ".".join(path), value
    elif len(path) < _DEEPEST:
        for name, member in _members(value).items():
            yield from _named_tensors(member, (*path, name))


def _describe_tensor(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"


def _describe(output: Any) -> str:
    lines = [f"\n  model.output={name}: {_describe_tensor(tensor)}" for name, tensor in _named_tensors(output)]
    if not lines:
        return f"The model returned a {type(output).__name__} that holds no tensor."
    return f"The model returns:{''.join(lines[:_OUTPUTS_SHOWN])}"
