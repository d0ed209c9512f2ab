"""A user's part of training: the class or function that a `_target_` names, with its arguments."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from .errors import UserError, did_you_mean

_TAKES_LIST = r"(?i)\b(list|tuple|sequence|iterable|collection)\b"


def _parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The arguments that `target` names. A class that passes `**kwargs` on also has those of its bases."""
    named: dict[str, inspect.Parameter] = {}
    for function in target.__mro__[:-1] if inspect.isclass(target) else [target]:
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # compiled code may have no signature
            break
        own = {each.name: each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
        named = own | named
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return named


def parameter_names(target: Callable[..., Any]) -> set[str]:
    return set(_parameters(target))


def _as_annotated(value: Any, parameter: inspect.Parameter | None) -> Any:
    """A config cannot hold a tensor, so a list stands for one where the annotation asks for a tensor and no list."""
    annotation = str(parameter.annotation) if parameter else ""
    takes_tensor = re.search(r"Tensor\b", annotation) and not re.search(_TAKES_LIST, annotation)
    if not (takes_tensor and isinstance(value, list)):
        return value
    import torch

    return torch.tensor(value, dtype=torch.int64 if "LongTensor" in annotation else torch.float32)


def with_tensors(target: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with a tensor for each list that `target` takes as one."""
    parameters = _parameters(target)
    converted = {name: _as_annotated(value, parameters.get(name)) for name, value in arguments.items()}
    if "_args_" in arguments:
        in_order = iter(parameters.values())
        converted["_args_"] = [_as_annotated(value, next(in_order, None)) for value in arguments["_args_"]]
    return converted


@dataclass(frozen=True)
class Part:
    key: str
    """Its place in the config, such as `loss` or `callbacks.stop`."""
    name: str
    """The dotted `_target_`."""
    target: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Plain data, which may hold further `_target_`s. `_args_` holds the positional ones."""
    build_nested: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    """Replaces each `_target_` within the arguments by its object."""

    def takes(self, argument: str) -> bool:
        return argument in parameter_names(self.target)

    def offered(self, **values: Any) -> "Part":
        """With those of `values` that the target takes and the config does not give."""
        taken = {name: value for name, value in values.items() if self.takes(name)}
        return replace(self, arguments={**taken, **self.arguments})

    def describe(self) -> dict[str, Any]:
        """As results and checkpoints record it: text and numbers, from which nothing is ever imported."""
        return {"_target_": self.name, **self.arguments}

    def build(self, *first: Any) -> Any:
        """Call the target, with `first` before the config's arguments."""
        try:
            return self._with_arguments(*first)()
        except (TypeError, ValueError) as error:
            names = parameter_names(self.target)
            hints = "".join(did_you_mean(name, names) for name in self.arguments if name not in names)
            cause = str(error).rstrip(".")
            raise UserError(f"The keys of {self.key} do not fit {self.name}: {cause}.{hints}") from error

    @cached_property
    def function(self) -> Callable[[Any, Any], Any]:
        """A part that is called on two inputs. The target is that function itself, or else it makes one."""
        if not inspect.isclass(self.target) and _needs_two_inputs(self._with_arguments()):
            return self._with_arguments()
        built = self.build()
        if not callable(built):
            raise UserError(
                f"{self.key}._target_={self.name} gives a {type(built).__name__}, which cannot be called. "
                "Name a function, or a class with `forward` or `__call__`."
            )
        return built

    def _with_arguments(self, *first: Any) -> "partial[Any]":
        arguments = with_tensors(self.target, self.build_nested(self.arguments))
        return partial(self.target, *first, *arguments.pop("_args_", ()), **arguments)


def _needs_two_inputs(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
        signature.bind(None, None)
    except (TypeError, ValueError):
        return False
    return any(
        each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()
    )
