"""Calling a config's `_target_`, with errors that name the key."""

import inspect
from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from ...errors import UserError, did_you_mean
from .typed_arguments import as_parameter_takes

# What shipped configs gained since release 0.1. A user's config may extend one, with a `_target_` that lacks these.
_LATER_DEFAULTS = {
    **dict.fromkeys(["root", "overlap", "mean", "std", "encoding", "scores", "background", "binary"]),
    "class_property": "auto",
    "task": "instance",
}


def target_of(config: Mapping[str, Any], key: str) -> Any:
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise UserError(f"{key} has no _target_, the dotted name of the class to build. Add one to its config.")
    try:
        return get_object(config["_target_"])
    except (ImportError, ValueError) as error:
        raise UserError(
            f"Cannot import {key}._target_={config['_target_']}: {error.__cause__ or error}. "
            "Put its module in the --config-dir folder, or install it."
        ) from error


def is_built_in(config: Mapping[str, Any]) -> bool:
    return str(config["_target_"]).startswith("segharness.")


def takes_argument(target: Any, name: str) -> bool:
    return name in inspect.signature(target).parameters


def _accepts(target: Any, name: str) -> bool:
    parameters = inspect.signature(target).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def build(config: Mapping[str, Any], key: str, **offered: Any) -> Any:
    """Call a config's `_target_`. What is `offered` is passed too, if it takes it and the config is silent."""
    target = target_of(config, key)
    arguments = {name: value for name, value in offered.items() if takes_argument(target, name)}
    arguments |= {name: value for name, value in config.items() if name != "_target_"}
    if not is_built_in(config):
        for name, default in _LATER_DEFAULTS.items():
            if name in arguments and arguments[name] == default and not _accepts(target, name):
                del arguments[name]
    signature = inspect.signature(target)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        hints = "".join(
            did_you_mean(name, signature.parameters) for name in arguments if not takes_argument(target, name)
        )
        raise UserError(f"The keys of {key} do not fit {config['_target_']}: {error}.{hints}") from error
    try:
        for name, value in arguments.items():
            if isinstance(value, Mapping) and "_target_" in value:
                arguments[name] = instantiate(value, _convert_="all")
            elif name in signature.parameters:
                parameter = signature.parameters[name]
                arguments[name] = as_parameter_takes(f"{key}.{name}", value, parameter, strict=is_built_in(config))
        return target(**arguments)
    except (ValueError, OSError, InstantiationException) as error:
        raise UserError(str(error.__cause__ if isinstance(error.__cause__, UserError) else error)) from error
